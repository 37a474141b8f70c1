"""The back ends, and the choice between them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from papagan.backends.choice import choose_backend
from papagan.errors import PapaganError
from papagan.formats.assets import Assets, read_assets
from papagan.options import Options

if TYPE_CHECKING:
    from papagan.engine.backend import Backend
    from papagan.engine.scheduler import Scheduler


def open_backend(path: Path, options: Options, assets: Assets) -> "Backend":
    name = choose_backend(path, options)
    if name == "native":
        from papagan.backends.native.backend import NativeBackend

        return NativeBackend(path, options, assets.tokenizer.vocab_size)
    if name == "torch":
        from papagan.backends.torch.backend import TorchBackend

        return TorchBackend(path, options, assets.tokenizer)
    from papagan.backends.llamacpp import LlamaCppBackend

    return LlamaCppBackend(path, options, assets.tokenizer.vocab_size)


def build_scheduler(path: Path, options: Options, assets: Assets | None = None) -> "Scheduler":
    from papagan.engine.scheduler import Scheduler

    assets = assets or read_assets(path, options.chat_template)
    backend = open_backend(path, options, assets)
    texts = {name: (each.tokenizer, each.end_ids) for name, each in assets_by_adapter(assets, options).items()}
    return Scheduler(backend, texts)


def assets_by_adapter(base: Assets, options: Options) -> dict[str | None, Assets]:
    """The base model's under None, then each adapter's, as its merged model would have them."""
    every: dict[str | None, Assets] = {None: base}
    for name, folder in options.adapters.items():
        assets = base.with_adapter(Path(folder))
        if assets.tokenizer.vocab_size != base.tokenizer.vocab_size:
            raise PapaganError(f"The adapter '{name}' has another vocabulary than its base. Merge it: papagan convert.")
        every[name] = assets if options.chat_template is None else replace(assets, template=base.template)
    return every
