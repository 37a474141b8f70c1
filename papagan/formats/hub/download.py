"""Fetching a model. Files are fetched by name, which spares the GGUFs and pickles that often lie beside the weights."""

import re
from importlib.util import find_spec
from pathlib import Path

from papagan.errors import PapaganError, missing_extra
from papagan.formats.assets import ASSET_FILES, NAMED_TEMPLATES
from papagan.formats.encoder import config as encoder
from papagan.formats.encoder.tokenizer import VOCABULARY
from papagan.formats.folder.config import read_config
from papagan.formats.folder.names import INDEX, WEIGHTS, shard_names
from papagan.formats.gguf.names import ARCHITECTURES
from papagan.formats.hub.cache import cached_files
from papagan.formats.hub.names import HubName, Progress, choose_gguf, gguf_models, gguf_parts
from papagan.formats.hub.repository import Repository
from papagan.formats.importer.detect import PUBLISHED, has_foreign_config

# The key, the type "string", a length and the name. llama.cpp's tools write it first.
_GGUF_ARCHITECTURE = re.compile(rb"general\.architecture\x08\0{3}(.)\0{7}([\w.-]+)", re.DOTALL)


def download(name: HubName, progress: Progress | None = None, *, weights: bool = True) -> Path:
    """The folder or the GGUF in the hub's cache. Without `weights`, a folder may hold only config and tokenizer."""
    repository = Repository(name, progress)
    if name.gguf:
        return _gguf(repository, name)
    config = repository.find("config.json")
    if config is None and name.repo != PUBLISHED:  # whose own code holds its config
        return _gguf(repository, name)
    folder = (config or repository.get(WEIGHTS)).parent
    is_encoder = _check_architecture(repository, folder)
    if is_encoder:
        _encoder_files(repository, folder)
    else:
        _text_files(repository, folder)
    # The weights come last, so a fetch that the network cuts short cannot pass for a model with no chat template.
    if weights and repository.find(WEIGHTS) is None:
        index = repository.find(INDEX)
        if index is None and not repository.outage and gguf_models(repository.files() or []):
            return _gguf(repository, name)
        if index is None:
            raise repository.lacks("safetensors weights")
        for shard in shard_names(index):
            repository.get(shard)
    return folder


def _check_architecture(repository: Repository, folder: Path) -> bool:
    """Whether it is an encoder. A model that we cannot run is refused before its weights are fetched."""
    try:
        if not (encoder.is_encoder(folder) or has_foreign_config(folder)):
            read_config(folder)
            return False
    except PapaganError as error:
        if repository.find(encoder.MODULES) is None:
            raise _refused(repository, folder, error) from None
    if not encoder.is_encoder(folder):
        return False
    repository.find(encoder.MODULES)
    try:
        encoder.read_encoder_config(folder)
        encoder.read_modules(folder)
    except PapaganError as error:
        raise _refused(repository, folder, error) from None
    return True


def _refused(repository: Repository, folder: Path, error: PapaganError) -> PapaganError:
    reason = str(error).replace(f"{folder}/", "")
    return PapaganError(f"{repository.name} cannot be run, so its weights were not fetched. {reason}")


def _text_files(repository: Repository, folder: Path) -> None:
    is_new = not any(folder.glob("*.safetensors"))
    for file in ASSET_FILES:
        repository.find(file)
    has_tokenizer = (folder / "tokenizer.json").exists() or any(folder.rglob("*.model"))
    # Only a listing shows named templates, and SentencePiece models under other names.
    if not has_tokenizer or (is_new and (folder / "chat_template.jinja").exists()):
        for file in repository.files() or []:
            if file.startswith(f"{NAMED_TEMPLATES}/") or (file.endswith(".model") and not has_tokenizer):
                repository.get(file)


def _encoder_files(repository: Repository, folder: Path) -> None:
    for file in (*encoder.SETTING_FILES, "tokenizer_config.json"):
        repository.find(file)
    if repository.find("tokenizer.json") is None:
        repository.find(VOCABULARY)
    for kind, place in encoder.read_modules(folder):
        for file in encoder.MODULE_FILES[kind]:
            repository.get(f"{place}/{file}")


def _gguf(repository: Repository, name: HubName) -> Path:
    file = name.gguf or ""
    if not file.lower().endswith(".gguf"):
        listed = repository.files()
        files = cached_files(name) if listed is None else listed
        if not gguf_models(files) and (listed is None or name.gguf is None):
            raise repository.lacks(f"{name.gguf} file" if name.gguf else "config.json")
        file = choose_gguf(name, files)
    if find_spec("llama_cpp") is None:
        _check_gguf_architecture(repository, gguf_parts(file)[0])
    parts = [repository.get(part) for part in gguf_parts(file)]
    return parts[0]


def _check_gguf_architecture(repository: Repository, file: str) -> None:
    """Without llama.cpp, only our own families run."""
    found = _GGUF_ARCHITECTURE.search(repository.peek(file, 4096))
    architecture = found[2][: found[1][0]].decode() if found else None
    if architecture in (None, *ARCHITECTURES.values()):
        return
    reason = missing_extra("gguf", "llama_cpp")
    raise PapaganError(f"{file} of {repository.name} is a {architecture} model, and was not fetched. {reason}")
