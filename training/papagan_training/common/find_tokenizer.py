"""From what a user calls a tokenizer to its files."""

import re
from pathlib import Path

from papagan.checkpoint.locate import ALIASES, BUILT_IN, Repository
from papagan.errors import PapaganError
from papagan.formats.assets import TOKENIZER_FILES


def find_tokenizer(name: str) -> Path:
    """A local file or folder, or the folder of a hub model's tokenizer, fetched without the weights."""
    if (path := Path(name).expanduser()).exists():
        return path
    if name in BUILT_IN:
        return BUILT_IN[name]
    repo = ALIASES.get(name, name)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo, re.ASCII):
        repository = Repository(repo)
        for file in TOKENIZER_FILES[:2]:
            if found := repository.find(file):
                for other in (*TOKENIZER_FILES, "config.json"):
                    repository.find(other)
                return found.parent
        if repository.unreachable:
            raise repository.lacks("tokenizer")
    raise PapaganError(f"There is no tokenizer at {name}. Give a tokenizer folder, a model folder or a hub id.")
