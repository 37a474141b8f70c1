"""What a shard folder says about itself.

The folder holds `manifest.json`, the tokenizer's files, and `.bin` files of bare little-endian token ids. Each source
has a training and a validation stream, cut into files between documents.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.tokenizer import Tokenizer
from papagan_training.common.digests import digest
from papagan_training.common.folders import parse_record

MANIFEST = "manifest.json"
FORMAT = "papagan-shards"
VERSION = 1
Split = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = ("train", "validation")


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
    stored = read_json(path) if path.is_file() else {}
    if stored.get("format") != FORMAT:
        raise PapaganError(f"{folder} is not a folder of token shards. Make one with `papagan pack`.")
    return parse_record(Manifest, stored, VERSION, path)


def tokenizer_hash(tokenizer: Tokenizer) -> str:
    """Of what each id means, so that it is the same for `tokenizer.model` and `tokenizer.json`."""
    return digest(tokenizer.pieces)
