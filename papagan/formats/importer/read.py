"""A foreign checkpoint, from its files to a model that can be written out."""

import logging
import shutil
import tempfile
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import optional_json
from papagan.formats.assets import ASSET_FILES, NAMED_TEMPLATES, Assets, read_assets
from papagan.formats.importer.detect import is_published, weight_files
from papagan.formats.importer.layouts import choose
from papagan.formats.importer.names import Renamed, rename
from papagan.formats.importer.overrides import HINT, Overrides
from papagan.formats.importer.settings import Settings, infer_config, standard_config
from papagan.formats.importer.stored import StoredTensor, read_stored
from papagan.formats.source import Source

log = logging.getLogger(__name__)


def read_foreign(folder: Path, overrides: Overrides | None = None) -> Source:
    overrides = overrides or Overrides()
    notes: list[str] = []
    stored = read_stored(_one_file(folder, "weights", overrides.weights, weight_files(folder)))
    raw = optional_json(folder / "config.json")
    beside = [optional_json(folder / name) for name in ("params.json", "adapter_config.json")]
    settings = Settings(raw, stored.settings, *beside, ignore=overrides.ignore)
    renamed = rename(stored.tensors, overrides)
    _merge_lora(renamed, settings.get("lora_alpha") if overrides.lora_alpha is None else overrides.lora_alpha, notes)
    standard = standard_config({key: value for key, value in raw.items() if key not in overrides.ignore})
    tied = _tie(renamed, overrides.config.get("tied", settings.get("tied")), forced="tied" in overrides.config)
    config = standard or infer_config(renamed.tensors, settings, overrides.config, notes)
    config = replace(replace(config, **overrides.config), tied=tied)
    as_transformers = "self_attn.q_proj" in renamed.keys.get("blocks.0.attn.q.weight", "")
    if standard and as_transformers and not is_published(folder):
        overrides = replace(overrides, rope=overrides.rope or "half")
    assets = _assets(folder, overrides, notes, infer_template=not standard or not as_transformers)
    if assets.tokenizer.vocab_size > config.vocab_size:
        raise PapaganError(
            f"The tokenizer in {folder} has {assets.tokenizer.vocab_size} pieces, but the model {config.vocab_size}."
        )
    source = choose(config, assets, renamed, overrides, notes)
    notes.insert(0, f"Found {len(renamed.tensors)} tensors: {config.layers} layers of width {config.width}.")
    for note in notes:
        log.info("  %s", note)
    return replace(source, notes=tuple(notes), origin=folder)


def _one_file(folder: Path, what: str, named: str | None, found: list[Path]) -> Path:
    if named is not None:
        if not (folder / named).is_file():
            raise PapaganError(f"The map's {what} file, {folder / named}, does not exist.")
        return folder / named
    if len(found) != 1:
        which = f"several ({', '.join(path.name for path in found)})" if found else "none"
        raise PapaganError(f'Of {what} files, {folder} has {which}. Name one under "{what}" {HINT}.')
    return found[0]


def _tie(renamed: Renamed, claimed: bool | None, *, forced: bool) -> bool:
    """A head that equals the embedding is a second copy; one that differs was trained, whatever the config says."""
    tensors = renamed.tensors
    head, embed = tensors.get("head.weight"), tensors.get("embed.weight")
    if head is None:
        return claimed is None or bool(claimed)
    if embed is None:
        if claimed is not None and not claimed:
            return False
        # Of tensors that share memory, safetensors keeps one.
        tensors["embed.weight"], renamed.keys["embed.weight"] = head, renamed.keys["head.weight"]
    elif not (claimed if forced else torch.equal(head.read(), embed.read())):
        return False
    del tensors["head.weight"]
    return True


def _merge_lora(renamed: Renamed, alpha: float | None, notes: list[str]) -> None:
    tensors = renamed.tensors
    modules = sorted({name.rpartition(".")[0] for name in tensors if name.endswith((".lora_a", ".lora_b"))})
    if modules and alpha is None:
        raise PapaganError(
            f"The checkpoint has unmerged LoRA weights on {len(modules)} matrices, but their alpha is not recorded. "
            f'Write {{"lora_alpha": N}} {HINT}: often the rank or twice the rank, or 0 if they are merged already.'
        )
    for module in modules:
        lacking = [kind for kind in ("weight", "lora_a", "lora_b") if f"{module}.{kind}" not in tensors]
        if lacking:
            raise PapaganError(f"The LoRA weights of {module} lack their {lacking[0]}.")
        base, a, b = tensors[f"{module}.weight"], tensors.pop(f"{module}.lora_a"), tensors.pop(f"{module}.lora_b")
        rank = min(a.shape, default=0)
        if [sorted(a.shape), sorted(b.shape)] != [[rank, size] for size in reversed(base.shape)]:
            raise PapaganError(f"The LoRA weights of {module}, {a.shape} and {b.shape}, do not fit {base.shape}.")
        assert alpha is not None
        tensors[f"{module}.weight"] = replace(base, read=partial(_merged, base, a, b, alpha / rank))
    if modules:
        notes.append(f"Merged LoRA weights of rank {rank} into {len(modules)} matrices, with alpha {alpha}.")


def _merged(base: StoredTensor, a: StoredTensor, b: StoredTensor, scale: float) -> Tensor:
    """Home-made layers store the factors either way round; the rank is the short side."""
    weight, into, out_of = base.read(), a.read().float(), b.read().float()
    into = into.T if a.shape[0] > a.shape[1] else into
    out_of = out_of.T if b.shape[0] < b.shape[1] else out_of
    return torch.addmm(weight.float(), out_of, into, alpha=scale).to(weight.dtype)


def _assets(folder: Path, overrides: Overrides, notes: list[str], *, infer_template: bool) -> Assets:
    """The tokenizer's files are gathered under their usual names in a folder that lives as long as the tokenizer."""
    gathered = Path(tempfile.mkdtemp(prefix="papagan-tokenizer-"))
    try:
        for name in ("config.json", *ASSET_FILES):
            if (folder / name).exists() and not (name == "tokenizer.json" and overrides.tokenizer):
                shutil.copyfile(folder / name, gathered / name)
        if (folder / NAMED_TEMPLATES).is_dir():
            shutil.copytree(folder / NAMED_TEMPLATES, gathered / NAMED_TEMPLATES)
        if overrides.tokenizer or not any((gathered / name).exists() for name in ("tokenizer.model", "tokenizer.json")):
            found = sorted([*folder.glob("*.model"), *folder.glob("*/*.model")])
            shutil.copyfile(_one_file(folder, "tokenizer", overrides.tokenizer, found), gathered / "tokenizer.model")
        assets = read_assets(gathered)
        named = overrides.template
        if named == "none":
            assets = replace(assets, template=None)
        elif named is not None:
            assets = read_assets(gathered, named if named == "papagan" else str(folder / named))
        elif assets.template is None and (infer_template or is_published(folder)):
            note = "Ids 17 and 18 are not role pieces, so this is taken as a base model with no chat template."
            with suppress(PapaganError):
                assets, note = read_assets(gathered, "papagan"), "Chat uses Papağan's template: 17 question 18 answer."
            notes.append(note)
    except PapaganError as error:
        shutil.rmtree(gathered)
        raise PapaganError(str(error).replace(str(gathered), str(folder))) from None
    weakref.finalize(assets.tokenizer, shutil.rmtree, gathered, ignore_errors=True)
    return assets
