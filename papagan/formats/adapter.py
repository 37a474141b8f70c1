"""peft's LoRA folders under our names, as float32 NumPy arrays. Nothing here imports torch."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from papagan.errors import PapaganError
from papagan.files import read_json, write_json
from papagan.formats.folder.arrays import ArrayFile, join_stored, read_array, save_arrays, split_stored
from papagan.formats.folder.names import stored_layout
from papagan.model.config import PapaganConfig, parameter_shapes

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MOST_ROWS = 256  # of the embedding or the head that a served adapter may change: each adds one to the rank
_PREFIX = "base_model.model."
_ROWS = "token_adapter.trainable_tokens_delta"  # despite the name, peft stores the new rows themselves
_KEY = re.compile(
    rf"(?P<module>.+?)\.(?P<part>lora_[AB]\.weight|lora_embedding_[AB]|{_ROWS}|(base_layer\.)?(weight|bias))"
)
# Variants of LoRA that change the arithmetic without a tensor of their own to show it.
_VARIANTS = ("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "layer_replication", "arrow_config")
_TABLES = ("embed", "head")


class LowRank(NamedTuple):
    a: np.ndarray  # [r, in]
    b: np.ndarray  # [out, r]
    scale: float


class Rows(NamedTuple):
    ids: list[int]
    values: np.ndarray


@dataclass
class Adapter:
    """What a tuning changed. `low_rank` and `rows` go by module name (`blocks.0.attn.q`), `whole` by parameter name."""

    low_rank: dict[str, LowRank] = field(default_factory=dict)
    rows: dict[str, Rows] = field(default_factory=dict)
    whole: dict[str, np.ndarray] = field(default_factory=dict)
    vocab_size: int | None = None  # given if the embedding was resized, as for added tokens

    def apply(self, name: str, weight: np.ndarray) -> np.ndarray:
        """The parameter `name` after the tuning: in float32 if it changed, else `weight` itself."""
        module = name.removesuffix(".weight")
        weight = self.whole.get(name, weight)
        if module in _TABLES and self.vocab_size not in (None, len(weight)):
            weight = self._resized(weight.astype(np.float32))
        if module in self.low_rank:
            a, b, scale = self.low_rank[module]
            weight = weight.astype(np.float32) + scale * (b @ a)
        if module in self.rows:
            weight = weight.astype(np.float32)
            weight[self.rows[module].ids] = self.rows[module].values
        return weight

    def _resized(self, table: np.ndarray) -> np.ndarray:
        """New rows start at the mean of the old ones, around which transformers draws them."""
        assert self.vocab_size is not None
        added = np.tile(table.mean(0), (max(self.vocab_size - len(table), 0), 1))
        return np.concatenate([table[: self.vocab_size], added])

    def merged_config(self, config: PapaganConfig, embedding: np.ndarray) -> PapaganConfig:
        """An adapter that moves a tied head away from the embedding unties them."""
        tied = config.tied and np.array_equal(
            self.apply("head.weight", embedding), self.apply("embed.weight", embedding)
        )
        return replace(config, tied=tied, vocab_size=self.vocab_size or config.vocab_size)


def read_low_rank(
    folder: Path, config: PapaganConfig, base: Path | Callable[[str], np.ndarray]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """(A [r, in], B [out, r]) for each changed weight, such that `weight + B @ A` is the merged one.

    `base` is the base model's folder, or gives its weights by name: trained rows are stored whole, not as changes.
    `embed.weight` stands for the lookup alone. Changes to the head are under `head.weight`, also if it is tied.
    """
    adapter = read_adapter(folder, config)
    read_base = partial(read_array, base, config) if isinstance(base, Path) else base
    merge_it = f"Merge it instead: papagan convert BASE OUT --adapter {folder}"
    if adapter.vocab_size is not None:
        raise PapaganError(f"The adapter in {folder} changes the vocabulary, so it cannot share a base. {merge_it}")
    pairs = {f"{module}.weight": (a, scale * b) for module, (a, b, scale) in adapter.low_rank.items()}
    for name in [*adapter.whole, *(f"{module}.weight" for module in adapter.rows)]:
        before = read_base("embed.weight" if config.tied and name == "head.weight" else name)
        module = name.removesuffix(".weight")
        if name in adapter.whole:
            after = Adapter(rows=adapter.rows, whole=adapter.whole).apply(name, before)
            ids = np.flatnonzero((after != before).reshape(len(before), -1).any(1))
            values = after[ids]
        else:
            ids, values = np.array(adapter.rows[module].ids), adapter.rows[module].values
        if not len(ids):
            continue
        if module not in _TABLES or len(ids) > MOST_ROWS:
            raise PapaganError(f"The adapter in {folder} replaces {name}, so it cannot share a base. {merge_it}")
        a = values - before[ids].astype(np.float32)
        b = np.zeros((len(before), len(ids)), np.float32)
        b[ids, np.arange(len(ids))] = 1
        if module in adapter.low_rank:
            low_a, low_b, scale = adapter.low_rank[module]
            low_b = scale * low_b
            if module in adapter.rows:
                low_b[adapter.rows[module].ids] = 0
            a, b = np.concatenate([low_a, a]), np.concatenate([low_b, b], axis=1)
        pairs[name] = a, b
    return {name: (np.ascontiguousarray(a), np.ascontiguousarray(b)) for name, (a, b) in pairs.items()}


def peft_modules(config: PapaganConfig) -> dict[str, list[str]]:
    """Each module of the transformers model with the modules of ours that it holds."""
    layout = stored_layout(config, parameter_shapes(config))
    modules = {key.rpartition(".")[0]: [name.rpartition(".")[0] for name in names] for key, names in layout.items()}
    # Model files call GPT-NeoX's head embed_out, but the module is lm_head.
    return {"lm_head" if names == ["head"] else key: names for key, names in modules.items()}


def write_adapter(folder: Path, config: PapaganConfig, adapter: Adapter, base_model: str) -> None:
    """Write peft's two files into the existing `folder`, for low-rank pairs from `apply_lora` and token rows."""
    arrays: dict[str, np.ndarray] = {}
    targets: set[str] = set()
    token_ids: dict[str, list[int]] = {}
    for module, names in peft_modules(config).items():
        pairs = [adapter.low_rank[name] for name in names if name in adapter.low_rank]
        if pairs:
            nothing = pairs[0]._replace(b=np.zeros_like(pairs[0].b))
            arrays[f"{module}.lora_A.weight"] = pairs[0].a
            arrays[f"{module}.lora_B.weight"] = join_stored(config, [adapter.low_rank.get(n, nothing).b for n in names])
            targets.add(module.rpartition(".")[2])
        if names[0] in adapter.rows:
            token_ids[module.rpartition(".")[2]], arrays[f"{module}.{_ROWS}"] = adapter.rows[names[0]]
    save_arrays(folder / ADAPTER_WEIGHTS, {_PREFIX + key: array for key, array in arrays.items()})
    a, _, scale = next(iter(adapter.low_rank.values()))
    alpha = round(scale * len(a), 9)
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base_model}
    sizes = {"r": len(a), "lora_alpha": int(alpha) if alpha == int(alpha) else alpha, "target_modules": sorted(targets)}
    write_json(folder / ADAPTER_CONFIG, settings | sizes | {"trainable_token_indices": token_ids or None})


def read_adapter(folder: Path, config: PapaganConfig) -> Adapter:
    """A peft LoRA folder under our names. Every tensor must find its place in the model."""
    settings, stored = _read_files(folder)
    modules = peft_modules(replace(config, tied=False)) | {"embed_out": ["head"]}
    adapter = Adapter()
    try:
        for module, arrays in stored.items():
            _place(adapter, config, settings, module, modules[module], arrays)
        _check_shapes(adapter, config)
    except (LookupError, ValueError, StopIteration, TypeError) as error:
        raise PapaganError(
            f"The adapter in {folder} does not fit this model ({error}). "
            f"It was made for {settings.get('base_model_name_or_path') or 'another model'}."
        ) from None
    if config.tied:  # peft carries these changes over to a tied head
        _mirror(adapter.rows, "embed", "head")
        if settings.get("ensure_weight_tying"):
            _mirror(adapter.low_rank, "embed", "head")
        saved_apart = any("embed" in name for name in settings.get("modules_to_save") or [])
        if settings.get("ensure_weight_tying") or not saved_apart:
            _mirror(adapter.whole, "embed.weight", "head.weight")
    return adapter


def _mirror(changes: dict[str, Any], source: str, target: str) -> None:
    if source in changes:
        changes.setdefault(target, changes[source])


def _read_files(folder: Path) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        if not (folder / name).is_file():
            raise PapaganError(f"{folder} is not a peft adapter in safetensors: it has no {name}.")
    settings = read_json(folder / ADAPTER_CONFIG)
    refused = [name for name in _VARIANTS if settings.get(name)]
    if settings.get("peft_type") != "LORA":
        refused.append(f"peft_type {settings.get('peft_type')}")
    # The other starts (PiSSA, OLoRA, LoftQ) alter the base weights too.
    start = settings.get("init_lora_weights", True)
    if start not in (True, False, "gaussian", "eva", "orthogonal"):
        refused.append(f"init_lora_weights {start}")
    stored: dict[str, dict[str, np.ndarray]] = {}
    with ArrayFile(folder / ADAPTER_WEIGHTS) as file:
        for key in file.shapes:
            match = _KEY.fullmatch(key.removeprefix(_PREFIX))
            if not match or "lora_" in match["module"]:
                refused.append(f"the tensor {key}")
                continue
            array = file.read(key).astype(np.float32, copy=False)
            if not np.isfinite(array).all():
                raise PapaganError(f"{file.path}: {key} holds values that are NaN or infinite.")
            module, part = match["module"].removesuffix(".token_adapter"), match["part"].removeprefix("base_layer.")
            if not module.endswith(".original_module"):  # kept beside a module that was trained whole
                stored.setdefault(module.removesuffix(".modules_to_save"), {})[part] = array
    if refused:
        raise PapaganError(f"{folder} is not plain LoRA ({refused[0]}). Merge it with peft's merge_and_unload.")
    if not stored:
        raise PapaganError(f"{folder / ADAPTER_WEIGHTS} holds no tensors.")
    return settings, stored


def _place(
    adapter: Adapter,
    config: PapaganConfig,
    settings: dict[str, Any],
    module: str,
    names: list[str],
    arrays: dict[str, np.ndarray],
) -> None:
    """Add what is stored for transformers' `module`, which holds our modules `names`."""
    if "lora_embedding_A" in arrays or "lora_embedding_B" in arrays:  # an embedding's update is stored transposed
        arrays["lora_A.weight"] = arrays["lora_embedding_B"].T
        arrays["lora_B.weight"] = arrays["lora_embedding_A"].T
    if "lora_A.weight" in arrays or "lora_B.weight" in arrays:
        a = arrays["lora_A.weight"]
        patterns = (settings.get("alpha_pattern") or {}).items()
        alpha = next((v for k, v in patterns if re.fullmatch(rf"(.*\.)?({k})", module)), settings.get("lora_alpha", 8))
        scale = alpha / (math.sqrt(len(a)) if settings.get("use_rslora") else len(a))
        for name, b in zip(names, split_stored(config, arrays["lora_B.weight"], len(names)), strict=True):
            adapter.low_rank[name] = LowRank(a, b, scale)
    for kind in arrays.keys() & {"weight", "bias"}:
        for name, array in zip(names, split_stored(config, arrays[kind], len(names)), strict=True):
            adapter.whole[f"{name}.{kind}"] = array
    if _ROWS in arrays:
        ids = settings["trainable_token_indices"]
        if isinstance(ids, dict):
            ids = next(value for key, value in ids.items() if module.endswith(key))
        adapter.rows[names[0]] = Rows(ids, arrays[_ROWS])


def _check_shapes(adapter: Adapter, config: PapaganConfig) -> None:
    """Also notes a resized vocabulary: one that whole tables show, or trained rows that continue the model's own."""
    sizes = [len(adapter.whole[f"{table}.weight"]) for table in _TABLES if f"{table}.weight" in adapter.whole]
    added = {token for rows in adapter.rows.values() for token in rows.ids if token >= config.vocab_size}
    vocab_size = sizes[0] if sizes else config.vocab_size + len(added)
    adapter.vocab_size = None if vocab_size == config.vocab_size else vocab_size
    shapes = parameter_shapes(replace(config, tied=False, vocab_size=vocab_size))
    faults = [name for name, array in adapter.whole.items() if array.shape != shapes[name]]
    for module, (a, b, _) in adapter.low_rank.items():
        rows, columns = shapes[f"{module}.weight"]
        if (a.shape, b.shape) != ((len(a), columns), (rows, len(a))):
            faults.append(module)
    for module, (ids, values) in adapter.rows.items():
        if values.shape != (len(ids), config.width) or not 0 <= min(ids) <= max(ids) < vocab_size:
            faults.append(module)
    if faults:
        raise ValueError(f"{faults[0]} has another shape")
