"""From what a user calls a model (a path, a hub id or an alias) to a folder or a GGUF file on disk."""

import re
from contextlib import suppress
from pathlib import Path

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.importer import imported
from papagan.formats.importer.detect import PUBLISHED, is_foreign

ALIASES = {"papagan-1.3b": PUBLISHED}
MINI = Path(__file__).parents[1] / "mini"
FIRST_MINI = MINI.with_name("mini-0.1")  # users' adapters and checkpoints may stand on its weights
BUILT_IN = {folder.name: folder for folder in (MINI, FIRST_MINI)}
MINI_NOTICE = (
    "This is mini, the built-in demonstration model: it greets and writes Turkish, but has no reliable knowledge. "
    "For a real model, run: papagan {command} papagan-1.3b (or name a model folder, a .gguf file or a hub id)."
)
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<file>.+\.gguf))?", re.ASCII | re.IGNORECASE)
_GGUF_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf" and not path.is_dir()


def locate(model: str | Path) -> Path:
    """The model folder or GGUF file of `model`, fetched if it is on the hub and imported if its layout is foreign."""
    path = fetch(model)
    if path.is_dir() and is_foreign(path):
        return imported(path)
    path = finished_model(path)
    if path.is_dir() and not (path / "config.json").exists():
        if (path / "adapter_config.json").exists():
            raise PapaganError(f"{path} holds only adapters. Merge them: papagan convert BASE OUT --adapter {path}")
        raise PapaganError(f"{path} is not a model folder: it has no config.json.")
    return path


def finished_model(path: Path) -> Path:
    """The model that a run or a recipe left in `path`, or else `path` itself."""
    made = path / "model"
    return made if (made / "config.json").exists() and not (path / "config.json").exists() else path


def fetch(model: str | Path) -> Path:
    """The files of `model` as their author left them."""
    path = Path(model).expanduser()
    # A model folder of that name wins, but no other folder may hide the default model.
    if isinstance(model, str) and model in BUILT_IN and not (path / "config.json").exists():
        return BUILT_IN[model]
    if path.is_dir():
        return path
    if path.exists():
        if not is_gguf(path):
            raise PapaganError(f"{path} is not a .gguf file. For safetensors, name the folder that holds them.")
        return path
    hub = _HUB_ID.fullmatch(ALIASES.get(str(model), str(model)))
    if hub is None or (hub["file"] is None and is_gguf(path)):
        raise PapaganError(
            f"There is no model at {model}. Give a model folder, a .gguf file, a hub id "
            f"(owner/name or owner/name:file.gguf) or one of: {', '.join([MINI.name, *ALIASES])}."
        )
    repository = Repository(hub["repo"])
    return _fetch_gguf(repository, hub["file"]) if hub["file"] else _fetch_folder(repository)


class Repository:
    """Files of one commit of a hub model. Once the hub has failed, they come from the cache alone."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unreachable = False
        self._commit: str | None = None

    def get(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise self.lacks(file)
        return path

    def lacks(self, what: str) -> PapaganError:
        if self.unreachable:
            return PapaganError(
                f"{self.name} is no local folder, the cache has no {what} of it, and the hub did not answer "
                "or refused. Check the name, the network and HF_HUB_OFFLINE."
            )
        return PapaganError(
            f"{self.name} is no local folder, and the hub has no {what} under that name. "
            f"Check the name; for a GGUF, write {self.name}:FILE.gguf."
        )

    def find(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if self._commit and (known := try_to_load_from_cache(self.name, file, revision=self._commit)):
            return Path(known) if isinstance(known, str) else None  # the cache also records what a commit lacks
        try:
            path = Path(hf_hub_download(self.name, file, revision=self._commit, local_files_only=self.unreachable))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:  # after the library's own retries
            # A mirror's 404 lacks the hub's error code, so the library reports it as it does an outage.
            cause = error.__cause__
            self.unreachable = not (isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404)
            return None
        except errors.GatedRepoError:
            message = f"{self.name} is gated. Accept its terms on huggingface.co, then set HF_TOKEN."
        except errors.RepositoryNotFoundError:
            message = f"{self.name} is no local folder and no model on the hub. If it is private, set HF_TOKEN."
        except (errors.HTTPError, errors.HFValidationError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            message = f"Could not fetch {file} of {self.name}: {reason}. Check the name and HF_TOKEN, or try again."
        else:
            self._commit = path.parents[file.count("/")].name
            return path
        raise PapaganError(message)


def _fetch_folder(repository: Repository) -> Path:
    """Files are fetched by name, which spares the GGUFs and pickles that often lie beside the weights."""
    from papagan.formats.assets import ASSET_FILES

    # The published model's own code holds its config, so it may have no such file.
    folder = repository.get("model.safetensors" if repository.name == PUBLISHED else "config.json").parent
    for name in ("config.json", *ASSET_FILES):
        repository.find(name)
    # The weights come last, so a fetch that the network cuts short cannot pass for a model with no chat template.
    if repository.find("model.safetensors") is None:
        if (index := repository.find("model.safetensors.index.json")) is None:
            raise repository.lacks("safetensors weights")
        for name in sorted(set(read_json(index).get("weight_map", {}).values())):
            repository.get(name)
    if not (folder / "tokenizer.json").exists() and not any(folder.rglob("*.model")):
        _fetch_other_tokenizers(repository)
    return folder


def _fetch_other_tokenizers(repository: Repository) -> None:
    """SentencePiece models under other names. If there are none, loading the tokenizer says so."""
    from huggingface_hub import errors, list_repo_files

    with suppress(errors.HTTPError, errors.OfflineModeIsEnabled):
        for name in list_repo_files(repository.name):
            if name.endswith(".model"):
                repository.get(name)


def _fetch_gguf(repository: Repository, name: str) -> Path:
    if split := _GGUF_PART.search(name):
        parts = [f"{name[: split.start()]}-{n + 1:05}-of-{split[1]}.gguf" for n in range(int(split[1]))]
        return [repository.get(part) for part in parts][0]  # noqa: RUF015 (every part is needed)
    return repository.get(name)
