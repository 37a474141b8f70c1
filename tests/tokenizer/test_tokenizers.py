"""Tokenizers, against sentencepiece and transformers."""

import json
import subprocess
import sys
import tracemalloc
import unicodedata

import pytest
import sentencepiece
import transformers
from hypothesis import given
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan.tokenizer import Decoder, load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny
from tests.text.models import write_folder

FRAGMENTS = [" ", "\n", "Bugün", " hava", "🦜", "한글", "İ", "\u2028", "<s>", "</s>", "<|user|>", "<", "'"]
TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


@pytest.fixture(scope="module", params=["sentencepiece", "sentencepiece, prefix", "json", "json, prefix"])
def ours(request, tmp_path_factory):
    folder = tiny.write_tokenizer(tmp_path_factory.mktemp("t"), add_dummy_prefix="prefix" in request.param)
    if "json" in request.param:
        write_json_tokenizer(folder)
    return load_tokenizer(folder)


def sentencepiece_ids(tokenizer, text):
    return sentencepiece.SentencePieceProcessor(model_file=str(tokenizer.folder / "tokenizer.model")).encode(text)


@given(text=TEXT)
def test_ids_are_sentencepieces_and_decode_to_the_text(ours, text):
    ids = ours.encode(text)
    assert ids == sentencepiece_ids(ours, text)
    decoder = Decoder(ours)
    deltas = [decoder.push(token) for token in ids]
    assert "".join(deltas) == text
    assert not any("\ufffd" in delta for delta in deltas)


def test_a_continuation_keeps_its_space_and_a_cut_character_ends_as_one_replacement(ours):
    assert ours.decode([ours.pieces.index("▁hava")], continues=True) == " hava"
    assert ours.decode(ours.encode("a🦜")[:-2]) == "a\ufffd"


def test_text_is_composed_and_half_a_surrogate_pair_replaced(ours):
    assert ours.encode(unicodedata.normalize("NFD", "öğrenci 한글")) == ours.encode("öğrenci 한글")
    assert ours.encode("Selam \ud83d") == ours.encode("Selam \ufffd")


def test_a_raw_prompt_is_read_as_templated_only_if_it_opens_with_a_control_token(ours):
    templated = [1, 17, *ours.encode("Selam"), 18]
    assert ours.encode_prompt("<s><|user|>Selam<|assistant|>") == templated
    assert ours.encode_prompt("<|user|>Selam<|assistant|>") == templated
    assert ours.encode_prompt("Selam</s>") == [1, *ours.encode("Selam</s>")]
    assert ours.encode_prompt("Selam</s>", parse_special=True) == [1, *ours.encode("Selam"), 2]
    assert ours.encode_prompt("<s>Selam", parse_special=False) == [1, *ours.encode("<s>Selam")]


def test_long_text_has_the_same_ids_as_when_it_is_encoded_whole(ours):
    text = "  \n".join(tiny.sentences(1200))
    assert ours.encode(text) == sentencepiece_ids(ours, text)
    unbroken = "ankara" * 4000 + "🦜" * 20_000
    assert ours.decode(ours.encode(unbroken)) == unbroken


@pytest.mark.parametrize("character", ["\u0f73", "\U0001d160", "\u0344", " "])
def test_text_that_expands_reaches_the_library_in_small_chunks(smollm, character, monkeypatch):
    tokenizer, sizes = load_tokenizer(smollm), []
    encode = tokenizer._encode
    monkeypatch.setattr(tokenizer, "_encode", lambda texts: sizes.append(len(texts[0])) or encode(texts))
    tracemalloc.start()
    ids = tokenizer.encode(character * 60_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes) < 17_000 and peak < 12 * len(ids) + 10_000_000


@pytest.mark.parametrize("model", ["smollm", "pythia"])
def test_a_real_tokenizer_agrees_with_transformers(model, request):
    folder = request.getfixturevalue(model)
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    text = "İzmir’de 🦜 şarkı    söyler.\n\n\t한글 \x00 \xad 12345" * 1000
    assert ours.encode_prompt(text) == theirs.encode(text)
    assert ours.decode(ours.encode(text)) == text


def llama_folder(folder, kind, **files):
    tiny.write_tokenizer(folder, add_dummy_prefix=True, user_defined_symbols=[])
    if kind == "json":
        write_json_tokenizer(folder)
        (folder / "tokenizer.model").unlink()
    files["tokenizer_config"] |= {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    files["tokenizer_config"] |= {"bos_token": "<s>", "unk_token": "<unk>"}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), "utf-8")
    return folder


NEW = {"<|im_start|>": 512, "<|im_end|>": 513, "<yeni>": 514}
LISTS = {
    "added_tokens.json": {
        "added_tokens": NEW,
        "tokenizer_config": {"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]},
    },
    "added_tokens_decoder": {
        "tokenizer_config": {
            "eos_token": "<|im_end|>",
            "added_tokens_decoder": {
                token: {"content": piece, "special": token < 514, "rstrip": token == 513, "normalized": False}
                for piece, token in NEW.items()
            },
        }
    },
}


@pytest.mark.parametrize("kind", ["sentencepiece", "json"])
@pytest.mark.parametrize("listed", LISTS)
@pytest.mark.parametrize("settings", [{"legacy": False}, {"legacy": True}, {}, {"add_prefix_space": False}])
def test_added_tokens_and_the_prefix_follow_the_settings_as_in_transformers(tmp_path, kind, listed, settings):
    files = LISTS[listed] | {"tokenizer_config": LISTS[listed]["tokenizer_config"] | settings}
    folder = llama_folder(tmp_path, kind, **files)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizers = [load_tokenizer(folder)]
    if kind == "sentencepiece":
        write_json_tokenizer(folder)
        tokenizers.append(load_tokenizer(folder))
    for ours in tokenizers:
        for text in ("<|im_start|>bugün<yeni>hava<|im_end|>\nbir<|im_start|> iki", " hava", "<yeni> su", "su<yeni>"):
            assert ours.encode_prompt(text) == theirs.encode(text)
        assert ours.eos_id == 513 and 513 not in ours.encode("<|im_end|>")


@pytest.mark.parametrize("kind", ["sentencepiece", "json"])
@pytest.mark.parametrize("added", [{"<a>": 400}, {"<a>": 10**9}, {"<a>": "b"}])
def test_an_added_token_with_an_impossible_id_is_named(tmp_path, kind, added):
    with pytest.raises(PapaganError, match="added token"):
        load_tokenizer(llama_folder(tmp_path, kind, added_tokens=added, tokenizer_config={}))


def test_an_ordinary_piece_that_serves_for_padding_stays_text(tmp_path):
    tokenizer = load_tokenizer(write_folder(tmp_path, "", pad_token="!"))
    assert tokenizer.decode(tokenizer.encode("Selam!")) == "Selam!"


def test_encoded_texts_are_not_kept_in_memory():
    program = """
import random, psutil
from papagan.checkpoint.locate import MINI
from papagan.tokenizer import load_tokenizer

tokenizer, draw, process = load_tokenizer(MINI), random.Random(0), psutil.Process()
tokenizer.encode("Merhaba")
before = process.memory_info().rss
for _ in range(5000):
    tokenizer.encode("".join(draw.choices("abcdefgh ", k=200)))
print(process.memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 5_000_000
