"""From what a user calls a model (a path, a hub id or an alias) to a folder or a GGUF file on disk."""

import re
from contextlib import suppress
from pathlib import Path

from papagan.checkpoint.assets import ASSET_FILES
from papagan.checkpoint.importer import imported
from papagan.checkpoint.importer.detect import PUBLISHED, is_foreign
from papagan.errors import PapaganError
from papagan.files import read_json

ALIASES = {"papagan-1.3b": PUBLISHED}
MINI = Path(__file__).parents[1] / "mini"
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
    if path.is_dir() and not (path / "config.json").exists():
        raise PapaganError(f"{path} is not a model folder: it has no config.json.")
    return path


def fetch(model: str | Path) -> Path:
    """The files of `model` as their author left them."""
    path = Path(model).expanduser()
    # A model folder of that name wins, but no other folder may hide the default model.
    if model == MINI.name and not (path / "config.json").exists():
        return MINI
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
    return _fetch_gguf(hub["repo"], hub["file"]) if hub["file"] else _fetch_folder(hub["repo"])


def _fetch_folder(repo: str) -> Path:
    """Files are fetched by name, which spares the GGUFs and pickles that often lie beside the weights."""
    # The published model's own code holds its config, so it may have no such file.
    folder = _fetch(repo, "model.safetensors" if repo == PUBLISHED else "config.json").parent
    for name in ("config.json", *ASSET_FILES):
        fetch_if_there(repo, name)
    if fetch_if_there(repo, "model.safetensors") is None:
        index = fetch_if_there(repo, "model.safetensors.index.json")
        if index is None:
            raise PapaganError(f"{repo} has no safetensors weights. For a GGUF, write {repo}:FILE.gguf.")
        for name in sorted(set(read_json(index).get("weight_map", {}).values())):
            _fetch(repo, name)
    if not (folder / "tokenizer.json").exists() and not any(folder.rglob("*.model")):
        _fetch_other_tokenizers(repo)
    return folder


def _fetch_other_tokenizers(repo: str) -> None:
    """SentencePiece models under other names. If there are none, loading the tokenizer says so."""
    from huggingface_hub import errors, list_repo_files

    with suppress(errors.HTTPError, errors.OfflineModeIsEnabled):
        for name in list_repo_files(repo):
            if name.endswith(".model"):
                _fetch(repo, name)


def _fetch_gguf(repo: str, name: str) -> Path:
    if split := _GGUF_PART.search(name):
        parts = [f"{name[: split.start()]}-{n + 1:05}-of-{split[1]}.gguf" for n in range(int(split[1]))]
        return [_fetch(repo, part) for part in parts][0]  # noqa: RUF015 (every part is needed)
    return _fetch(repo, name)


def _fetch(repo: str, name: str) -> Path:
    if (path := fetch_if_there(repo, name)) is None:
        raise PapaganError(
            f"Could not get {name} of {repo}: it is no local folder, and the hub has no such model or file, "
            "or cannot be reached. Check the name and the network."
        )
    return path


def fetch_if_there(repo: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, name))
    except errors.EntryNotFoundError:
        return None
    except errors.GatedRepoError:
        raise PapaganError(f"{repo} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from None
    except errors.RepositoryNotFoundError:
        raise PapaganError(
            f"{repo} is no local folder and no model on the hub. If it is private, set HF_TOKEN."
        ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise PapaganError(f"Could not fetch {name} of {repo}: {error}") from None
