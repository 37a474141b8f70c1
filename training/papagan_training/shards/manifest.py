"""What a shard folder says about itself.

The folder holds `manifest.json`, the tokenizer's files, and `.bin` files of bare little-endian token ids. Each source
has a training and a validation stream, cut into files between documents.
"""

import hashlib
import json
import math
from collections.abc import Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.tokenizer import Tokenizer
from papagan_training.common.command import check_version

MANIFEST = "manifest.json"
FORMAT = "papagan-shards"
VERSION = 1
Split = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = ("train", "validation")
MAX_SOURCES = 100


class Shard(BaseModel):
    file: str = Field(pattern=r"^[\w-]+\.bin$")
    tokens: int = Field(ge=0)
    sha256: str


class Stream(BaseModel):
    documents: int = 0
    characters: int = 0  # of the text in NFC
    shards: list[Shard] = []

    @property
    def tokens(self) -> int:
        return sum(shard.tokens for shard in self.shards)


class Source(BaseModel):
    weight: float = 1.0  # how many times an epoch passes over it
    train: Stream = Stream()
    validation: Stream = Stream()

    def stream(self, split: Split) -> Stream:
        return self.train if split == "train" else self.validation


class Manifest(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    dtype: Literal["<u2", "<u4"]
    vocab_size: int
    bos_id: int | None  # before every document, where the tokenizer starts its prompts with it
    eos_id: int  # after every document
    tokenizer_hash: str
    job: str = ""  # a hash of the inputs and settings, by which `pack` knows its finished work
    sources: dict[str, Source]

    @property
    def fingerprint(self) -> str:
        """Equal for folders that give training the same tokens with the same weights."""
        return digest([self.tokenizer_hash, [source.model_dump() for source in self.sources.values()]])


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file() or (raw := read_json(path)).get("format") != FORMAT:
        raise PapaganError(f"{folder} is not a folder of token shards. Make one with `papagan pack`.")
    check_version(raw, VERSION, folder)
    try:
        return Manifest.model_validate(raw)
    except ValidationError as error:
        fault = error.errors()[0]
        raise PapaganError(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None


def tokenizer_hash(tokenizer: Tokenizer) -> str:
    """Of what each id means, so that it is the same for `tokenizer.model` and `tokenizer.json`."""
    return digest(tokenizer.pieces)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_weights(weights: Mapping[str, float], sources: Iterable[str] | None = None) -> None:
    for name, weight in weights.items():
        if not (math.isfinite(weight) and weight >= 0):
            raise PapaganError(f"The weight of {name} must be zero or more, not {weight}.")
    if sources is not None and (unknown := weights.keys() - (known := set(sources))):
        raise PapaganError(
            f"There is a weight for {', '.join(sorted(unknown))}, but the sources are: {', '.join(sorted(known))}."
        )


def listed_source(source: str, listed: Collection[str], weighted: Container[str]) -> str:
    """Some corpora give every row a source of its own. Past `MAX_SOURCES`, those without a weight share one name."""
    return source if source in listed or source in weighted or len(listed) < MAX_SOURCES else "(other)"
