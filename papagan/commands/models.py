"""`papagan pull`, `list` and `rm`, on the hub's cache."""

import json
import time
from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError
from papagan.formats.hub.names import HubName, parse_hub_name

Names = Annotated[
    list[str],
    typer.Argument(metavar="MODEL", help="owner/name, with @revision and :Q4_K_M or :file.gguf if need be."),
]


def pull(models: Names) -> None:
    """Fetch models from the hub, so that they later start with no network."""
    for model in models:
        print(f"{model} is at {locate(model)}")


def list_models(as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False) -> None:
    """Show the fetched models that can be run."""
    from papagan.formats.hub.cache import cached_models

    models = cached_models()
    if as_json:
        return print(json.dumps([asdict(model) for model in models], indent=2, default=str))
    if not models:
        return print("No model has been fetched. `mini` is built in; `papagan pull owner/name` fetches others.")
    width = max(len(model.name) for model in models)
    print(f"{'Model':{width}}  {'Kind':9}  {'Size':>9}  Fetched")
    for model in models:
        day = time.strftime("%Y-%m-%d", time.localtime(model.fetched))
        print(f"{model.name:{width}}  {model.kind:9}  {decimal(model.bytes):>9}  {day}")


def remove(models: Names) -> None:
    """Delete fetched models from the hub's cache, which other Hugging Face programs share."""
    from papagan.formats.hub.cache import remove_cached

    for name in [_hub_name(model) for model in models]:
        print(f"Removed {name}, which frees {decimal(remove_cached(name))}.")


def _hub_name(model: str) -> HubName:
    name = parse_hub_name(model)
    if name is None:
        raise PapaganError(
            f"'{model}' is not the name of a hub model. Only fetched models are removed, never your own."
        )
    return name
