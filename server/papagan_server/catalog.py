"""The served models: loading them, and finding the one that a request names."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from papagan.api import Model
from papagan.checkpoint.locate import locate
from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import Assets
from papagan.formats.encoder.config import is_encoder
from papagan.options import Options
from papagan_server.settings import ModelSource, Settings

if TYPE_CHECKING:
    from papagan.encoders import Encoder

ANY_MODEL = "papagan"
_FOLDERS = re.compile(r"(?<![\w/:])/(?:[^\s/]+/)+")
_ENGINE_EXIT = 3.0  # seconds for an engine to end its step

Kind = Literal["chat", "base", "embedding", "reranker"]
Task = Literal["chat", "text", "embed", "rerank", "any"]
# The kinds of model that a task takes, and what to call them.
_TASKS: dict[Task, tuple[tuple[Kind, ...], str]] = {
    "chat": (("chat", "base"), "a language model"),  # a base model's refusal says how to give it a template
    "text": (("chat", "base"), "a language model"),
    "embed": (("embedding",), "an embedding model"),
    "rerank": (("reranker",), "a reranker"),
    "any": (("chat", "base", "embedding", "reranker"), "a model"),
}


class UnknownModel(RequestError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "model", "model_not_found")


@dataclass(frozen=True)
class Served:
    """One name in `/v1/models`."""

    name: str
    kind: Kind
    model: Any  # a `Model` or an `Encoder`, as `kind` says
    alias_of: str | None = None  # the first name of the same model
    parent: str | None = None  # for an adapter, the first name of its base

    @property
    def adapter(self) -> str | None:
        return self.name if self.parent else None

    @property
    def assets(self) -> Assets:
        """Of a language model. An adapter can have its own template and defaults."""
        return self.model.assets_for(self.adapter)


@dataclass(frozen=True)
class Download:
    model: str
    file: str
    done: int  # bytes
    total: int | None


class Catalog:
    """Only the command line decides what is opened: a request can do no more than pick a name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.served: dict[str, Served] = {}  # empty until all are loaded
        self.loaded: list[Model | Encoder] = []
        self.located = threading.Event()
        self.download: Download | None = None
        self.load_error: Exception | None = None

    @property
    def language_models(self) -> list[Model]:
        return [model for model in self.loaded if isinstance(model, Model)]

    @property
    def failure(self) -> str | None:
        """Why a model stopped by itself."""
        failures = (model.engine.failure if isinstance(model, Model) else model.failure for model in self.loaded)
        return next(filter(None, failures), None)

    @property
    def problem(self) -> str | None:
        """Why the server has failed, in words that anyone may read: with no folder of this machine."""
        if self.load_error is None:
            return self.failure
        if not isinstance(self.load_error, PapaganError):
            return "The server could not start. Its log has the cause."
        return _FOLDERS.sub("", str(self.load_error))

    def load(self, options: Options) -> None:
        """Runs on a thread of its own."""
        try:
            paths = [self._locate(source) for source in self._settings.models]
            encoders = list(map(is_encoder, paths))
            adapters = self._adapters(encoders)
            self.located.set()
            models: dict[int, Model | Encoder] = {}
            # Encoders go first, as a language model sizes its cache by the memory that is left.
            for index in sorted(range(len(paths)), key=lambda index: not encoders[index]):
                if encoders[index]:
                    models[index] = _load_encoder(paths[index], options)
                else:
                    name = self._settings.models[index].names[0]
                    own = replace(options, adapters=adapters[name], memory_share=1 / len(adapters))
                    models[index] = Model(paths[index], own, own_process=True)
                self.loaded.append(models[index])
            self.serve([models[index] for index in range(len(paths))])
        except Exception as error:
            self.load_error = error

    def _locate(self, source: ModelSource) -> Path:
        try:
            return locate(source.location, progress=partial(self._note_download, source.names[0]))
        finally:
            self.download = None

    def _note_download(self, model: str, file: str, done: int, total: int | None) -> None:
        self.download = Download(model, file, done, total)

    def _adapters(self, encoders: Sequence[bool]) -> dict[str, dict[str, Path]]:
        """The adapters of each language model, by its first name."""
        sources = zip(self._settings.models, encoders, strict=True)
        by_base: dict[str, dict[str, Path]] = {source.names[0]: {} for source, encoder in sources if not encoder}
        for adapter in self._settings.adapters:
            base = adapter.base or next(iter(by_base), None)
            if base not in by_base:
                known = ", ".join(by_base) or "there are none"
                raise PapaganError(f"The base of --adapter {adapter.name} must be a served language model: {known}.")
            by_base[base][adapter.name] = adapter.folder
        return by_base

    def serve(self, models: Sequence["Model | Encoder"]) -> None:
        """Name the models, which come in the order of the settings."""
        sources = self._settings.models
        firsts: dict[str, Served] = {}
        for source, model in zip(sources, models, strict=True):
            firsts[source.names[0]] = Served(source.names[0], _kind(model), model)
        served = dict(firsts)
        for name, adapters in self._adapters([not isinstance(model, Model) for model in models]).items():
            base = firsts[name].model
            served |= {adapter: Served(adapter, _kind(base, adapter), base, parent=name) for adapter in adapters}
        for source in sources:
            first = firsts[source.names[0]]
            for alias in source.names[1:]:
                served.setdefault(alias, replace(first, name=alias, alias_of=first.name))
        self.loaded, self.served = list(models), served

    def find(self, name: str, task: Task) -> Served:
        """With no name, the first model that can do the task."""
        kinds, needed = _TASKS[task]
        served = self.served.get(name) or self._by_location(name)
        if served is not None and served.kind in kinds:
            return served
        if served is None and name not in ("", ANY_MODEL):
            known = ", ".join([*self.served, ANY_MODEL])
            raise UnknownModel(f"The model {name[:80]!r} is not served here. Use one of: {known}.")
        fitting = [each for each in self.served.values() if each.kind in kinds]
        if not fitting:
            raise UnknownModel(f"This route needs {needed}, and none is served. Add one to `papagan serve`.")
        if served is not None:
            known = ", ".join(each.name for each in fitting)
            message = f"This route needs {needed}, which {name!r} is not. Use one of: {known}."
            raise RequestError(message, "model", "wrong_model_kind")
        return next((each for each in fitting if each.kind == task), fitting[0])

    def _by_location(self, location: str) -> Served | None:
        source = next((source for source in self._settings.models if source.location == location), None)
        return self.served[source.names[0]] if source else None

    def close(self) -> None:
        closers = [threading.Thread(target=model.close, daemon=True) for model in self.loaded]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join(_ENGINE_EXIT / len(closers))


def _load_encoder(path: Path, options: Options) -> "Encoder":
    from papagan.encoders import Encoder  # its imports would delay the start of a server that has none

    return Encoder(path, options, process=True)


def _kind(model: "Model | Encoder", adapter: str | None = None) -> Kind:
    if not isinstance(model, Model):
        return model.kind
    return "base" if model.assets_for(adapter).template is None else "chat"
