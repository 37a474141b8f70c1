"""`papagan tokenizer extend` as a function."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError
from papagan.files import write_aside
from papagan.formats.assets import TOKENIZER_FILES
from papagan.formats.folder.writer import write_folder
from papagan.formats.source import Source, folder_source
from papagan.text.templates import ASSISTANT_ID, USER_ID, PapaganTemplate
from papagan.tokenizer import Tokenizer, load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer
from papagan.tokenizer.hf import read_json_tokenizer
from papagan.tokenizer.settings import Settings, read_settings
from papagan.tokenizer.spm import Piece, read_sentencepiece_model
from papagan_training.common.display import progress
from papagan_training.common.readers import describe
from papagan_training.tokenizer.job import Job, SampleSettings
from papagan_training.tokenizer.merges import Extension

_MEASURED_PASSAGES = 500


class ExtendSettings(SampleSettings):
    model: str
    add: int = Field(ge=1, le=200_000)


def extend_model(settings: ExtendSettings, out: Path) -> dict[str, Any]:
    """Make the model folder `out`, unless it already holds this very work, and return its report."""
    folder = locate(settings.model)
    if not folder.is_dir():
        raise PapaganError(f"{folder} is a GGUF. Make a model folder of it first, with papagan convert.")
    job = Job(settings, out, [describe(path) for path in sorted(folder.iterdir()) if path.is_file()])
    report = job.earlier_report()
    if report:
        return report
    source = folder_source(folder)
    old = source.assets.tokenizer
    if old.vocab_size > source.config.vocab_size:
        raise PapaganError(f"The tokenizer of {folder} has more pieces than the model has rows.")
    with tempfile.TemporaryDirectory() as name, write_aside(out) as draft, progress() as bars:
        scratch = Path(name)
        _copy_tokenizer(source, folder, scratch)
        extension = Extension(read_json_tokenizer(scratch, read_settings(scratch)), old.dummy_prefix)
        sample = job.take_sample()
        bars.add_task(f"Learning {settings.add:,} pieces from {sample.used.total():,} characters", total=None)
        extension.learn(sample.passages, settings.add)
        job.check_yield(sample, len(extension.parts), settings.add, "--add")
        (scratch / "tokenizer.json").write_text(json.dumps(extension.raw, ensure_ascii=False), encoding="utf-8")
        new = load_tokenizer(scratch)
        if (scratch / "tokenizer.model").exists():
            _extend_sentencepiece(scratch, new)
        write_folder(draft, _with_rows(source, new, list(extension.parts.values())))
        texts = sample.passages[:_MEASURED_PASSAGES]
        ratios = {"before": _characters_per_token(old, texts), "after": _characters_per_token(new, texts)}
        figures = {"vocab_size": new.vocab_size, "added": len(extension.parts), "characters_per_token": ratios}
        return job.write_report(draft, sample, **figures)


def _copy_tokenizer(source: Source, folder: Path, copy: Path) -> None:
    for name in (*TOKENIZER_FILES, "config.json"):
        if (folder / name).exists():
            shutil.copyfile(folder / name, copy / name)
    if not (copy / "tokenizer.json").exists():
        roles = (USER_ID, ASSISTANT_ID) if isinstance(source.assets.template, PapaganTemplate) else ()
        write_json_tokenizer(copy, control=roles)


def _extend_sentencepiece(folder: Path, tokenizer: Tokenizer) -> None:
    """So that a program that reads `tokenizer.model` gives the same ids."""
    model = read_sentencepiece_model(folder, Settings())
    lowest = int(min(piece.score for piece in model.pieces))
    for rank, piece in enumerate(tokenizer.pieces[len(model.pieces) :], 1):
        kind = Piece.CONTROL if piece in tokenizer.control else Piece.NORMAL
        # Scores are float32, in which a step of 1 is lost beside Llama's -1e9.
        score = lowest - rank * max(1, -lowest // 2**20)
        model.pieces.add(piece=piece, score=score, type=Piece.USER_DEFINED if piece in tokenizer.added else kind)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())


def _with_rows(source: Source, tokenizer: Tokenizer, parts: list[list[int]]) -> Source:
    """Each new piece's rows are the mean of its parts'. They take the place of padding rows, where there are any."""
    first = tokenizer.vocab_size - len(parts)

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name, weight in source.weights():
            if name in ("embed.weight", "head.weight"):
                means = [weight[ids].float().mean(0, keepdim=True).to(weight.dtype) for ids in parts]
                weight = torch.cat([weight[:first], *means, weight[tokenizer.vocab_size :]])
            yield name, weight

    config = replace(source.config, vocab_size=max(source.config.vocab_size, tokenizer.vocab_size))
    return Source(config, source.assets.with_tokenizer(tokenizer), weights)


def _characters_per_token(tokenizer: Tokenizer, texts: list[str]) -> float:
    return sum(map(len, texts)) / max(1, sum(map(len, tokenizer.encode_batch(texts))))
