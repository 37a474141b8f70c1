"""Which folders need importing, judged from a few bytes."""

import json
import re
from pathlib import Path

from papagan.files import optional_json

PUBLISHED = "SutskeverFanBoy/papagan_1.3b"
_USUAL_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin.index.json")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", "model.bin")
_NOT_THE_MODEL = re.compile(r"adapter_model|training_args|optim|scheduler|rng_state|model_states|-\d{5}-of-")
_HOME_MADE_TYPE = re.compile(r"papa[gğ]an|custom", re.IGNORECASE)
LLAMA_LIKE = ("llama", "mistral", "qwen2", "qwen3")
_LARGEST_HEADER = 100_000_000  # safetensors' own limit


def is_foreign(folder: Path) -> bool:
    """Another architecture is not foreign but unknown: the strict loader refuses it by name."""
    weights = weight_files(folder)
    if not weights:
        return False
    if has_foreign_config(folder):
        return True
    if optional_json(folder / "config.json")["model_type"] not in LLAMA_LIKE:
        return False
    if weights[0].name == "model.safetensors":
        return is_pickle(weights[0]) or _has_own_names(weights[0])
    return weights[0].name != "model.safetensors.index.json"


def has_foreign_config(folder: Path) -> bool:
    raw = optional_json(folder / "config.json")
    kind = raw.get("model_type")
    if is_published(folder) or kind is None or _HOME_MADE_TYPE.search(str(kind)):
        return True
    return kind in LLAMA_LIKE and "hidden_size" not in raw


def is_published(folder: Path) -> bool:
    """The hub's copy of the published model, or a clone of it."""
    path = folder.resolve()
    return path.name == PUBLISHED.split("/")[1] or path.parent.parent.name == "models--" + PUBLISHED.replace("/", "--")


def weight_files(folder: Path) -> list[Path]:
    """The file that holds or lists the weights; several if it is not clear which."""
    for name in _USUAL_WEIGHTS:
        if (folder / name).is_file():
            return [folder / name]
    files = (path for path in sorted(folder.iterdir()) if path.name.endswith(_WEIGHT_SUFFIXES) and path.is_file())
    return [path for path in files if not _NOT_THE_MODEL.search(path.name)]


def is_pickle(path: Path) -> bool:
    """`torch.save` writes a zip, or before version 1.6 a bare pickle. Safetensors has `{` after an 8-byte length."""
    with path.open("rb") as file:
        start = file.read(9)
    return start[8:] != b"{" and start.startswith((b"PK\x03\x04", b"\x80\x02"))


def _has_own_names(path: Path) -> bool:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            names = json.loads(file.read(size)) if size <= _LARGEST_HEADER else None
        except ValueError:
            names = None
    if not isinstance(names, dict):
        return False  # a broken file, which the strict loader reports
    return "model.embed_tokens.weight" not in names or any("lora_" in name for name in names)
