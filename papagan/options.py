"""How a model is run. `papagan.load` takes these as keywords, `papagan serve` as options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from papagan.errors import PapaganError

DEFAULT_MODEL = "mini"
BACKENDS = ("auto", "native", "torch", "llamacpp")
DTYPES = ("auto", "float32", "bfloat16", "float16")
QUANTIZATIONS = ("int8", "int4")


@dataclass(frozen=True)
class Options:
    backend: str = "auto"  # one of BACKENDS
    device: str = "auto"  # or cpu, mps, cuda, cuda:N
    dtype: str = "auto"  # one of DTYPES; a GGUF keeps its own
    gpu_memory: float = 0.9  # the share of the GPU's memory that weights and cache may take
    max_context: int | None = None  # None: the model's own, up to 8,192
    max_sequences: int = 64  # requests that run at once
    max_queue: int | None = None  # requests that may wait beyond those; None: any number
    cache_tokens: int | None = None  # None: what the sequences need and the memory allows
    threads: int | None = None  # None: the physical cores that we may use
    drafts: bool = True  # guess ahead where text repeats itself; the output's distribution stays the same
    chat_template: str | None = None  # a Jinja file, or "papagan"
    quantize: str | None = None  # one of QUANTIZATIONS: a folder's weights are turned to this as they load
    kernels: bool = True  # false: plain torch operations on a GPU
    adapters: Mapping[str, str | Path] = field(default_factory=dict)  # LoRA folders, by the name that requests use
    memory_share: float = 1.0  # this model's share of the memory for caches, where several models run

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise PapaganError(f"--backend is one of {', '.join(BACKENDS)}, not '{self.backend}'.")
        if self.dtype not in DTYPES:
            raise PapaganError(f"--dtype is one of {', '.join(DTYPES)}, not '{self.dtype}'.")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise PapaganError(
                f"--quantize takes int8 or int4, not '{self.quantize}'. For other types, run `papagan convert`."
            )
        if not 0 < self.memory_share <= 1:
            raise PapaganError(f"memory_share is a share between 0 and 1, not {self.memory_share}.")
        if not isinstance(self.adapters, Mapping):
            raise PapaganError("adapters maps each adapter's name to its folder.")
        if not 0 < self.gpu_memory <= 1:
            raise PapaganError(f"--gpu-memory is a share between 0 and 1, not {self.gpu_memory}.")
        for name, least in (
            ("max_context", 2),
            ("max_sequences", 1),
            ("max_queue", 0),
            ("cache_tokens", 2),
            ("threads", 1),
        ):
            value = getattr(self, name)
            if value is not None and value < least:
                raise PapaganError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")


def parse_device(name: str) -> tuple[str, int | None]:
    kind, colon, index = name.lower().partition(":")
    if kind not in ("auto", "cpu", "mps", "cuda") or (colon and not (kind == "cuda" and index.isdecimal())):
        raise PapaganError(f"--device is auto, cpu, mps, cuda or cuda:N, not '{name}'.")
    return kind, int(index) if colon else None
