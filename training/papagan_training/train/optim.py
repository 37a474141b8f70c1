"""The learning rate's schedule, and AdamW with or without Muon."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from papagan_training.train import settings
from papagan_training.train.whitening import Whitening
from papagan_training.train.world import local, local_part, mesh_of, whole

# Keller Jordan's quintic, which lifts every singular value to near 1 in five rounds.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5


def warmup_steps(schedule: settings.Schedule, steps: int) -> int:
    return round(schedule.warmup) if schedule.warmup >= 1 else math.ceil(schedule.warmup * steps)


def decay_start(schedule: settings.Schedule, steps: int) -> int:
    """The last step at the peak rate."""
    return 1 + max(warmup_steps(schedule, steps), round(steps * (1 - schedule.decay)) if schedule.name == "wsd" else 0)


def rate_share(schedule: settings.Schedule, step: int, steps: int) -> float:
    """The share of the peak rate at `step`, which counts from 1. No step is spent at a rate of zero."""
    warmup, start = warmup_steps(schedule, steps), decay_start(schedule, steps)
    if step <= warmup:
        return step / warmup
    if step <= start:
        return 1.0
    done = (step - start) / (steps + 1 - start)
    left = 1 - done if schedule.name == "wsd" else (1 + math.cos(math.pi * done)) / 2
    return schedule.floor + (1 - schedule.floor) * left


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz iteration."""
    a, b, c = _QUINTIC
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    """Muon with updates of AdamW's size, so that one learning rate serves both.

    torch's own always iterates in bfloat16, which most processors emulate very slowly, and it works on shards. This one
    iterates in `dtype` on the gathered matrix, so every layout takes the same step.

    A weight with a whitening takes the step that it would take if its inputs went through that first.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype,
        whitenings: Mapping[Tensor, Whitening] | None = None,
    ) -> None:
        super().__init__(params, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})
        self._dtype = dtype
        self._whitenings = {weight: each.to(weight.device) for weight, each in (whitenings or {}).items()}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                gradient, momentum = local(weight.grad), local(state["momentum"])
                momentum.lerp_(gradient, 1 - group["momentum"])
                gradient.lerp_(momentum, group["momentum"])  # Nesterov's look ahead
                update = local_part(self._direction(whole(weight.grad), self._whitenings.get(weight)), weight)
                local(weight).mul_(1 - group["lr"] * group["weight_decay"])
                local(weight).add_(update, alpha=-group["lr"] * 0.2 * math.sqrt(max(weight.shape)))

    def _direction(self, gradient: Tensor, whiten: Whitening | None) -> Tensor:
        if whiten is None:
            return orthogonalise(gradient.to(self._dtype))
        return whiten(orthogonalise(whiten(gradient)))


def build_optimizers(
    weights: Mapping[str, nn.Parameter],
    options: settings.Optimizer,
    dtype: torch.dtype,
    whitenings: Mapping[str, Whitening],
) -> list[torch.optim.Optimizer]:
    matrices: list[Tensor] = []
    # A fused step takes tensors of one device mesh at a time.
    groups: dict[tuple[bool, object], dict[str, Any]] = {}
    for name, weight in weights.items():
        if options.name == "muon" and weight.ndim == 2 and name.startswith("blocks."):
            matrices.append(weight)
        else:
            decays = weight.ndim == 2 and not name.endswith(".lora_rows")  # those begin as the base's, not at zero
            fresh = {"params": [], "weight_decay": options.weight_decay if decays else 0.0}
            groups.setdefault((decays, mesh_of(weight)), fresh)["params"].append(weight)
    optimizers: list[torch.optim.Optimizer] = []
    if groups:
        optimizers.append(torch.optim.AdamW(groups.values(), betas=options.betas, fused=True))
    if matrices:
        exact = dtype if dtype == torch.bfloat16 else torch.float32
        by_weight: dict[Tensor, Whitening] = {weights[name]: whiten for name, whiten in whitenings.items()}
        optimizers.append(Muon(matrices, options.momentum, options.weight_decay, exact, by_weight))
    return optimizers
