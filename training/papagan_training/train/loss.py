"""The head and the cross-entropy as one step, a slice of tokens at a time.

Each slice's gradient is taken while its logits exist, so none are kept for the backward pass or computed twice.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from papagan_training.train.cpu import product

IGNORED = -100  # a target that carries no loss
# Logits a slice. A CPU wants them to stay in its cache, a GPU wants large products.
SLICE_LOGITS = {"cpu": 2**22, "mps": 2**25, "cuda": 2**27}
_LEAST_ROWS = 256  # with fewer, reading the head costs more than using it


def _cross_entropy(logits: Tensor, targets: Tensor, factors: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Each target's loss and, given a factor for each, the gradient of their weighted sum by the logits."""
    index = targets[:, None]
    logs = logits.float().log_softmax(-1)  # three times as fast on a CPU as with `dtype=`
    losses = -logs.gather(1, index).flatten()
    if factors is None:
        return losses, None
    if torch.compiler.is_compiling():  # a comparison fuses into the softmax's kernel, a scatter would not
        d_logits = logs.exp() - (torch.arange(logits.shape[1], device=logits.device) == index).float()
    else:
        d_logits = logs.exp_().scatter_add_(1, index, torch.full_like(losses[:, None], -1))
    return losses, d_logits.mul_(factors[:, None]).to(logits.dtype)


@cache
def _kernel(compiled: bool) -> Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor | None]]:
    return torch.compile(_cross_entropy) if compiled else _cross_entropy


class _HeadLoss(torch.autograd.Function):
    """The targets' losses times their factors: summed, or each apart, for which the head must be frozen."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: Tensor,
        change: Tensor | None,
        ids: Tensor | None,
        targets: Tensor,
        factors: Tensor,
        summed: bool,
        learning: bool,
        compiled: bool,
    ) -> Tensor:
        weight = head.to(hidden.dtype)
        extra = None if change is None else change.to(hidden.dtype)
        d_hidden = torch.empty_like(hidden) if learning else None
        d_head = torch.zeros_like(head, dtype=torch.float32) if learning and head.requires_grad else None
        d_change = torch.zeros_like(change, dtype=torch.float32) if learning and change is not None else None
        assert summed or (d_head is None and d_change is None)
        losses = torch.empty_like(factors)
        rows = max(_LEAST_ROWS, SLICE_LOGITS[hidden.device.type] // len(head) // _LEAST_ROWS * _LEAST_ROWS)
        for start in range(0, len(hidden), rows):
            some = slice(start, start + rows)
            logits = product(hidden[some], weight.T)
            if extra is not None:
                logits[:, ids] += hidden[some] @ extra.T
            losses[some], d_logits = _kernel(compiled)(logits, targets[some], factors[some] if learning else None)
            if d_logits is None or d_hidden is None:
                continue
            d_hidden[some] = product(d_logits, weight)
            if d_head is not None:
                d_head += product(d_logits.T, hidden[some])
            if d_change is not None and extra is not None:
                d_hidden[some] += d_logits[:, ids] @ extra
                d_change += d_logits[:, ids].T @ hidden[some]
        ctx.save_for_backward(d_hidden, d_head, d_change)
        return (losses * factors).sum(0, keepdim=True) if summed else losses * factors

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if d is None else (d * outer[:, None]).to(d.dtype) for d in ctx.saved_tensors), *[None] * 6)


def head_loss(
    hidden: Tensor,
    head: Tensor,
    targets: Tensor,
    scale: float = 1.0,
    rows: tuple[Tensor, Tensor] | None = None,
    compiled: bool = False,
    weights: Tensor | None = None,
) -> Tensor:
    """`scale` times the summed cross-entropy of `hidden @ head.T`, shaped [1]. Products are in the type of `hidden`.

    `rows` are token ids with the trainable rows that stand in for theirs in a frozen head.
    """
    factors = (targets != IGNORED).float() * scale * (1 if weights is None else weights)
    inputs = (hidden, head, *_changed_rows(head, rows), targets.clamp(min=0), factors)
    return _HeadLoss.apply(*inputs, True, torch.is_grad_enabled(), compiled)


def target_losses(hidden: Tensor, head: Tensor, targets: Tensor, rows: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """The cross-entropy of each target. Only `hidden` can take a gradient."""
    inputs = (hidden, head, *_changed_rows(head, rows), targets, torch.ones_like(targets, dtype=torch.float32))
    return _HeadLoss.apply(*inputs, False, torch.is_grad_enabled(), False)


def divergences(
    hidden: Tensor, head: Tensor, ids: Tensor, shares: Tensor, rows: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """For a few places, the KL divergence from distributions that give `ids` these `shares`. The rest count as one."""
    logits = hidden @ head.to(hidden.dtype).T
    change, changed = _changed_rows(head, rows)
    if change is not None and changed is not None:
        logits = logits.index_add(1, changed, hidden @ change.to(hidden.dtype).T)
    logs = logits.float().log_softmax(-1).gather(1, ids)
    logs = torch.cat([logs, _rest(logs.exp()).log()], dim=1)
    shares = torch.cat([shares, _rest(shares)], dim=1)
    return (shares.xlogy(shares) - shares * logs).sum(1)


def _rest(shares: Tensor) -> Tensor:
    return (1 - shares.sum(1, keepdim=True)).clamp(min=1e-6)


def _changed_rows(head: Tensor, rows: tuple[Tensor, Tensor] | None) -> tuple[Tensor | None, Tensor | None]:
    return (rows[1] - head[rows[0]], rows[0]) if rows else (None, None)
