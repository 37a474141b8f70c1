"""Finding a benchmark's rows, under `--data` or on the hub, and reading them as items."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan_training.common.readers import ROW_FORMATS, BrokenRow, HubDataset, Input, base_name, file_format, read_rows
from papagan_training.common.readers.row import Columns
from papagan_training.evaluate.benchmarks import Benchmark, MissingColumn, Unusable

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"test": "test", "train": "train", "validation": "validation|val|dev", "dev": "validation|val|dev"}


class Data:
    """`roots` are files, benchmarks' folders, or folders that hold those. Without any, the hub is read."""

    def __init__(self, roots: Sequence[str], encoding: str = "utf-8") -> None:
        self._roots = [Path(root).expanduser() for root in roots]
        self._encoding = encoding
        self.unusable = 0  # rows passed over so far
        for root in self._roots:
            if not root.exists():
                raise PapaganError(f"--data {root} does not exist.")

    def items(self, benchmark: Benchmark, limit: int | None = None) -> list[Any]:
        """The test items. Where each subject has a file, `limit` holds for each."""
        return self._items(benchmark, benchmark.test_split, limit)

    def examples(self, benchmark: Benchmark) -> list[Any]:
        assert benchmark.example_split is not None
        return self._items(benchmark, benchmark.example_split, None)

    def _items(self, benchmark: Benchmark, split: str, limit: int | None) -> list[Any]:
        if not benchmark.subjects:
            return list(islice(self._read(benchmark, self._split(benchmark, split)), limit))
        return [
            replace(item, group=subject)
            for subject, inputs in self._subjects(benchmark, split).items()
            for item in islice(self._read(benchmark, inputs), limit)
        ]

    def _split(self, benchmark: Benchmark, split: str) -> Sequence[Input]:
        if not self._roots:
            return [HubDataset(benchmark.repo, benchmark.config, split)]
        named = [root for root in self._roots if root.is_file()]
        own = _belonging(benchmark, named) or (named if named == self._roots else [])
        if split == benchmark.test_split and own:
            return own
        folders = [root.parent if root.is_file() else root for root in self._roots]
        tested = {path.resolve() for path in named}
        pattern = benchmark.test_file if split == benchmark.test_split else _SPLIT_NAMES[split]
        files = [
            path for path in _files(benchmark, folders) if _is_named(path, pattern) and path.resolve() not in tested
        ]
        # A copy of a hub repository has a folder for each language or configuration.
        files = [path for path in files if path.parent.name.lower() == benchmark.config.lower()] or files
        example = f"{benchmark.config}.json" if "|" in benchmark.test_file else f"{split}.jsonl or {split}.tsv"
        return self._one_copy(benchmark, files, f"{split} file (such as {example})")

    def _subjects(self, benchmark: Benchmark, split: str) -> dict[str, Sequence[Input]]:
        """Files are `SUBJECT/SPLIT.*` as on the hub, or named after their subject, perhaps in a split's folder."""
        if not self._roots:
            return {name: [HubDataset(benchmark.repo, name, split)] for name in benchmark.subjects}
        named = [root for root in self._roots if root.is_file()]
        spellings = Columns(benchmark.subjects)
        found: dict[str, list[Path]] = {}
        for path in _belonging(benchmark, named) or _files(benchmark, self._roots) or named:
            name, folder = base_name(path).lower(), path.resolve().parent.name.lower()
            if _is_named(path, "|".join(_SPLIT_NAMES.values())):
                name, folder = folder, name
            splits = [each for each in ("test", "dev") if re.match(f"(?:{_SPLIT_NAMES[each]})(?![a-z])", folder)]
            if benchmark.example_split is None or split == next(iter(splits), "test"):
                name = re.sub(f"^(augmented|{benchmark.folder})_", "", name).replace("subject_verb_", "subject_")
                found.setdefault(spellings.spell(name), []).append(path)
        found = {name: paths for name, paths in found.items() if name in benchmark.subjects} or found
        if not found:
            raise self._not_found(benchmark, f"{split} file" if benchmark.example_split else "file")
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

    def _read(self, benchmark: Benchmark, inputs: Sequence[Input]) -> Iterator[Any]:
        for source in inputs:
            faults: list[BrokenRow] = []
            used = 0
            try:
                rows = read_rows(source, benchmark.columns, encoding=self._encoding, on_broken=faults.append)
                for row, values in ((each, inner) for each in rows for inner in benchmark.flatten(each.values)):
                    try:
                        item = benchmark.item(values)
                    except Unusable as error:
                        if isinstance(error, MissingColumn) and not used:
                            raise PapaganError(f"{row.place} is not {benchmark.folder} data: {error}.") from None
                        faults.append(BrokenRow(str(error), row.file, row.line, row.sheet))
                        continue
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
    """The tables named after the benchmark, or in a folder that is; failing those, the ones directly in `folders`."""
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
        if _names(benchmark, [*folder.resolve().parts[-2:], *path.relative_to(folder).parts])
    ]
    return named or [path for folder, path in found if path.parent in (folder, folder / benchmark.config)]


def _belonging(benchmark: Benchmark, files: Sequence[Path]) -> list[Path]:
    return [path for path in files if _names(benchmark, path.resolve().parts[-3:])]


def _names(benchmark: Benchmark, parts: Sequence[str]) -> bool:
    """`xcopa` is not `copa`, but `exams-qa` is `exams`."""
    return any(benchmark.folder in re.split(r"[^a-z]+", part.lower()) for part in parts)


def _is_named(path: Path, pattern: str) -> bool:
    return bool(re.fullmatch(rf"({pattern})([._-]tr)?(-\d+-of-\d+.*)?", base_name(path).lower()))
