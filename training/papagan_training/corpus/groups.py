"""`--group-by`: pieces of one page or thread meet in a partition, wherever in the input they were, and are joined."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_intdigest

from papagan_training.common.readers import Document
from papagan_training.corpus.document import Doc
from papagan_training.corpus.records import encode


def group_key(document: Document, field: str) -> int | None:
    """From the value before masking, so that two people's addresses stay two groups."""
    value = document.source if field == "source" else document.metadata.get(field)
    if value is None or not str(value).strip():
        return None
    return xxh3_128_intdigest(encode([document.source, str(value).strip()]))


class Pieces:
    """One block's pieces, saved in the order of their partitions."""

    def __init__(self, partitions: int) -> None:
        self._partitions: list[list[bytes]] = [[] for _ in range(partitions)]

    def add(self, key: int, doc: Doc) -> None:
        self._partitions[key % len(self._partitions)].append(encode([key, doc.text, doc.metadata]))

    def save(self, block: Path) -> None:
        offsets = [0]
        with (block / "pieces").open("wb") as file:
            for lines in self._partitions:
                file.writelines(lines)
                offsets.append(file.tell())
        np.save(block / "offsets.npy", offsets)


def joined(blocks: list[Path], partition: int) -> Iterator[Doc]:
    """Each group's pieces in input order, less exact repeats, with the first piece's fields."""
    groups: dict[int, tuple[dict[str, object], list[str]]] = {}
    for block in blocks:
        start, end = np.load(block / "offsets.npy")[partition : partition + 2].tolist()
        with (block / "pieces").open("rb") as file:
            file.seek(start)
            for key, text, metadata in map(json.loads, file.read(end - start).splitlines()):
                groups.setdefault(key, (metadata, []))[1].append(text)
    for metadata, texts in groups.values():
        yield Doc("\n\n".join(filter(None, dict.fromkeys(texts))), {**metadata, "pieces": len(texts)})
