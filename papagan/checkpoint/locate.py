"""From what a user calls a model (a path, a hub id or an alias) to a folder or a GGUF file on disk."""

from pathlib import Path

from papagan.errors import PapaganError
from papagan.formats.hub.names import ALIASES, Progress, parse_hub_name
from papagan.formats.importer import imported
from papagan.formats.importer.detect import is_foreign

MINI = Path(__file__).parents[1] / "mini"
FIRST_MINI = MINI.with_name("mini-0.1")  # users' adapters and checkpoints may stand on its weights
BUILT_IN = {folder.name: folder for folder in (MINI, FIRST_MINI)}
MINI_NOTICE = (
    "This is mini, the built-in demonstration model: it greets and writes Turkish, but has no reliable knowledge. "
    "For a real model, run: papagan {command} papagan-1.3b (or name a model folder, a .gguf file or a hub id)."
)


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf" and not path.is_dir()


def locate(model: str | Path, progress: Progress | None = None, *, weights: bool = True) -> Path:
    """The model folder or GGUF file of `model`, fetched if it is on the hub and imported if its layout is foreign.

    Without `weights`, a hub model's folder may hold only its config and tokenizer, and nothing is imported.
    """
    path = fetch(model, progress, weights=weights)
    if weights and path.is_dir() and is_foreign(path):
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


def fetch(model: str | Path, progress: Progress | None = None, *, weights: bool = True) -> Path:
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
    name = parse_hub_name(str(model))
    if name is None:
        raise PapaganError(
            f"There is no model at {model}. Give a model folder, a .gguf file, a hub id (owner/name, with @revision "
            f"and :Q4_K_M or :file.gguf if need be) or one of: {', '.join([MINI.name, *ALIASES])}."
        )
    from papagan.formats.hub.download import download  # a local model starts without the hub's library

    return download(name, progress, weights=weights)
