"""What `papagan convert` takes and reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel


class ConvertSettings(BaseModel, extra="forbid", frozen=True):
    quantize: str | None = None  # a GGUF's type; None: F16
    dtype: Literal["float32", "bfloat16", "float16"] | None = None  # a folder's type; None: the source's own
    adapter: Path | None = None  # a peft folder to merge
    chat_template: str | None = None  # a Jinja file, or "papagan"
    map: Path | None = None  # overrides for a foreign checkpoint
    tokenizer: str | None = None  # for a GPT-NeoX checkpoint
    neox_config: tuple[Path, ...] = ()
    text: Path | None = None  # what perplexity is measured on; None: the built-in passage
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Perplexity:
    before: float
    after: float
    change: float  # after / before - 1
    standard_error: float  # of `change`, from the differences token by token
    tokens: int


@dataclass
class Report:
    out: Path
    kind: str  # such as "bfloat16" or "Q4_K_M"
    bytes: int
    perplexity: Perplexity | None = None  # None if no weight was rounded, or llama.cpp is not installed
    modelfile: Path | None = None
    warnings: list[str] = field(default_factory=list)
