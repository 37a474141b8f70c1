import io
import os

import pytest
import sentencepiece
from huggingface_hub import constants

from papagan.formats.importer.passage import PASSAGE
from tests import tiny
from tests.convert import homemade


@pytest.fixture(autouse=True)
def import_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(os.environ, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def default_tokenizer(tmp_path_factory):
    """SentencePiece's defaults (NFKC, dummy prefix, no byte fallback), with user-defined pieces at 17 and 18."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PASSAGE.split(". "), *tiny.sentences(40)]),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        character_coverage=1.0,
        user_defined_symbols=[f"<x{n}>" for n in range(3, 17)] + ["<kullanici>", "<asistan>"],
        minloglevel=2,
    )
    folder = tmp_path_factory.mktemp("default-tokenizer")
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder


@pytest.fixture(scope="session")
def sp(default_tokenizer):
    return sentencepiece.SentencePieceProcessor(model_file=str(default_tokenizer / "tokenizer.model"))


@pytest.fixture(scope="session")
def trained(sp):
    """Seconds of training cannot teach Turkish, so it learns the importer's passage, and one exchange."""
    exchange = [1, 17, *sp.encode("Türkiye'nin başkenti neresi?"), 18, *sp.encode("Ülkenin başkenti Ankara."), 2]
    text = [1, *sp.encode(PASSAGE), 2]
    return homemade.train((text + exchange * 3) * 2)


@pytest.fixture(scope="session")
def tuned_run(tmp_path_factory, tiny_tokenizer):
    """A few real steps of `sft` on a few of `pretrain`, whose run lies beside it."""
    from papagan.tokenizer import load_tokenizer
    from papagan_training.shards.writer import write_shards
    from papagan_training.train.pretrain import pretrain
    from papagan_training.train.settings import PretrainSettings, SftSettings
    from papagan_training.train.sft import sft

    root = tmp_path_factory.mktemp("runs")
    documents = [(["haberler", "a|<b>"][n % 2], text) for n, text in enumerate(tiny.sentences(200))]
    write_shards(root / "shards", load_tokenizer(tiny_tokenizer), documents, validation=0.1)
    shape = {"layers": 1, "width": 64, "heads": 2}
    pretrain(root / "shards", root / "pretrain", PretrainSettings(model=shape, context=64, batch_tokens=128, steps=2))
    rows = "".join(f"{text},Evet.\n" for text in tiny.sentences(8))
    (root / "sorular.csv").write_text(f"soru,cevap\n{rows}", encoding="utf-8")
    sft(
        str(root / "pretrain" / "model"),
        [str(root / "sorular.csv")],
        root / "sft",
        SftSettings(epochs=2, keep_skills=0, compare=False),
    )
    return root / "sft"
