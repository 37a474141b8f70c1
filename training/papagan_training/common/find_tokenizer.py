"""From what a user calls a tokenizer to its files."""

from pathlib import Path

from papagan.checkpoint.locate import BUILT_IN
from papagan.errors import PapaganError
from papagan.formats.assets import TOKENIZER_FILES
from papagan.formats.hub.names import parse_hub_name
from papagan.formats.hub.repository import Repository


def find_tokenizer(name: str) -> Path:
    """A local file or folder, or the folder of a hub model's tokenizer, fetched without the weights."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    if name in BUILT_IN:
        return BUILT_IN[name]
    hub_name = parse_hub_name(name)
    if hub_name is not None:
        repository = Repository(hub_name)
        for file in TOKENIZER_FILES[:2]:
            found = repository.find(file)
            if found:
                for other in (*TOKENIZER_FILES, "config.json"):
                    repository.find(other)
                return found.parent
        if repository.outage:
            raise repository.lacks("tokenizer")
    raise PapaganError(f"There is no tokenizer at {name}. Give a tokenizer folder, a model folder or a hub id.")
