"""The shape of a model, for every family we run."""

import math
from dataclasses import dataclass
from typing import Literal

from papagan.errors import PapaganError

Family = Literal["llama", "mistral", "qwen2", "qwen3", "gpt_neox"]


@dataclass(frozen=True)
class LinearScaling:
    """Every rotary frequency is slowed alike."""

    factor: float


@dataclass(frozen=True)
class YarnScaling:
    """YaRN: slow frequencies are slowed further, fast ones are kept, and attention is sharpened."""

    factor: float
    original_max_position_embeddings: int
    attention_factor: float
    beta_fast: float = 32
    beta_slow: float = 1
    truncate: bool = True


@dataclass(frozen=True)
class Llama3Scaling:
    """Llama 3's stretching of the slow rotary frequencies."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int


RopeScaling = LinearScaling | YarnScaling | Llama3Scaling


@dataclass(frozen=True)
class PapaganConfig:
    """The defaults are Papağan 1.3B. `family` only picks the names in files; the other fields decide the arithmetic."""

    vocab_size: int = 32_000
    layers: int = 24
    width: int = 2048
    heads: int = 16
    mlp_width: int = 5504
    context: int = 2048
    tied: bool = True
    kv_heads: int | None = None  # None: as many as `heads`
    head_width: int | None = None  # None: width / heads
    family: Family = "llama"
    norm: Literal["rms", "layer"] = "rms"
    norm_eps: float = 1e-5
    qk_norm: bool = False
    mlp: Literal["swiglu", "gelu", "gelu_tanh"] = "swiglu"
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    parallel_residual: bool = False
    rotary_fraction: float = 1.0
    rope_base: float = 10_000.0
    rope_scaling: RopeScaling | None = None

    def __post_init__(self) -> None:
        for name in ("vocab_size", "layers", "width", "heads", "mlp_width", "context", "kv_heads", "head_width"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise PapaganError(f"The model's {name} must be a positive whole number, not {value!r}.")
        if self.head_width is None and self.width % self.heads:
            raise PapaganError(f"The model's width ({self.width}) must be a multiple of its heads ({self.heads}).")
        if self.heads % self.n_kv_heads:
            raise PapaganError(f"The model's heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads}).")
        if self.rotary_dim % 2 or not 0 < self.rotary_dim <= self.head_dim:
            raise PapaganError(
                f"RoPE turns pairs: it cannot turn {self.rotary_dim} of a head's {self.head_dim} values."
            )
        # One spelling for one shape, so that configs compare equal after a round trip through a file.
        if self.kv_heads == self.heads:
            object.__setattr__(self, "kv_heads", None)
        if self.head_dim * self.heads == self.width:
            object.__setattr__(self, "head_width", None)

    @property
    def n_kv_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def head_dim(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def rotary_dim(self) -> int:
        return int(self.head_dim * self.rotary_fraction)

    @property
    def cache_values_per_token(self) -> int:
        return 2 * self.layers * self.n_kv_heads * self.head_dim


def parameter_shapes(config: PapaganConfig) -> dict[str, tuple[int, ...]]:
    """Every parameter's name and shape, in the model's own order. Matrices are [out, in]."""
    shapes: dict[str, tuple[int, ...]] = {}

    def add(module: str, *shape: int, bias: bool = False) -> None:
        shapes[f"{module}.weight"] = shape
        if bias:
            shapes[f"{module}.bias"] = shape[:1]

    width, norm_bias = config.width, config.norm == "layer"
    queries, keys = config.heads * config.head_dim, config.n_kv_heads * config.head_dim
    add("embed", config.vocab_size, width)
    for layer in range(config.layers):
        block = f"blocks.{layer}"
        add(f"{block}.attn_norm", width, bias=norm_bias)
        add(f"{block}.attn.q", queries, width, bias=config.qkv_bias)
        add(f"{block}.attn.k", keys, width, bias=config.qkv_bias)
        add(f"{block}.attn.v", keys, width, bias=config.qkv_bias)
        add(f"{block}.attn.o", width, queries, bias=config.out_bias)
        if config.qk_norm:
            add(f"{block}.attn.q_norm", config.head_dim)
            add(f"{block}.attn.k_norm", config.head_dim)
        add(f"{block}.mlp_norm", width, bias=norm_bias)
        if config.mlp == "swiglu":
            add(f"{block}.mlp.gate", config.mlp_width, width, bias=config.mlp_bias)
        add(f"{block}.mlp.up", config.mlp_width, width, bias=config.mlp_bias)
        add(f"{block}.mlp.down", width, config.mlp_width, bias=config.mlp_bias)
    add("norm", width, bias=norm_bias)
    if not config.tied:
        add("head", config.vocab_size, width)
    return shapes


def parameter_count(config: PapaganConfig) -> int:
    return sum(map(math.prod, parameter_shapes(config).values()))


def neox_config(
    *, vocab_size: int, layers: int, width: int, heads: int, rotary_fraction: float, context: int = 2048
) -> PapaganConfig:
    """GPT-NeoX as Polyglot-Ko and Pythia use it."""
    return PapaganConfig(
        vocab_size=vocab_size,
        layers=layers,
        width=width,
        heads=heads,
        mlp_width=4 * width,
        context=context,
        tied=False,
        family="gpt_neox",
        norm="layer",
        mlp="gelu",
        qkv_bias=True,
        out_bias=True,
        mlp_bias=True,
        parallel_residual=True,
        rotary_fraction=rotary_fraction,
    )


PRESETS = {
    "papagan-1.3b": PapaganConfig(),
    "polyglot-ko-1.3b": neox_config(vocab_size=30_080, layers=24, width=2048, heads=16, rotary_fraction=0.5),
    "polyglot-ko-3.8b": neox_config(vocab_size=30_080, layers=32, width=3072, heads=24, rotary_fraction=0.5),
    "polyglot-ko-5.8b": neox_config(vocab_size=30_080, layers=28, width=4096, heads=16, rotary_fraction=0.25),
}
