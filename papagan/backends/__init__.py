"""The back ends, and the choice between them."""

from pathlib import Path
from typing import TYPE_CHECKING

from papagan.backends.choice import choose_backend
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
    return Scheduler(open_backend(path, options, assets), assets.tokenizer, assets.end_ids, list(options.adapters))
