"""The `--map` file, in which a user says what the importer cannot see or gets wrong."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import read_json

HINT = "in a file for `papagan convert MODEL OUT --map FILE`"
CONFIG_FIELDS = {"heads": int, "context": int, "rope_base": int | float, "norm_eps": int | float, "tied": bool}
_TYPES = {"config": dict, "tensors": dict, "ignore": list, "lora_alpha": int | float}
_CHOICES = {"rope": ("half", "adjacent"), "qkv": ("blocks", "heads"), "gate": ("first", "second")}


@dataclass(frozen=True)
class Overrides:
    weights: str | None = None  # a file in the model's folder
    tokenizer: str | None = None  # a SentencePiece model there
    template: str | None = None  # "papagan", "none", or a Jinja file there
    config: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, str | None] = field(default_factory=dict)  # theirs to ours; * is the layer; null drops it
    ignore: list[str] = field(default_factory=list)  # settings of the checkpoint that are wrong or misread
    rope: str | None = None
    qkv: str | None = None
    gate: str | None = None
    lora_alpha: float | None = None

    def rename(self, key: str) -> tuple[str, str | None] | None:
        """The entry of `tensors` that matches `key`, and the name that it gives."""
        for pattern, name in self.tensors.items():
            match = re.fullmatch(re.escape(pattern).replace(r"\*", r"(\d+)"), key)
            if match:
                return pattern, name.replace("*", match[1]) if name and match.groups() else name
        return None


def read_overrides(path: Path) -> Overrides:
    raw = {key: value for key, value in read_json(path).items() if value is not None}
    _check(path, raw, {each.name: _TYPES.get(each.name, str) for each in fields(Overrides)})
    _check(path, raw.get("config", {}), CONFIG_FIELDS)
    _check(path, raw.get("tensors", {}), dict.fromkeys(raw.get("tensors", {}), str | None))
    for key, choices in _CHOICES.items():
        if raw.get(key, choices[0]) not in choices:
            raise PapaganError(f"{path}: {key} is {' or '.join(choices)}, not {raw[key]!r}.")
    return Overrides(**raw)


def _check(path: Path, values: dict[str, Any], types: dict[str, Any]) -> None:
    for key, value in values.items():
        if key not in types:
            raise PapaganError(f"{path}: '{key}' is not one of {', '.join(types)}.")
        if not isinstance(value, types[key]):
            raise PapaganError(f"{path}: '{key}' cannot be {value!r}.")
