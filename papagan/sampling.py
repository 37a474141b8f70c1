"""The settings that choose the next token."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, SupportsFloat

from papagan.errors import RequestError

GREEDY_BELOW = 1e-3  # of temperature

_RANGES = {
    "temperature": (0, 100),
    "top_k": (0, 2**31),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.01, 100),
    "dry_multiplier": (0, 100),
    "dry_base": (1, 8),
    "dry_allowed_length": (1, 64),
}


@dataclass(frozen=True)
class Sampling:
    """How the next token is chosen. The defaults leave the model's distribution as it is."""

    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 or -1 is off
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    dry_multiplier: float = 0.0  # 0 is off
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_sequence_breakers: Sequence[str] = ("\n", ":", '"', "*")
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.top_k == -1:
            object.__setattr__(self, "top_k", 0)
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if not isinstance(value, SupportsFloat):
                raise RequestError(f"{name} must be a number, not {value!r}.", name)
            if not low <= getattr(self, name) <= high:
                raise RequestError(f"{name} must be between {low} and {high}, not {value}.", name)
        for name in ("top_k", "dry_allowed_length", "seed"):
            if not isinstance(getattr(self, name), int | None):
                raise RequestError(f"{name} must be a whole number.", name)
        if not all(math.isfinite(bias) and abs(bias) <= 100 for bias in self.logit_bias.values()):
            raise RequestError("logit_bias values must be between -100 and 100.", "logit_bias")
        if len(self.dry_sequence_breakers) > 32 or not all(isinstance(b, str) for b in self.dry_sequence_breakers):
            raise RequestError("dry_sequence_breakers holds at most 32 strings.", "dry_sequence_breakers")
        object.__setattr__(self, "dry_sequence_breakers", tuple(self.dry_sequence_breakers))

    def but(self, **changes: Any) -> "Sampling":
        """A copy with these settings; None means "leave it"."""
        return replace(self, **{name: value for name, value in changes.items() if value is not None})
