"""The served model with a loss on its end."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from papagan.model.transformer import Papagan
from papagan_training.train.attention import attention_for
from papagan_training.train.loss import divergences, head_loss, target_losses
from papagan_training.train.objectives import Guides
from papagan_training.train.packing import Packing
from papagan_training.train.tuning import head_rows


class Learner(nn.Module):
    """A `Batch` to `scale` times its summed cross-entropy or, without a scale, to that of each target.

    A pipeline stage before the last gives its hidden states. Under FSDP the head exists only within this module's call.
    """

    def __init__(self, model: Papagan, dtype: torch.dtype, *, compiled: bool = False, last: bool = True) -> None:
        super().__init__()
        self.model, self.dtype, self.compiled, self.last = model, dtype, compiled, last

    def forward(
        self,
        x: Tensor,
        targets: Tensor,
        packing: Packing | None = None,
        places: Tensor | None = None,
        weights: Tensor | None = None,
        guides: Guides | None = None,
        scale: float | None = None,
    ) -> Tensor:
        positions = torch.arange(x.shape[1]) if packing is None else packing.positions
        attend = attention_for(x.shape[1], packing, x.device, self.compiled)
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            hidden = self.model(x, positions.to(x.device), attend)
        if not self.last:
            return hidden
        hidden, head, rows = hidden.flatten(0, 1), self.model.head_weight, head_rows(self.model)
        learnt = hidden if places is None else hidden.index_select(0, places)  # questions need no logits
        inputs = (learnt.to(self.dtype), head, targets.flatten())
        if scale is None:
            return target_losses(*inputs, rows)
        loss = head_loss(*inputs, scale, rows, self.compiled, weights)
        if guides is None:
            return loss
        guided = hidden.index_select(0, guides.places).to(self.dtype)
        return loss + scale * (divergences(guided, head, guides.ids, guides.shares, rows) @ guides.weights)


def prepare_block(block: nn.Module, *, recompute: bool, compiled: bool) -> None:
    """Only `forward` is wrapped: parameters keep their names, and FSDP's hooks stay outside the compiled code."""
    plain = block.forward

    def recomputed(*inputs: object) -> Tensor:
        return checkpoint(plain, *inputs, use_reentrant=False)

    forward = recomputed if recompute else plain
    block.forward = torch.compile(forward) if compiled else forward
