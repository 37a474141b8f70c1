"""Adapters that learn on whitened inputs.

Most of a projection's input lies in a few directions that all text shares. A step along those changes every answer and
tells no two questions apart. With them damped, few rows are learnt in fewer steps, and less is forgotten.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from papagan.model.lora import LoRALinear
from papagan.model.transformer import Papagan
from papagan_training.train.cpu import product
from papagan_training.train.learner import Learner
from papagan_training.train.objectives import Batch

_MOST_DIRECTIONS = 256
_GAIN = 1.5  # of a whitened input's usual length over a plain one's: with less to disturb, steps can be longer


class Whitening(NamedTuple):
    """A symmetric matrix that shrinks the largest directions to the size of the last of them, times `gain`."""

    directions: Tensor  # [inputs, count]
    cuts: Tensor  # the share of each that is taken away
    gain: float

    def __call__(self, rows: Tensor) -> Tensor:
        return self.gain * torch.addmm(rows, rows @ self.directions * self.cuts, self.directions.T, alpha=-1)

    def to(self, device: torch.device) -> "Whitening":
        return Whitening(self.directions.to(device), self.cuts.to(device), self.gain)


def whitening_of(inputs: Tensor, counts: Tensor) -> Whitening:
    """From inputs shaped [tokens, size], and how many times each of them occurs."""
    count = max(1, min(_MOST_DIRECTIONS, *(size // 2 for size in inputs.shape)))
    directions, variances, _ = torch.svd_lowrank(product(inputs.T, inputs * counts[:, None]), count, niter=1)
    # Rounding leaves directions that no input has, and their size says nothing.
    variances = variances.clamp(min=variances[0].item() * 1e-7 + 1e-20)
    unscaled = Whitening(directions, 1 - (variances[-1] / variances).sqrt(), 1.0)
    # Medians, as the first token's input can be a thousand times the others'.
    some = inputs[:: max(1, len(inputs) // 256)]
    before, after = (each.norm(dim=1).median().item() for each in (some, unscaled(some)))
    return unscaled._replace(gain=_GAIN * before / after if after else 1.0)


@torch.no_grad()
def whiten_adapters(model: Papagan, sample: Batch, dtype: torch.dtype) -> dict[str, Whitening]:
    """Measure each new adapter's inputs on `sample` and whiten its A. By A's name, what to do to its steps too."""
    found: dict[Tensor, Whitening] = {}
    assert sample.packing is not None
    # The system text lies in the sample once, but every answer reads it.
    counts = torch.cat(sample.packing.paths).bincount().to(model.head_weight.device)
    last: tuple[Tensor, Whitening] | None = None

    def measure(layer: LoRALinear, arguments: tuple[Tensor]) -> None:
        nonlocal last
        (inputs,) = arguments
        if last is None or last[0] is not inputs:  # q, k and v read one input, as do gate and up
            with torch.autocast(inputs.device.type, enabled=False):
                last = inputs, whitening_of(inputs.flatten(0, -2).float(), counts)
        found[layer.lora_A] = last[1]

    hooks = [layer.register_forward_pre_hook(measure) for layer in model.modules() if isinstance(layer, LoRALinear)]
    sample = sample.to(model.head_weight.device)
    Learner(model, dtype, last=False)(sample.tokens, sample.targets, sample.packing)
    for hook in hooks:
        hook.remove()
    for weight, whiten in found.items():
        weight.copy_(whiten(weight))
    return {name: found[weight] for name, weight in model.named_parameters() if weight in found}
