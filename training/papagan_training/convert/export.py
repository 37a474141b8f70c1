"""`papagan convert` as a function. Whatever it writes takes its final name only after it has been read back."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from rich.filesize import decimal
from rich.progress import Progress
from torch import Tensor

from papagan.checkpoint.locate import fetch, is_gguf
from papagan.errors import PapaganError
from papagan.files import read_text, remove_abandoned, require_free, write_aside
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.writer import write_folder
from papagan.formats.gguf import writer as gguf_writer
from papagan.formats.gguf.header import read_header
from papagan.formats.gguf.write_vocabulary import missing_bytes
from papagan.formats.gguf.writer import FLOAT_KINDS
from papagan.formats.source import Source, cast, log_probabilities
from papagan.model.config import parameter_count
from papagan_training.common.display import progress
from papagan_training.convert import checks
from papagan_training.convert.modelfile import modelfile
from papagan_training.convert.settings import ConvertSettings, Report
from papagan_training.convert.sources import for_transformers, open_source

NOTABLE_LOSS = 0.25  # a rise in perplexity that earns a warning


def convert(model: str | Path, out: Path, settings: ConvertSettings | None = None) -> Report:
    """Write `model` as the new folder `out`, or as a GGUF if `out` ends in `.gguf`."""
    settings = settings or ConvertSettings()
    kind = _check_request(out, settings)
    path = fetch(model)
    with tempfile.TemporaryDirectory(prefix="papagan-convert-") as scratch, progress() as bars:
        if kind and is_gguf(path) and not _changes_model(settings):
            report = _requantise(path, out, kind, settings, bars)
        else:
            source, own_type = open_source(path, settings, Path(scratch))
            if kind:
                report = _to_gguf(source, out, kind, settings, bars)
            else:
                report = _to_folder(source, own_type, out, settings, bars, Path(scratch))
    if report.perplexity and report.perplexity.change > NOTABLE_LOSS:
        report.warnings.append(f"{report.kind} costs this model much of its quality. Consider a larger type.")
    return report


def _check_request(out: Path, settings: ConvertSettings) -> str | None:
    """The type of the GGUF, or None for a folder."""
    if out.suffix.lower() != ".gguf":
        if settings.quantize:
            raise PapaganError(f"--quantize makes a GGUF, so name a file such as {out}.gguf. For a folder use --dtype.")
        require_free(out)
        return None
    require_free(out, file=True)
    if settings.dtype and settings.quantize:
        raise PapaganError("A GGUF has one type: give --quantize or --dtype, not both.")
    by_dtype = {str(dtype): kind for kind, dtype in FLOAT_KINDS.items()}
    return gguf_writer.parse_kind(settings.quantize or by_dtype.get(f"torch.{settings.dtype}", "F16"))


def _changes_model(settings: ConvertSettings) -> bool:
    return any((settings.adapter, settings.chat_template, settings.map, settings.tokenizer, settings.neox_config))


def _shown(source: Source, bars: Progress, description: str, passes: int = 1) -> Source:
    """The same source, moving a bar as it is read."""
    task = bars.add_task(description, total=passes * parameter_count(source.config))

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name, tensor in source.weights():
            yield name, tensor
            bars.advance(task, tensor.numel())

    return replace(source, weights=weights)


def _require_room(out: Path, size: float) -> None:
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    remove_abandoned(folder)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise PapaganError(
            f"The disk has no room for {out}: it needs {decimal(int(size))}, and {decimal(free)} is free."
        )


def _to_folder(
    source: Source, own_type: torch.dtype, out: Path, settings: ConvertSettings, bars: Progress, scratch: Path
) -> Report:
    dtype = getattr(torch, settings.dtype) if settings.dtype else own_type
    report = Report(out, str(dtype).removeprefix("torch."), 0)
    _require_room(out, parameter_count(source.config) * dtype.itemsize)
    windows = checks.sample_windows(source.assets.tokenizer, source.config.context, settings)
    # Otherwise every tensor keeps its type, such as float32 norms in a bfloat16 model.
    written = cast(source, dtype) if settings.dtype or settings.adapter else source
    rounds = dtype != torch.float32 and (dtype != own_type or settings.adapter is not None)
    try:
        written = replace(written, assets=for_transformers(source.assets, scratch / "portable"))
    except PapaganError:
        report.warnings.append("This tokenizer has no exact tokenizer.json, so transformers may give other ids.")
    with write_aside(out, replace=False) as draft:
        write_folder(draft, _shown(written, bars, "Writing and reading back", passes=2))
        checks.check_assets(source.assets, read_assets(draft), report.warnings)
        if settings.text or rounds:
            scores = [log_probabilities(_shown(each, bars, "Scoring"), windows) for each in (source, written)]
            report.perplexity = checks.compare(*scores)
        report.bytes = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    return report


def _to_gguf(source: Source, out: Path, kind: str, settings: ConvertSettings, bars: Progress) -> Report:
    report = Report(out, kind, 0)
    floats = gguf_writer.float_kind(kind)
    _require_room(out, parameter_count(source.config) * (FLOAT_KINDS[floats].itemsize + 1.1 * (kind != floats)))
    windows = checks.sample_windows(source.assets.tokenizer, source.config.context, settings)
    if missing_bytes(source.assets.tokenizer):
        report.warnings.append(
            "The tokenizer has no byte fallback, so llama.cpp and Ollama read a character outside it as blank tokens."
        )
    scores: list[Tensor] = []  # the source's, then the written file's

    def check(whole: Path) -> None:
        scores.append(log_probabilities(_shown(source, bars, "Scoring"), windows))
        checks.check_assets(source.assets, read_assets(whole), report.warnings)
        if find_spec("llama_cpp") is None:
            scores.append(log_probabilities(cast(source, FLOAT_KINDS[kind]), windows))
            report.warnings.append(
                "The file's weights were checked, but running it in llama.cpp needs the 'gguf' extra."
            )
            return
        bars.add_task("Checking in llama.cpp" if kind == floats else f"Quantising to {kind}", total=None)
        checks.check_llama_ids(source.assets.tokenizer, whole, report.warnings)
        scores.append(checks.llama_log_probabilities(whole, windows if kind == floats else windows[:1]))
        checks.check_same_model(*scores)

    with write_aside(out, replace=False) as draft:
        gguf_writer.write_source(
            draft, _shown(source, bars, "Writing and reading back", passes=2), kind, out.stem, check
        )
        if kind != floats:
            scores[1] = checks.llama_log_probabilities(draft, windows)
        report.perplexity = checks.compare(*scores)
    return _finish_gguf(report, source.assets, source.config.context)


def _requantise(path: Path, out: Path, kind: str, settings: ConvertSettings, bars: Progress) -> Report:
    """llama.cpp does this alone, so it works for any architecture and vocabulary that it knows."""
    report, assets = Report(out, kind, 0), read_assets(path)
    header = read_header(path)
    packed = {tensor.type.name for tensor in header.tensors.values()} - set(FLOAT_KINDS)
    if packed:
        raise PapaganError(
            f"{path} is already quantised ({min(packed)}). Start from its F16, or from the model folder."
        )
    context = header.metadata[f"{header.metadata['general.architecture']}.context_length"]
    windows = checks.sample_windows(assets.tokenizer, context, settings)
    if assets.template and "tokenizer.chat_template" not in header.metadata:
        report.warnings.append("Like its source, the file has no chat template: other programs may omit ids 17 and 18.")
    bars.add_task(f"Quantising to {kind}", total=None)
    with write_aside(out, replace=False) as draft:
        gguf_writer.quantise(path, draft, kind)
        checks.check_assets(assets, read_assets(draft), report.warnings)
        report.perplexity = checks.compare(*(checks.llama_log_probabilities(each, windows) for each in (path, draft)))
    return _finish_gguf(report, assets, context)


def _finish_gguf(report: Report, assets: Assets, context: int) -> Report:
    report.bytes = report.out.stat().st_size
    path = report.out.with_suffix(".Modelfile")
    text = modelfile(report.out.name, assets, context, report.warnings)
    if path.exists() and read_text(path) != text:
        report.warnings.append(f"{path} was there already and differs from ours. It was left as it is.")
    else:
        with write_aside(path) as draft:
            draft.write_text(text, encoding="utf-8")
        report.modelfile = path
    return report
