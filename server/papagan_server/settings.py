"""How the HTTP side runs. How the model runs is in `papagan.options`."""

from dataclasses import dataclass, field
from pathlib import Path

from papagan.options import DEFAULT_MODEL

DEFAULT_QUEUE = 256


@dataclass(frozen=True)
class ModelSource:
    location: str  # a folder, a GGUF file, a hub id or an alias
    names: tuple[str, ...]  # what clients call it; replies give the first


@dataclass(frozen=True)
class AdapterSource:
    name: str
    folder: Path
    base: str | None = None  # None: the first language model


@dataclass(frozen=True)
class Settings:
    models: tuple[ModelSource, ...] = (ModelSource(DEFAULT_MODEL, (DEFAULT_MODEL,)),)
    adapters: tuple[AdapterSource, ...] = ()
    host: str = "127.0.0.1"
    port: int = 8000
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    keys_file: Path | None = None
    demo_password: str | None = field(default=None, repr=False)
    web: bool = True
    truncate_history: bool = False
    root_path: str = ""  # empty, or like "/papagan"
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    forwarded_allow_ips: str = "127.0.0.1"
    client_timeout: int = 75
    shutdown_timeout: float = 25.0
    log_requests: bool = True
