"""From the command line's `[NAME=]MODEL` and `NAME[@BASE]=DIR` to the names that clients use."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from papagan.commands.arguments import is_local, split_name
from papagan.errors import PapaganError
from papagan_server.settings import AdapterSource, ModelSource

_RUN_OUTPUT = "model"  # the folder that a training run leaves its model in


def name_sources(
    models: Sequence[str], adapters: Sequence[str], first_names: Sequence[str] = ()
) -> tuple[tuple[ModelSource, ...], tuple[AdapterSource, ...]]:
    """`first_names` are more names for the first model."""
    named_models = tuple(_model(text, () if index else first_names) for index, text in enumerate(models))
    named_adapters = tuple(map(_adapter, adapters))
    names = Counter([*(model.names[0] for model in named_models), *(adapter.name for adapter in named_adapters)])
    names.update(name for name in set(first_names) if name != named_models[0].names[0])
    for name, count in names.items():
        if count > 1:
            raise PapaganError(f"Two models would be called '{name}'. Name them, as in a=MODEL b=MODEL.")
    return named_models, named_adapters


def _own_names(location: str) -> list[str]:
    if not is_local(location):
        return [location]
    # A local model goes by its last name: clients have no business with this machine's folders.
    path = Path(os.path.normpath(Path(location).expanduser().absolute()))
    return [path.parent.name, path.name] if path.name == _RUN_OUTPUT and path.parent.name else [path.name]


def _model(text: str, more_names: Sequence[str]) -> ModelSource:
    name, location = split_name(text)
    names = [name, *more_names] if name else more_names or _own_names(location)
    return ModelSource(location, tuple(dict.fromkeys(names)))


def _adapter(text: str) -> AdapterSource:
    label, folder = split_name(text)
    name, _, base = label.partition("@")
    return AdapterSource(name or _own_names(folder)[0], Path(folder).expanduser(), base or None)
