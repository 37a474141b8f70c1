import unicodedata

import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan.text.messages import Message
from papagan.text.templates import PapaganTemplate
from papagan.tokenizer import load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny

DEFAULTS = {
    "byte_fallback": False,
    "normalization_rule_name": "nmt_nfkc",
    "remove_extra_whitespaces": True,
    "add_dummy_prefix": True,
    "vocab_size": 300,
}
SYMBOLS = [f"<x{n}>" for n in range(3, 15)] + ["\n", "<|tel|>", "<user>", "<bot>"]
STYLES = {
    "parity": {},
    "defaults": DEFAULTS,
    "defaults with symbols": DEFAULTS | {"control_symbols": [], "user_defined_symbols": SYMBOLS},
    "llama": {"add_dummy_prefix": True, "allow_whitespace_only_pieces": True},
    "phrases": {"split_by_whitespace": False},
}
FRAGMENTS = [*tiny.WORDS.split(), *" " * 30, *"\n\t\r\u00a0\u200b…½ﬁＡ▁🦜한국'’.aıİ", "<|tel|>", "  "]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tiny.write_tokenizer(tmp_path_factory.mktemp("spm"), **style) for name, style in STYLES.items()}
    for folder in folders.values():
        write_json_tokenizer(folder)
    return folders


def reference(folder):
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))


@pytest.mark.parametrize("style", STYLES)
def test_ids_equal_sentencepieces(folders, style):
    theirs, ours = reference(folders[style]), load_tokenizer(folders[style])

    @settings(max_examples=200)
    @given(TEXTS)
    def check(text):
        ids = theirs.encode(text)
        # The one known difference: a text that is a user-defined piece and nothing else gets no dummy prefix.
        alone = len(ids) == 2 and ours.dummy_prefix and ids[1] in ours.added.values()
        assert ours.encode(text) == ids[alone:]

    check()
    assert ours.encode("<s> </s> <|user|>") == theirs.encode("<s> </s> <|user|>")
    assert (ours.bos_id, ours.eos_id, ours.add_bos) == (1, 2, True)


def test_the_nfkc_table_composes_letters(folders):
    text = unicodedata.normalize("NFD", "öğrenci ışık çiçek 한글")
    converted = tokenizers.Tokenizer.from_file(str(folders["defaults"] / "tokenizer.json"))
    assert converted.encode(text).ids == reference(folders["defaults"]).encode(text, add_bos=True)


@pytest.mark.parametrize("style", ["parity", "defaults", "defaults with symbols"])
def test_transformers_gives_the_same_ids_and_the_same_chat_prompt(tmp_path, style):
    transformers = pytest.importorskip("transformers")
    folder = tiny.write_tokenizer(tmp_path, **STYLES[style])
    write_json_tokenizer(folder, control=(17, 18))
    loaded, theirs = transformers.PreTrainedTokenizerFast.from_pretrained(folder), reference(folder)
    text = "Merhaba,  bugün\nhava <|tel|> güzel… 🦜"
    assert loaded.encode(text) == theirs.encode(text, add_bos=True)
    template = PapaganTemplate(load_tokenizer(folder))
    expected = [1, 17, *theirs.encode(text), 18]
    assert template.prompt([Message("user", text)]) == expected
    chat = [{"role": "user", "content": text}]
    rendered = loaded.apply_chat_template(chat, chat_template=template.source, add_generation_prompt=True)
    assert rendered["input_ids"] == expected
    assert 18 not in load_tokenizer(folder).encode(theirs.id_to_piece(18))


def test_a_unigram_model_is_refused(tmp_path):
    tiny.write_tokenizer(tmp_path, model_type="unigram", hard_vocab_limit=False)
    with pytest.raises(PapaganError, match="not a BPE model"):
        write_json_tokenizer(tmp_path)
    assert not (tmp_path / "tokenizer.json").exists()
