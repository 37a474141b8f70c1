"""`papagan tokenizer extend`, against transformers, sentencepiece and llama.cpp."""

import json
import random
import shutil

import pytest
import sentencepiece
import torch
import transformers
from typer.testing import CliRunner

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.gguf.llama_tokenizer import LlamaTokenizer
from papagan.formats.gguf.writer import write_gguf
from papagan.text.messages import Message
from papagan_training.tokenizer.cli import app
from papagan_training.tokenizer.extend import ExtendSettings, extend_model
from tests import tiny
from tests.text.models import TEMPLATES, write_folder

ADDED = 40
STEMS, SUFFIXES = ["Şemsiye", "gözlük", "Çamaşır", "zürafa", "jöle", "fıstık"], ["", "ler", "lerimiz", "den", "siz"]


def prose(seed):
    rng = random.Random(seed)
    return " ".join(rng.choice(STEMS) + rng.choice(SUFFIXES) + rng.choice(["", "", ", 12", ".\n"]) for _ in range(400))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "words.txt"
    path.write_text(prose(0), encoding="utf-8")
    return path


@pytest.fixture(scope="module", params=["sentencepiece", "sentencepiece with a prefix", "byte-level, padded, untied"])
def models(request, tmp_path_factory, corpus):
    root = tmp_path_factory.mktemp("extend")
    if "sentencepiece" in request.param:
        tiny.write_tokenizer(root / "tokenizer", add_dummy_prefix="prefix" in request.param)
        old = tiny.write_model(root / "old", root / "tokenizer")
    else:
        write_folder(root / "tokenizer", TEMPLATES["thinking"])
        old = tiny.write_model(root / "old", root / "tokenizer", tiny.NEOX, chat=False, vocab_size=416)
        shutil.copy(root / "tokenizer" / "tokenizer_config.json", old)
    arguments = ["extend", old, corpus, "--add", ADDED, "--out", root / "new", "--json"]
    reports = [CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout for _ in range(2)]
    assert reports[0] == reports[1] and json.loads(reports[0])["added"] == ADDED
    return old, root / "new"


def test_the_text_gets_shorter_and_all_else_keeps_its_ids(models):
    old, new = map(read_assets, models)
    assert new.tokenizer.pieces[:-ADDED] == old.tokenizer.pieces and new.end_ids == old.end_ids
    ids = new.tokenizer.encode(prose(1))
    assert len(ids) < 0.7 * len(old.tokenizer.encode(prose(1))) and new.tokenizer.decode(ids) == prose(1)
    chat = [Message("user", "12 + 34 = ? 한글 🦜")]
    assert new.template.prompt(chat) == old.template.prompt(chat)


def test_new_rows_are_the_mean_of_the_old_pieces_and_old_logits_stay(models):
    old, new = (read_assets(folder).tokenizer for folder in models)
    before, after = (load_model(folder).state_dict() for folder in models)
    token = max(range(old.vocab_size, new.vocab_size), key=lambda n: len(new.token_bytes[n]))
    parts = old.encode_parts(["", new.token_bytes[token].decode()])
    for name, weight in before.items():
        rows = old.vocab_size if name in ("embed.weight", "head.weight") else len(weight)
        assert torch.equal(after[name][:rows], weight[:rows])
        if name in ("embed.weight", "head.weight"):
            assert len(after[name]) == new.vocab_size
            torch.testing.assert_close(after[name][token], weight[parts].mean(0))


def test_other_programs_give_the_same_ids(models, tmp_path):
    folder, text = models[1], prose(2)
    ids = read_assets(folder).tokenizer.encode(text)
    assert transformers.AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False) == ids
    assert transformers.AutoConfig.from_pretrained(folder).vocab_size > max(ids)
    write_gguf(folder, tmp_path / "m.gguf")
    assert LlamaTokenizer(tmp_path / "m.gguf").encode(text) == ids
    if (folder / "tokenizer.model").exists():
        assert sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model")).encode(text) == ids


def test_too_little_text_is_named_and_leaves_nothing(tiny_model, corpus, tmp_path):
    settings = {"model": str(tiny_model), "inputs": [str(corpus)], "add": 5000}
    with pytest.raises(PapaganError, match="lower --add"):
        extend_model(ExtendSettings(**settings), tmp_path / "out")
    assert not list(tmp_path.iterdir())
    assert 0 < extend_model(ExtendSettings(**settings, allow_smaller=True), tmp_path / "out")["added"] < 5000
