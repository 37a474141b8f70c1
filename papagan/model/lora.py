"""Low-rank adapters: adding them to a model, merging them in float32, and peft's adapter folders."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.errors import PapaganError
from papagan.files import read_json, write_json
from papagan.formats.folder.names import join_stored, split_stored, stored_layout
from papagan.formats.folder.tensor_files import open_tensors, save_tensors
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Papagan

TARGETS = ("q", "k", "v", "o", "gate", "up", "down")
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_ROWS = "token_adapter.trainable_tokens_delta"  # despite the name, peft stores the new rows themselves
_KEY = re.compile(
    rf"(?P<module>.+?)\.(?P<part>lora_[AB]\.weight|lora_embedding_[AB]|{_ROWS}|(base_layer\.)?(weight|bias))"
)
# Variants of LoRA that change the arithmetic without a tensor of their own to show it.
_VARIANTS = ("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "layer_replication", "arrow_config")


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
    for names in _modules(model.config).values():
        fused = [layer for name in names if isinstance(layer := model.get_submodule(name), LoRALinear)]
        for layer in fused[1:]:
            layer.lora_A = fused[0].lora_A
    return model


class LowRank(NamedTuple):
    a: Tensor
    b: Tensor
    scale: float


class Rows(NamedTuple):
    ids: list[int]
    values: Tensor


@dataclass
class Adapter:
    """What a tuning changed. `low_rank` and `rows` go by module name (`blocks.0.attn.q`), `whole` by parameter name."""

    low_rank: dict[str, LowRank] = field(default_factory=dict)
    rows: dict[str, Rows] = field(default_factory=dict)
    whole: dict[str, Tensor] = field(default_factory=dict)

    def apply(self, name: str, weight: Tensor) -> Tensor:
        """The parameter `name` after the tuning: in float32 if it changed, else `weight` itself."""
        module = name.removesuffix(".weight")
        if name in self.whole:
            weight = self.whole[name].to(weight.device, torch.float32)
        if module in self.low_rank:
            a, b, scale = self.low_rank[module]
            weight = weight.float()
            weight = weight.addmm(b.to(weight), a.to(weight), alpha=scale)
        if module in self.rows:
            weight = weight.to(torch.float32, copy=True)
            weight[self.rows[module].ids] = self.rows[module].values.to(weight)
        return weight

    def unties(self, shared: Tensor) -> bool:
        """Whether it moves a tied head away from the embedding."""
        return not torch.equal(self.apply("head.weight", shared).float(), self.apply("embed.weight", shared).float())


@torch.no_grad()
def merge_lora(model: Papagan) -> Papagan:
    """Fold the adapters from `apply_lora` into the weights, in place, and leave a plain model."""
    adapter = Adapter()
    for name, module in list(model.named_modules()):
        if isinstance(module, LoRALinear):
            adapter.low_rank[name] = LowRank(module.lora_A, module.lora_B, module.scale)
            plain = nn.Linear(module.in_features, module.out_features, bias=False, device="meta")
            plain.weight, plain.bias = module.weight, module.bias
            model.set_submodule(name, plain)
    return merge_adapter(model, adapter)


@torch.no_grad()
def merge_adapter(model: Papagan, adapter: Adapter | Path, dtype: torch.dtype | None = None) -> Papagan:
    """Merge a peft folder into `model`, in place. Sums are in float32, cast once to `dtype` or each weight's own type.

    An adapter that moves a tied head away from the embedding unties them, so read `model.config` afterwards.
    """
    if isinstance(adapter, Path):
        adapter = read_adapter(adapter, model.config)
    if model.head is None and adapter.unties(shared := model.embed.weight):
        model.config = replace(model.config, tied=False)
        model.head = nn.Linear(model.config.width, model.config.vocab_size, bias=False, device="meta")
        model.head.weight = nn.Parameter(shared.clone(), shared.requires_grad)
    for name, weight in model.named_parameters():
        weight.data = adapter.apply(name, weight.data).to(dtype or weight.dtype)
    return model


def _modules(config: PapaganConfig) -> dict[str, list[str]]:
    """Each module of the transformers model with the modules of ours that it holds."""
    layout = stored_layout(config, Papagan.skeleton(config).state_dict())
    modules = {key.rpartition(".")[0]: [name.rpartition(".")[0] for name in names] for key, names in layout.items()}
    if not config.tied:
        # Model files call GPT-NeoX's head embed_out, but the module is lm_head.
        modules = {key: names for key, names in modules.items() if names != ["head"]} | {"lm_head": ["head"]}
    return modules


def write_adapter(folder: Path, config: PapaganConfig, adapter: Adapter, base_model: str) -> None:
    """Write peft's two files into the existing `folder`, for low-rank pairs from `apply_lora` and token rows."""
    tensors: dict[str, Tensor] = {}
    targets: set[str] = set()
    token_ids: dict[str, list[int]] = {}
    for module, names in _modules(config).items():
        if pairs := [adapter.low_rank[name] for name in names if name in adapter.low_rank]:
            nothing = pairs[0]._replace(b=torch.zeros_like(pairs[0].b))
            tensors[f"{module}.lora_A.weight"] = pairs[0].a
            tensors[f"{module}.lora_B.weight"] = join_stored(
                config, [adapter.low_rank.get(n, nothing).b for n in names]
            )
            targets.add(module.rpartition(".")[2])
        if names[0] in adapter.rows:
            token_ids[module.rpartition(".")[2]], tensors[f"{module}.{_ROWS}"] = adapter.rows[names[0]]
    save_tensors(folder / ADAPTER_WEIGHTS, {_PREFIX + key: tensor for key, tensor in tensors.items()})
    a, _, scale = next(iter(adapter.low_rank.values()))
    alpha = round(scale * len(a), 9)
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base_model}
    sizes = {"r": len(a), "lora_alpha": int(alpha) if alpha == int(alpha) else alpha, "target_modules": sorted(targets)}
    write_json(folder / ADAPTER_CONFIG, settings | sizes | {"trainable_token_indices": token_ids or None})


def read_adapter(folder: Path, config: PapaganConfig) -> Adapter:
    """A peft LoRA folder under our names. Every tensor must find its place in the model."""
    settings, parts = _read_files(folder)
    untied = replace(config, tied=False)
    modules = _modules(untied) | {"embed_out": ["head"]}
    shapes = {name: tensor.shape for name, tensor in Papagan.skeleton(untied).state_dict().items()}
    adapter = Adapter()
    for module, tensors in parts.items():
        try:
            _place(adapter, config, settings, module, modules[module], tensors, shapes)
        except (KeyError, ValueError, RuntimeError, StopIteration, TypeError):
            raise PapaganError(
                f"The adapter in {folder} does not fit this model at {module}. "
                f"It was made for {settings.get('base_model_name_or_path') or 'another model'}."
            ) from None
    if config.tied:  # peft carries these changes over to a tied head
        _mirror(adapter.rows, "embed", "head")
        if settings.get("ensure_weight_tying"):
            _mirror(adapter.low_rank, "embed", "head")
            _mirror(adapter.whole, "embed.weight", "head.weight")
    return adapter


def _mirror(changes: dict[str, Any], source: str, target: str) -> None:
    if source in changes:
        changes.setdefault(target, changes[source])


def _read_files(folder: Path) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        if not (folder / name).is_file():
            raise PapaganError(f"{folder} is not a peft adapter in safetensors: it has no {name}.")
    settings = read_json(folder / ADAPTER_CONFIG)
    refused = [name for name in _VARIANTS if settings.get(name)]
    if settings.get("peft_type") != "LORA":
        refused.append(f"peft_type {settings.get('peft_type')}")
    # The other starts (PiSSA, OLoRA, LoftQ) alter the base weights too.
    if (start := settings.get("init_lora_weights", True)) not in (True, False, "gaussian", "eva", "orthogonal"):
        refused.append(f"init_lora_weights {start}")
    with open_tensors(folder / ADAPTER_WEIGHTS) as file:
        stored = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in stored.items():
        if (match := _KEY.fullmatch(key.removeprefix(_PREFIX))) and "lora_" not in match["module"]:
            module = match["module"].removesuffix(".token_adapter")
            parts.setdefault(module, {})[match["part"].removeprefix("base_layer.")] = tensor
        else:
            refused.append(f"the tensor {key}")
    if refused:
        raise PapaganError(f"{folder} is not plain LoRA ({refused[0]}). Merge it with peft's merge_and_unload.")
    if not parts:
        raise PapaganError(f"{folder / ADAPTER_WEIGHTS} holds no tensors.")
    return settings, parts


def _place(
    adapter: Adapter,
    config: PapaganConfig,
    settings: dict[str, Any],
    module: str,
    names: list[str],
    tensors: dict[str, Tensor],
    shapes: Mapping[str, torch.Size],
) -> None:
    def check(name: str, *shape: int) -> None:
        if shapes[name] != shape:
            raise ValueError(name)

    if "lora_embedding_A" in tensors or "lora_embedding_B" in tensors:  # an embedding's update is stored transposed
        tensors["lora_A.weight"], tensors["lora_B.weight"] = (
            tensors["lora_embedding_B"].T,
            tensors["lora_embedding_A"].T,
        )
    if "lora_A.weight" in tensors or "lora_B.weight" in tensors:
        a = tensors["lora_A.weight"]
        patterns = (settings.get("alpha_pattern") or {}).items()
        alpha = next((v for k, v in patterns if re.fullmatch(rf"(.*\.)?({k})", module)), settings.get("lora_alpha", 8))
        scale = alpha / (math.sqrt(len(a)) if settings.get("use_rslora") else len(a))
        for name, b in zip(names, split_stored(config, tensors["lora_B.weight"], len(names)), strict=True):
            check(f"{name}.weight", *(b.to("meta") @ a.to("meta")).shape)
            adapter.low_rank[name] = LowRank(a, b, scale)
    for kind in tensors.keys() & {"weight", "bias"}:
        for name, tensor in zip(names, split_stored(config, tensors[kind], len(names)), strict=True):
            check(f"{name}.{kind}", *tensor.shape)
            adapter.whole[f"{name}.{kind}"] = tensor
    if _ROWS in tensors:
        ids = settings["trainable_token_indices"]
        if isinstance(ids, dict):
            ids = next(value for key, value in ids.items() if module.endswith(key))
        if tensors[_ROWS].shape != (len(ids), config.width) or max(ids) >= config.vocab_size:
            raise ValueError(module)
        adapter.rows[names[0]] = Rows(ids, tensors[_ROWS])
