"""The served model with a loss on its end."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from papagan.model.transformer import Papagan, causal_attention
from papagan_training.train.data import IGNORED
from papagan_training.train.loss import head_loss
from papagan_training.train.tuning import head_rows

# Not cuDNN's attention, which torch prefers on some GPUs: it builds a kernel for each new length.
_FOR_ANY_LENGTH = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Learner(nn.Module):
    """Tokens and targets to `scale` times the summed loss. A pipeline stage before the last gives its hidden states."""

    def __init__(self, model: Papagan, dtype: torch.dtype, *, compiled: bool = False, last: bool = True) -> None:
        super().__init__()
        self.model, self.dtype, self.compiled, self.last = model, dtype, compiled, last
        self.scale = 1.0

    def forward(self, x: Tensor, targets: Tensor, lengths: Sequence[int] | None = None) -> Tensor:
        positions = torch.cat([torch.arange(length, device=x.device) for length in lengths or [x.shape[1]]])
        attend = _attention if lengths is None else partial(_attention_apart, lengths)
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            hidden = self.model(x, positions, attend)
        if not self.last:
            return hidden
        hidden, targets = hidden.flatten(0, 1), targets.flatten()
        if lengths is not None:  # questions need no logits
            hidden, targets = hidden[targets != IGNORED], targets[targets != IGNORED]
        head, rows = self.model.head_weight, head_rows(self.model)
        return head_loss(hidden.to(self.dtype), head, targets, self.scale, rows, self.compiled)


def _attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if q.is_cuda and (group := q.shape[-2] // k.shape[-2]) > 1:
        # Of CUDA's fused kernels, the one that float32 and a T4 depend on cannot share keys between heads.
        k, v = k.repeat_interleave(group, dim=-2), v.repeat_interleave(group, dim=-2)
    return causal_attention(layer, q, k, v)


def _attention_apart(lengths: Sequence[int], layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Conversations lie end to end without padding, and each attends to itself alone."""
    parts = zip(*(x.split(list(lengths), dim=1) for x in (q, k, v)), strict=True)
    with sdpa_kernel(_FOR_ANY_LENGTH):
        return torch.cat([_attention(layer, *part) for part in parts], dim=1)


def prepare_block(block: nn.Module, *, recompute: bool, compiled: bool) -> None:
    """Only `forward` is wrapped: parameters keep their names, and FSDP's hooks stay outside the compiled code."""
    plain = block.forward

    def recomputed(*inputs: object) -> Tensor:
        return checkpoint(plain, *inputs, use_reentrant=False)

    forward = recomputed if recompute else plain
    block.forward = torch.compile(forward) if compiled else forward
