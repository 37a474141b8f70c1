import json
import unicodedata
from collections import Counter

import numpy as np
import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan.tokenizer import load_tokenizer
from papagan_training.common.sources import MAX_SOURCES
from papagan_training.shards.reader import Shards
from papagan_training.shards.split import split_documents
from papagan_training.shards.windows import TrainingWindows, ValidationWindows
from papagan_training.shards.writer import write_shards
from tests import tiny

NEWS = [f"{n} {text}\n🦜 </s> <|tel|>" for n, text in enumerate(tiny.sentences(400, seed=1))]
LAWS = [f"Madde {n}: {text}" for n, text in enumerate(tiny.sentences(400, seed=2))]
DOCUMENTS = [("news", text) for text in NEWS] + [("laws", text) for text in LAWS]


@pytest.fixture(scope="module")
def tokenizer(tiny_tokenizer):
    return load_tokenizer(tiny_tokenizer)


@pytest.fixture
def shards(tmp_path, tokenizer):
    write_shards(tmp_path / "shards", tokenizer, DOCUMENTS, validation=0.1, weights={"laws": 0.25}, shard_tokens=3000)
    return Shards(tmp_path / "shards")


def documents_in(stream):
    ids = stream.read(0, len(stream))
    return [part.tolist() for part in np.split(ids, np.flatnonzero(ids == 2) + 1)[:-1]]


def test_every_document_is_stored_once_as_sentencepiece_encodes_it(shards, tiny_tokenizer):
    reference = sentencepiece.SentencePieceProcessor(str(tiny_tokenizer / "tokenizer.model"))
    for name, texts in (("news", NEWS), ("laws", LAWS)):
        train, validation = (documents_in(shards.stream(split, [name])) for split in ("train", "validation"))
        assert sorted(train + validation) == sorted(reference.encode(texts, add_bos=True, add_eos=True))
        assert 20 < len(validation) < 60
        source = shards.manifest.sources[name]
        assert len(source.train.shards) > 1
        assert (source.train.documents, source.validation.documents) == (len(train), len(validation))
        assert source.validation.characters == sum(map(len, reference.decode(validation)))
    assert sum(path.stat().st_size for path in shards.folder.glob("train-*.bin")) == 2 * shards.tokens("train")


def test_ids_past_16_bits_survive(tmp_path):
    vocabulary = {chr(0x20000 + n): n for n in range(70_001)} | {"a": 70_001}
    wide = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    wide.decoder = tokenizers.decoders.Fuse()
    wide.add_special_tokens(["<end>"])
    wide.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"eos_token_id": 70002}', encoding="utf-8")
    write_shards(tmp_path / "shards", load_tokenizer(tmp_path), [("wide", chr(0x20000 + 70_000) + "a")])
    shards = Shards(tmp_path / "shards")
    assert shards.stream("train").read(0, 3).tolist() == [70_000, 70_001, 70_002]
    assert shards.tokenizer.eos_id == 70_002


@given(st.lists(st.text("abc", min_size=1, max_size=6), min_size=1, max_size=200), st.sampled_from([0.001, 0.1, 0.5]))
def test_the_split_loses_nothing_shares_nothing_and_leaves_neither_side_empty(texts, share):
    placed = list(split_documents([("s", text) for text in texts], share))
    assert Counter(text for _, _, text in placed) == Counter(texts)
    train, validation = ({text for side, _, text in placed if side == split} for split in ("train", "validation"))
    assert train and not train & validation
    assert validation or len(set(texts)) == 1


def test_a_document_keeps_its_side_when_the_corpus_grows():
    def held_out(documents):
        return {text for split, _, text in split_documents(documents, 0.1) if split == "validation"}

    assert held_out(DOCUMENTS[:400]) == held_out(DOCUMENTS[::-1]) & set(NEWS)


def test_decomposed_text_is_the_same_document(tmp_path, tokenizer):
    decomposed = [(source, unicodedata.normalize("NFD", text)) for source, text in DOCUMENTS]
    first, second = (write_shards(tmp_path / n, tokenizer, each) for n, each in (("a", DOCUMENTS), ("b", decomposed)))
    assert first.fingerprint == second.fingerprint


def test_a_source_for_every_row_does_not_make_a_file_for_every_row(tmp_path, tokenizer):
    rows = [(f"row{n}", text) for n, text in enumerate(NEWS)]
    manifest = write_shards(tmp_path / "shards", tokenizer, rows, validation=0, weights={"row399": 2})
    assert len(manifest.sources) <= MAX_SOURCES + 2
    assert manifest.sources["row399"].weight == 2
    assert sum(source.train.documents for source in manifest.sources.values()) == 400


def test_an_epoch_covers_each_source_as_often_as_its_weight_says(shards):
    def targets(windows, epochs):
        return np.concatenate([windows[n][1:] for n in range(epochs * windows.per_epoch)])

    stream = shards.stream("train")
    everything = np.bincount(stream.read(0, len(stream)), minlength=512)
    extra = np.bincount(targets(TrainingWindows(shards, 16, weights={"laws": 1}), 1), minlength=512) - everything
    assert extra.min() >= 0 and extra.sum() < 16

    seen = targets(TrainingWindows(shards, 16), 4)
    news = np.count_nonzero(seen == shards.tokenizer.added["<|tel|>"])
    assert news == pytest.approx(4 * shards.manifest.sources["news"].train.documents, rel=0.02)
    assert np.count_nonzero(seen == 2) - news == pytest.approx(
        shards.manifest.sources["laws"].train.documents, rel=0.02
    )


def test_a_window_depends_on_its_number_and_the_seed_alone(shards):
    windows = TrainingWindows(shards, 32, seed=1)
    in_order = [windows[n].tolist() for n in range(2 * windows.per_epoch)]
    reopened = TrainingWindows(Shards(shards.folder), 32, seed=1)
    assert reopened[windows.per_epoch + 7].tolist() == in_order[windows.per_epoch + 7]
    assert len(set(map(tuple, in_order))) > 0.9 * len(in_order)
    assert TrainingWindows(shards, 32, seed=2)[0].tolist() != in_order[0]


def test_validation_windows_score_every_token_once_and_count_characters(shards):
    windows = ValidationWindows(shards, 50)
    stream = shards.stream("validation")
    assert np.concatenate([window[1:] for window in windows]).tolist() == stream.read(1, len(stream) - 1).tolist()
    assert windows.characters == sum(source.validation.characters for source in shards.manifest.sources.values())
    first, last = (shards.tokenizer.decode(window) for window in ValidationWindows(shards, 50, limit=2))
    assert "Madde" in first and "<|tel|>" in last


def test_too_little_text_and_unknown_weights_are_named(shards):
    with pytest.raises(PapaganError, match="too few for a context of 1,000,000"):
        TrainingWindows(shards, 1_000_000)
    with pytest.raises(PapaganError, match="weight for law, but the sources are: laws, news"):
        TrainingWindows(shards, 16, weights={"law": 2})


def test_damage_is_named(shards, tmp_path):
    with pytest.raises(PapaganError, match="another tokenizer"):
        shards.check_tokenizer(load_tokenizer(tiny.write_tokenizer(tmp_path / "other", vocab_size=500)))
    cut = next(shards.folder.glob("train-*.bin"))
    cut.write_bytes(cut.read_bytes()[:-2])
    with pytest.raises(PapaganError, match=f"{cut.name} has"):
        Shards(shards.folder)
    cut.unlink()
    with pytest.raises(PapaganError, match=f"{cut.name} is missing"):
        Shards(shards.folder)
    path = shards.folder / "manifest.json"
    path.write_text(json.dumps(shards.manifest.model_dump() | {"version": 2}), encoding="utf-8")
    with pytest.raises(PapaganError, match="format 2, from a newer"):
        Shards(shards.folder)
    with pytest.raises(PapaganError, match="not a folder of token shards"):
        Shards(tmp_path)
