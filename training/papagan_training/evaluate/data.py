"""Finding a benchmark's rows, under `--data` or on the hub, and reading them as items."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from papagan.errors import PapaganError
from papagan_training.common.readers import ROW_FORMATS, BrokenRow, HubDataset, Input, base_name, file_format, read_rows
from papagan_training.evaluate.benchmarks import PHENOMENA, Benchmark, MissingColumn, Unusable
from papagan_training.evaluate.choices import Item

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"test": "test", "train": "train", "validation": "validation|val|dev"}


class Data:
    """`roots` are files, benchmarks' folders, or folders that hold those. Without any, the hub is read."""

    def __init__(self, roots: Sequence[str], encoding: str = "utf-8") -> None:
        self._roots = [Path(root).expanduser() for root in roots]
        self._encoding = encoding
        self.unusable = 0  # rows passed over so far
        for root in self._roots:
            if not root.exists():
                raise PapaganError(f"--data {root} does not exist.")

    def items(self, benchmark: Benchmark, limit: int | None = None) -> list[Item]:
        """The test items. For TurBLiMP `limit` holds for each phenomenon."""
        if benchmark.example_split is not None:
            return list(islice(self._read(benchmark, self._split(benchmark, "test")), limit))
        return [
            replace(item, group=name)
            for name, inputs in self._phenomena(benchmark).items()
            for item in islice(self._read(benchmark, inputs), limit)
        ]

    def examples(self, benchmark: Benchmark) -> list[Item]:
        assert benchmark.example_split is not None
        return list(self._read(benchmark, self._split(benchmark, benchmark.example_split)))

    def _split(self, benchmark: Benchmark, split: str) -> Sequence[Input]:
        if not self._roots:
            return [HubDataset(benchmark.repo, benchmark.config, split)]
        named = [root for root in self._roots if root.is_file()]
        if split == "test" and (own := _belonging(benchmark, named) or (named if named == self._roots else [])):
            return own
        folders = [root.parent if root.is_file() else root for root in self._roots]
        tested = {path.resolve() for path in named}
        files = [path for path in _files(benchmark, folders) if _is_split(path, split) and path.resolve() not in tested]
        # A copy of a hub repository has a folder for each language or configuration.
        files = [path for path in files if path.parent.name.lower() == benchmark.config] or files
        return self._one_copy(benchmark, files, f"{split} file (such as {split}.jsonl or {split}.tsv)")

    def _phenomena(self, benchmark: Benchmark) -> dict[str, Sequence[Input]]:
        if not self._roots:
            return {name: [HubDataset(benchmark.repo, name, "train")] for name in PHENOMENA}
        named = [root for root in self._roots if root.is_file()]
        found: dict[str, list[Path]] = {}
        for path in _belonging(benchmark, named) or _files(benchmark, self._roots) or named:
            name = path.resolve().parent.name if _is_split(path, "train") else base_name(path)
            name = name.lower().removeprefix("augmented_").replace("subject_verb_", "subject_")
            found.setdefault(name, []).append(path)
        if known := found.keys() & PHENOMENA:
            found = {name: found[name] for name in known}
        if not found:
            raise self._not_found(benchmark, "file")
        return {name: self._one_copy(benchmark, found[name], "file") for name in sorted(found)}

    def _one_copy(self, benchmark: Benchmark, files: list[Path], what: str) -> list[Path]:
        """One file, or the numbered parts of one. Reading a second copy would count its items twice."""
        if not files:
            raise self._not_found(benchmark, what)
        copies = {re.sub(r"-\d+-of-\d+", "", str(path)): path for path in files}
        if len(copies) > 1:
            some = ", ".join(map(str, list(copies.values())[:3]))
            raise PapaganError(f"Several files could be meant for {benchmark.folder}: {some}. Narrow --data to one.")
        return files

    def _not_found(self, benchmark: Benchmark, what: str) -> PapaganError:
        return PapaganError(
            f"There is no {what} for {benchmark.folder} in {', '.join(map(str, self._roots))}. "
            f"--data names its folder, or one that holds a folder called {benchmark.folder}."
        )

    def _read(self, benchmark: Benchmark, inputs: Sequence[Input]) -> Iterator[Item]:
        for source in inputs:
            faults: list[BrokenRow] = []
            used = 0
            try:
                for row in read_rows(source, benchmark.columns, encoding=self._encoding, on_broken=faults.append):
                    try:
                        item = benchmark.item(row.values)
                    except Unusable as error:
                        if isinstance(error, MissingColumn) and not used:
                            raise PapaganError(f"{row.place} is not {benchmark.folder} data: {error}.") from None
                        faults.append(BrokenRow(str(error), row.file, row.line, row.sheet))
                    else:
                        if item is not None:
                            used += 1
                            yield item
            finally:
                self.unusable += len(faults)
                if faults and used:
                    logger.warning("Unusable rows passed over: %d. The first is %s.", len(faults), faults[0])
            if not used:
                reason = f" {faults[0]}." if faults else ""
                raise PapaganError(f"{source} holds no usable {benchmark.folder} item.{reason}")


def _files(benchmark: Benchmark, folders: Sequence[Path]) -> list[Path]:
    """The tables in folders named after the benchmark; failing those, the ones that lie directly in `folders`."""
    found = {
        path.resolve(): (folder, path)
        for folder in folders
        for path in sorted(folder.rglob("*"))
        if file_format(path) in ROW_FORMATS
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    }.values()
    named = [
        path
        for folder, path in found
        if _names(benchmark, [*folder.resolve().parts[-2:], *path.relative_to(folder).parts[:-1]])
    ]
    return named or [path for folder, path in found if path.parent in (folder, folder / benchmark.config)]


def _belonging(benchmark: Benchmark, files: Sequence[Path]) -> list[Path]:
    return [path for path in files if _names(benchmark, path.resolve().parts[-3:])]


def _names(benchmark: Benchmark, parts: Sequence[str]) -> bool:
    """`xcopa` is not `copa`, but `exams-qa` is `exams`."""
    return any(benchmark.folder in re.split(r"[^a-z]+", part.lower()) for part in parts)


def _is_split(path: Path, split: str) -> bool:
    return bool(re.fullmatch(rf"({_SPLIT_NAMES[split]})([._-]tr)?(-\d+-of-\d+.*)?", base_name(path).lower()))
