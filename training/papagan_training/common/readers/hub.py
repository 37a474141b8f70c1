"""Data sets on the Hugging Face hub, streamed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.readers.row import Columns, Row

PREFIX = "hf:"


@dataclass(frozen=True)
class HubDataset:
    """`hf:OWNER/NAME[,config=C][,split=S][,revision=R][,size=5GB][,COLUMN=VALUE]`.

    `size` bounds the UTF-8 bytes of the wanted columns. Any other key keeps the rows that have that value.
    """

    name: str
    config: str | None = None
    split: str = "train"
    revision: str | None = None
    size: int | None = None
    where: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "HubDataset":
        name, *options = (part.strip() for part in text.removeprefix(PREFIX).split(","))
        name = name.removeprefix("//datasets/").removeprefix("//")
        if not name or not all("=" in option for option in options):
            raise PapaganError(f"{text} should read like hf:allenai/c4,config=tr,split=train,size=5GB.")
        given = dict(option.split("=", 1) for option in options)
        size = _parse_size(given.pop("size")) if "size" in given else None
        named = {key: given.pop(key) for key in ("config", "split", "revision") if key in given}
        return cls(name, **named, size=size, where=tuple(given.items()))

    def __str__(self) -> str:
        options = [("config", self.config), ("split", self.split), ("revision", self.revision), ("size", self.size)]
        given = [f"{key}={value}" for key, value in [*options, *self.where] if value is not None]
        return ",".join([PREFIX + self.name, *given])


def _parse_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise PapaganError(f"size={text} is not a size. Write it like 500MB or 5GB.") from None


def hub_rows(dataset: HubDataset, columns: Columns) -> Iterator[Row]:
    used = 0
    for number, values in enumerate(_stream(dataset), 1):
        for column, _ in dataset.where:
            if column not in values:
                raise PapaganError(
                    f"{dataset}: {column} is neither config, split, revision, size nor a column ({', '.join(values)})."
                )
        if any(str(values[column]) != value for column, value in dataset.where):
            continue
        values = columns.respell(values)
        yield Row(values, PREFIX + dataset.name, number)
        wanted = [values[name] for name in columns.names if name in values] or values.values()
        used += sum(len(str(value).encode(errors="replace")) for value in wanted)
        if dataset.size is not None and used >= dataset.size:
            return


def _stream(dataset: HubDataset) -> Iterator[dict[str, Any]]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs_extra("train"):
        import datasets
        from datasets.features.features import require_decoding
    # Otherwise every load is reported to a download counter.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        rows = datasets.load_dataset(
            dataset.name, dataset.config, split=dataset.split, revision=dataset.revision, streaming=True
        )
        # Sound and pictures beside the text would be fetched and decoded, by packages that are not installed.
        yield from rows.decode(False) if require_decoding(rows.features) else rows
    except Exception as error:  # The library passes on the errors of HTTP, fsspec and Arrow as they come.
        raise PapaganError(f"Cannot read {dataset}: {error}") from error
