"""Papağan: serve a small language model fast, and make one from raw text."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from papagan.api import load
    from papagan.model.config import PapaganConfig
    from papagan.model.lora import apply_lora
    from papagan.model.transformer import Papagan

__all__ = ["Papagan", "PapaganConfig", "apply_lora", "load"]

# Imported on first use: torch takes seconds, and `papagan --help` needs none of it.
_HOMES = {"load": "api", "PapaganConfig": "model.config", "Papagan": "model.transformer", "apply_lora": "model.lora"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'papagan' has no attribute {name!r}")
    return getattr(import_module(f"papagan.{_HOMES[name]}"), name)
