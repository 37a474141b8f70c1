"""A GGUF's vocabulary, against llama.cpp."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
import tokenizers
from gguf import GGUFWriter

from papagan.errors import PapaganError
from papagan.formats.assets import read_assets, write_assets
from papagan.formats.gguf import keys
from papagan.formats.gguf.header import read_header
from papagan.formats.gguf.llama_tokenizer import LlamaTokenizer
from papagan.formats.gguf.read_vocabulary import write_tokenizer_files
from papagan.formats.gguf.splitters import SPLITTERS
from papagan.formats.gguf.write_vocabulary import add_chat, add_vocabulary
from papagan.tokenizer import load_tokenizer
from tests import tiny
from tests.text.models import TEMPLATES, write_folder

FRAGMENTS = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "Bugün",
    " hava",
    "'de",
    "'s",
    "İ",
    "aB",
    "1234",
    ".",
    "/",
    "🦜",
    "한글",
    "हि",
]
FRAGMENTS += ["<s>", "<|tel|>", "<think>", "<|im_end|>"]
TEXTS = ["".join(random.Random(seed).choices(FRAGMENTS, k=seed % 9)) for seed in range(200)]


def write(path, assets, *, ours=True, **changes):
    writer = GGUFWriter(path, "llama")
    add_vocabulary(writer, assets.tokenizer, assets.tokenizer.vocab_size + 3)
    if ours:
        writer.add_uint32(keys.VERSION_KEY, 1)
        add_chat(writer, assets)
    else:
        writer.add_eos_token_id(assets.tokenizer.eos_id)
    for key, value in changes.items():
        writer.kv_data[0].pop(f"tokenizer.ggml.{key}")
        if value is not None:
            (writer.add_array if isinstance(value, list) else writer.add_string)(f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def byte_level_folder(folder, rule):
    """Trained with no splitting, so that a wrong rule gives other ids."""
    write_folder(folder, TEMPLATES["thinking"])
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=SPLITTERS[rule].whole_words_first))
    byte_level = tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    options = {"initial_alphabet": byte_level.alphabet(), "special_tokens": ["<s>", "</s>", "<pad>", "<|im_end|>"]}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
    tokenizer.train_from_iterator([a + b for a in FRAGMENTS[:-4] for b in FRAGMENTS[:-4]], trainer)
    tokenizer.add_tokens(["<think>"])
    tokenizer.pre_tokenizer, tokenizer.decoder = SPLITTERS[rule].pre_tokenizer(), tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("kind", [*SPLITTERS, "sentencepiece", "sentencepiece with a prefix"])
def test_ids_and_pieces_are_llama_cpps(tmp_path, kind):
    texts = TEXTS
    if kind in SPLITTERS:
        source, changes = read_assets(byte_level_folder(tmp_path, kind)), {"pre": kind}
        if "Lu" in SPLITTERS[kind].patterns[0]:  # llama.cpp knows the case of ASCII letters alone; we follow the model
            texts = [text for text in TEXTS if text.isascii()]
    else:
        source, changes = read_assets(tiny.write_tokenizer(tmp_path, add_dummy_prefix="prefix" in kind)), {}
    path = write(tmp_path / "m.gguf", source, ours=False, add_bos_token=None, **changes)
    assets, theirs = read_assets(path), LlamaTokenizer(path)
    ours = assets.tokenizer
    assert not isinstance(ours, LlamaTokenizer)
    assert [ours.encode_prompt(text) for text in texts] == [theirs.encode_prompt(text) for text in texts]
    assert (ours.token_bytes, ours.added, assets.end_ids) == (theirs.token_bytes, theirs.added, theirs.end_ids)


@pytest.mark.parametrize("rule", ["gpt-2", "qwen2", "qwen35", "ufakzeka", "dbrx", "llama-bpe", "gpt-4o", "tekken"])
def test_a_splitting_rule_is_written_under_its_name(tmp_path, rule):
    path = write(tmp_path / "m.gguf", read_assets(byte_level_folder(tmp_path, rule)))
    assert read_header(path).metadata["tokenizer.ggml.pre"] == rule


def test_another_splitting_rule_is_left_to_llama_cpp(tmp_path):
    path = write(tmp_path / "m.gguf", read_assets(byte_level_folder(tmp_path, "gpt-2")), pre="falcon")
    tokenizer = read_assets(path).tokenizer
    assert isinstance(tokenizer, LlamaTokenizer) and tokenizer.special_tokens["pad_token"] == "<pad>"
    assert tokenizer.decode(tokenizer.encode("Bugün 🦜 1234")) == "Bugün 🦜 1234"


def test_a_common_vocabulary_loads_neither_llama_cpp_nor_torch(tmp_path, tiny_tokenizer):
    folders = [byte_level_folder(tmp_path, "qwen2"), tiny_tokenizer]
    files = [write(tmp_path / f"{n}.gguf", read_assets(folder)) for n, folder in enumerate(folders)]
    script = (
        "import sys, pathlib, papagan.formats.assets as a; [a.read_assets(pathlib.Path(p)) for p in sys.argv[1:]];"
        "print({'torch', 'llama_cpp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *files, *folders], text=True) == "set()\n"


@pytest.mark.parametrize("legacy", [False, True])
def test_a_gguf_and_the_folder_made_from_it_lose_nothing(tmp_path, legacy):
    folder = tiny.write_tokenizer(tmp_path / "source", add_dummy_prefix=True)
    named = [{"name": "default", "template": TEMPLATES["chatml"]}, {"name": "rag", "template": "{{ pad_token }}"}]
    settings = {"legacy": legacy, "chat_template": named, "pad_token": "<|reserved3|>", "eos_token": "<|im_end|>"}
    generation = {"do_sample": False, "top_k": -1, "temperature": 0.6, "num_beams": 4, "eos_token_id": [512, 2]}
    files = {"tokenizer_config": settings, "generation_config": generation, "added_tokens": {"<|im_end|>": 512}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), "utf-8")
    source = read_assets(folder)
    packed = read_assets(write(tmp_path / "m.gguf", source))
    for name in ("vocabulary", "back"):
        (tmp_path / name).mkdir()
    write_tokenizer_files(tmp_path / "m.gguf", tmp_path / "vocabulary")
    write_assets(tmp_path / "back", packed.with_tokenizer(load_tokenizer(tmp_path / "vocabulary")))
    text = "<s>bugün<|im_end|>hava<|tel|>su"
    for found in (packed, read_assets(tmp_path / "back")):
        assert replace(found, tokenizer=None, template=None) == replace(source, tokenizer=None, template=None)
        assert (found.generation, found.template.source) == (generation, source.template.source)
        assert found.tokenizer.special_tokens == source.tokenizer.special_tokens
        assert found.tokenizer.encode_prompt(text) == source.tokenizer.encode_prompt(text)


@pytest.mark.parametrize("changes", [{"tokens": None}, {"tokens": [1, 2]}, {"token_type": [1]}, {"scores": "a"}])
def test_a_damaged_vocabulary_is_named(tmp_path, tiny_tokenizer, changes):
    with pytest.raises(PapaganError, match=r"m\.gguf (is damaged|holds no vocabulary)"):
        read_assets(write(tmp_path / "m.gguf", read_assets(tiny_tokenizer), **changes))
