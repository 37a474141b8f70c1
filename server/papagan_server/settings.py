"""How the HTTP side runs. How the model runs is in `papagan.options`."""

from dataclasses import dataclass, field

from papagan.options import DEFAULT_MODEL

DEFAULT_QUEUE = 256


@dataclass(frozen=True)
class Settings:
    model: str = DEFAULT_MODEL
    host: str = "127.0.0.1"
    port: int = 8000
    served_names: tuple[str, ...] = ()
    api_key: str | None = field(default=None, repr=False)
    web: bool = True
    truncate_history: bool = False
    root_path: str = ""  # empty, or like "/papagan"
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    forwarded_allow_ips: str = "127.0.0.1"
    client_timeout: int = 75
    shutdown_timeout: float = 25.0
    log_requests: bool = True
