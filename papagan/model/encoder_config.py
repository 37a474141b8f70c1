"""The shape of a BERT or XLM-R encoder."""

from dataclasses import dataclass
from typing import Literal

from papagan.errors import PapaganError


@dataclass(frozen=True)
class EncoderConfig:
    vocab_size: int
    layers: int
    width: int
    heads: int
    mlp_width: int
    positions: int  # rows of the position table
    token_types: int = 2
    first_position: int = 0  # XLM-R counts from its padding id + 1
    norm_eps: float = 1e-12
    mlp: Literal["gelu", "gelu_tanh", "relu"] = "gelu"

    def __post_init__(self) -> None:
        for name in ("vocab_size", "layers", "width", "heads", "mlp_width", "positions", "token_types"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise PapaganError(f"The model's {name} must be a positive whole number, not {value!r}.")
        if self.width % self.heads:
            raise PapaganError(f"The model's width ({self.width}) must be a multiple of its heads ({self.heads}).")

    @property
    def head_dim(self) -> int:
        return self.width // self.heads


def encoder_shapes(config: EncoderConfig) -> dict[str, tuple[int, ...]]:
    """Every parameter's name and shape, in the model's own order. Matrices are [out, in]."""
    width = config.width
    tables = {"embed": config.vocab_size, "position": config.positions, "token_type": config.token_types}
    block: dict[str, tuple[int, ...]] = {f"attn.{name}": (width, width) for name in "qkvo"}
    block |= {"attn_norm": (width,), "mlp.up": (config.mlp_width, width)}
    block |= {"mlp.down": (width, config.mlp_width), "mlp_norm": (width,)}
    layers = {f"blocks.{layer}.{name}": shape for layer in range(config.layers) for name, shape in block.items()}
    shapes: dict[str, tuple[int, ...]] = {f"{name}.weight": (rows, width) for name, rows in tables.items()}
    for module, shape in {"embed_norm": (width,), **layers}.items():
        shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[:1]}
    return shapes
