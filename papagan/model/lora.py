"""Low-rank adapters on the torch model: adding them, and merging them in float32."""

from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.errors import PapaganError
from papagan.formats.adapter import Adapter, LowRank, peft_modules, read_adapter
from papagan.formats.folder.tensor_files import to_array, to_tensor
from papagan.model.transformer import Papagan

TARGETS = ("q", "k", "v", "o", "gate", "up", "down")


class LoRALinear(nn.Linear):
    """A frozen linear layer plus `scale * B @ A`. Its own weight keeps its name in the state dict."""

    def __init__(self, base: nn.Linear, r: int, alpha: float, dropout: float) -> None:
        super().__init__(base.in_features, base.out_features, bias=False, device="meta")
        self.weight, self.bias = base.weight, base.bias
        self.scale, self.dropout = alpha / r, dropout
        bound, device = base.in_features**-0.5, base.weight.device
        self.lora_A = nn.Parameter(torch.empty(r, base.in_features, device=device).uniform_(-bound, bound))
        self.lora_B = nn.Parameter(torch.zeros(base.out_features, r, device=device))

    def forward(self, input: Tensor) -> Tensor:
        out = super().forward(input)
        low = F.linear(F.dropout(input, self.dropout, self.training), self.lora_A.to(input.dtype))
        return out + F.linear(low * self.scale, self.lora_B.to(low.dtype))


def apply_lora(
    model: Papagan, r: int = 16, alpha: float | None = None, dropout: float = 0.0, targets: Iterable[str] = TARGETS[:4]
) -> Papagan:
    """Freeze `model` and give it float32 adapters, in place. `alpha` is 2r unless given."""
    targets = set(targets)
    if r < 1 or not targets or not targets <= set(TARGETS):
        raise PapaganError(f"LoRA needs a rank of at least 1 and targets among {', '.join(TARGETS)}.")
    if any(isinstance(module, LoRALinear) for module in model.modules()):
        raise PapaganError("This model already has adapters. Merge them first.")
    model.requires_grad_(False)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear) and name.rpartition(".")[2] in targets:
            adapted = LoRALinear(module, r, 2 * r if alpha is None else alpha, dropout)
            model.set_submodule(name, adapted.train(module.training))
    # Where files fuse q, k and v, peft sees one layer with one A. Sharing ours keeps the adapter plain rank r.
    for names in peft_modules(model.config).values():
        fused = [layer for layer in map(model.get_submodule, names) if isinstance(layer, LoRALinear)]
        for layer in fused[1:]:
            layer.lora_A = fused[0].lora_A
    return model


@torch.no_grad()
def merge_lora(model: Papagan) -> Papagan:
    """Fold the adapters from `apply_lora` into the weights, in place, and leave a plain model."""
    adapter = Adapter()
    for name, module in list(model.named_modules()):
        if isinstance(module, LoRALinear):
            adapter.low_rank[name] = LowRank(
                to_array(module.lora_A.float()), to_array(module.lora_B.float()), module.scale
            )
            plain = nn.Linear(module.in_features, module.out_features, bias=False, device="meta")
            plain.weight, plain.bias = module.weight, module.bias
            model.set_submodule(name, plain)
    return merge_adapter(model, adapter)


@torch.no_grad()
def merge_adapter(model: Papagan, adapter: Adapter | Path, dtype: torch.dtype | None = None) -> Papagan:
    """Merge a peft folder into `model`, in place. Sums are in float32, cast once to `dtype` or each weight's own type.

    An adapter can untie the head or add tokens, so read `model.config` afterwards.
    """
    if isinstance(adapter, Path):
        adapter = read_adapter(adapter, model.config)
    shared = model.embed.weight
    model.config = adapter.merged_config(model.config, to_array(shared))
    if model.head is None and not model.config.tied:
        model.head = nn.Linear(model.config.width, model.config.vocab_size, bias=False, device="meta")
        model.head.weight = nn.Parameter(shared.clone(), shared.requires_grad)
    for name, weight in model.named_parameters():
        weight.data = to_tensor(adapter.apply(name, to_array(weight))).to(weight.device, dtype or weight.dtype)
    return model
