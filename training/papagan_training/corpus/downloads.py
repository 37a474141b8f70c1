"""A hub data set is streamed once into the work folder, where all the workers can read it."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import chain
from pathlib import Path

from papagan.files import write_aside
from papagan_training.common.digests import digest
from papagan_training.common.readers import BrokenRow, Document, HubDataset, Input
from papagan_training.common.readers.documents import documents_and_faults
from papagan_training.corpus.plan import InputFile
from papagan_training.corpus.records import read_records, record_writer
from papagan_training.corpus.settings import CleanSettings

_PART = 2**26


def download(
    dataset: HubDataset, settings: CleanSettings, work: Path, advance: Callable[[int], object]
) -> list[InputFile]:
    folder = work / "downloads" / digest([str(dataset), settings.text_field, settings.group_by])[:24]
    if not folder.exists():
        with write_aside(folder) as draft:
            draft.mkdir()
            items = _read(dataset, settings)
            for number, first in enumerate(items):
                _write_part(chain([first], items), draft / f"{number:05}.jsonl.zst", advance)
    return [InputFile(path, str(dataset), download=True) for path in sorted(folder.iterdir())]


def _write_part(items: Iterator[Document | BrokenRow], path: Path, advance: Callable[[int], object]) -> None:
    size = 0
    with record_writer(path) as write:
        for item in items:
            write({field.name: getattr(item, field.name) for field in fields(item)})
            if isinstance(item, Document):
                advance(len(item.text))
                size += len(item.text)
                if size >= _PART:
                    return


def read_input(file: InputFile, settings: CleanSettings) -> Iterator[Document | BrokenRow]:
    if file.download:
        return (Document(**record) if "text" in record else BrokenRow(**record) for record in read_records(file.path))
    return _read(file.path, settings)


def _read(source: Input, settings: CleanSettings) -> Iterator[Document | BrokenRow]:
    wanted = [settings.group_by] if settings.group_by else []
    return documents_and_faults(source, settings.text_field, settings.encoding, wanted)
