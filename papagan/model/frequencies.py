"""How fast RoPE turns each pair of a head's values. In NumPy, for every back end."""

import math

import numpy as np

from papagan.model.config import LinearScaling, Llama3Scaling, PapaganConfig, YarnScaling


def frequencies(config: PapaganConfig) -> np.ndarray:
    """Radians for each position, shaped [rotary_dim / 2], in float32."""
    plain = config.rope_base ** -(np.arange(0, config.rotary_dim, 2) / config.rotary_dim)
    scaling = config.rope_scaling
    if scaling is None:
        return plain.astype(np.float32)
    # `kept` is 1 for a pair that keeps its frequency, and 0 for one that is slowed by the whole factor.
    match scaling:
        case LinearScaling():
            kept = np.zeros_like(plain)
        case Llama3Scaling():
            turns = scaling.original_max_position_embeddings * plain / (2 * math.pi)
            kept = np.interp(turns, [scaling.low_freq_factor, scaling.high_freq_factor], [0, 1])
        case YarnScaling():
            kept = np.interp(np.arange(len(plain)), _yarn_ramp(config, scaling), [1, 0])
    return (plain * (kept + (1 - kept) / scaling.factor)).astype(np.float32)


def attention_factor(config: PapaganConfig) -> float:
    """What the cosines and sines are multiplied by."""
    return config.rope_scaling.attention_factor if isinstance(config.rope_scaling, YarnScaling) else 1.0


def _yarn_ramp(config: PapaganConfig, scaling: YarnScaling) -> tuple[float, float]:
    """The pairs that make `beta_fast` and `beta_slow` whole turns in the original context."""

    def pair(turns: float) -> float:
        wavelength = scaling.original_max_position_embeddings / turns
        return config.rotary_dim / 2 * math.log(wavelength / (2 * math.pi), config.rope_base)

    first, last = pair(scaling.beta_fast), pair(scaling.beta_slow)
    if scaling.truncate:
        first, last = math.floor(first), math.ceil(last)
    first = max(first, 0)
    return first, max(min(last, config.rotary_dim - 1), first + 0.001)
