"""The part of the keys' bias that changes nothing, yet ruins keys that are rounded to 16 bits."""

import numpy as np
from numpy.typing import NDArray

from papagan.model.config import PapaganConfig


def key_bias_mask(config: PapaganConfig) -> NDArray[np.float32]:
    """Multiply `attn.k.bias` by this before keys are rounded. Exact results stay the same.

    Where RoPE does not turn it, the bias adds one number to all of a query's scores, which softmax ignores. Nothing
    holds it back in training, and in Pythia it grows until scores reach 180,000 and differ by a few.
    """
    mask = np.ones((config.n_kv_heads, config.head_dim), np.float32)
    if not config.qk_norm:  # which scales each key, and its bias, by another factor
        mask[:, config.rotary_dim :] = 0
    return mask.ravel()
