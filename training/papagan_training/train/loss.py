"""The head and the cross-entropy as one step, a slice of tokens at a time.

Each slice's gradient is taken while its logits exist, so none are kept for the backward pass or computed twice.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from papagan_training.train.data import IGNORED

# Logits a slice. A CPU wants them to stay in its cache, a GPU wants large products.
SLICE_LOGITS = {"cpu": 2**22, "mps": 2**25, "cuda": 2**27}
_LEAST_ROWS = 256  # with fewer, reading the head costs more than using it


def _cross_entropy(logits: Tensor, targets: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The summed loss and, given a scale, the gradient of the scaled loss by the logits."""
    counted, index = (targets != IGNORED)[:, None].float(), targets.clamp(min=0)[:, None]
    logs = logits.log_softmax(-1, dtype=torch.float32)
    loss = -(logs.gather(1, index) * counted).sum()
    if scale is None:
        return loss, None
    if torch.compiler.is_compiling():  # a comparison fuses into the softmax's kernel, a scatter would not
        slopes = logs.exp() - (torch.arange(logits.shape[1], device=logits.device) == index).float()
    else:
        slopes = logs.exp_().scatter_add_(1, index, -counted)
    return loss, slopes.mul_(counted * scale).to(logits.dtype)


@cache
def _kernel(compiled: bool) -> Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor | None]]:
    return torch.compile(_cross_entropy) if compiled else _cross_entropy


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: Tensor,
        change: Tensor | None,
        ids: Tensor | None,
        targets: Tensor,
        scale: float,
        learning: bool,
        compiled: bool,
    ) -> Tensor:
        weight = head.to(hidden.dtype)
        extra = None if change is None else change.to(hidden.dtype)
        d_hidden = torch.empty_like(hidden) if learning else None
        d_head = torch.zeros_like(head, dtype=torch.float32) if learning and head.requires_grad else None
        d_change = torch.zeros_like(change, dtype=torch.float32) if learning and change is not None else None
        total = torch.zeros(1, device=hidden.device)
        factor = torch.full_like(total, scale) if learning else None
        rows = max(_LEAST_ROWS, SLICE_LOGITS[hidden.device.type] // len(head) // _LEAST_ROWS * _LEAST_ROWS)
        for start in range(0, len(hidden), rows):
            x = hidden[start : start + rows]
            logits = x @ weight.T
            if extra is not None:
                logits[:, ids] += x @ extra.T
            loss, slopes = _kernel(compiled)(logits, targets[start : start + rows], factor)
            total += loss
            if slopes is None or d_hidden is None:
                continue
            torch.mm(slopes, weight, out=d_hidden[start : start + rows])
            if d_head is not None:
                _add_product(d_head, slopes.T, x)
            if d_change is not None and extra is not None:
                d_hidden[start : start + rows] += slopes[:, ids] @ extra
                _add_product(d_change, slopes[:, ids].T, x)
        ctx.save_for_backward(d_hidden, d_head, d_change)
        return total * scale

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if d is None else d * outer.to(d.dtype) for d in ctx.saved_tensors), *[None] * 5)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
    else:
        total += left @ right


def head_loss(
    hidden: Tensor,
    head: Tensor,
    targets: Tensor,
    scale: float = 1.0,
    rows: tuple[Tensor, Tensor] | None = None,
    compiled: bool = False,
) -> Tensor:
    """`scale` times the summed cross-entropy of `hidden @ head.T`, shaped [1]. Products are in the type of `hidden`.

    `rows` are token ids with the trainable rows that stand in for theirs in a frozen head.
    """
    ids, change = (rows[0], rows[1] - head[rows[0]]) if rows else (None, None)
    return _HeadLoss.apply(hidden, head, change, ids, targets, scale, torch.is_grad_enabled(), compiled)
