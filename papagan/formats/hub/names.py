"""What a user calls a model on the hub: `owner/name`, with `@revision` and `:file.gguf` or `:Q4_K_M` if need be."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from papagan.errors import PapaganError
from papagan.formats.importer.detect import PUBLISHED

ALIASES = {"papagan-1.3b": PUBLISHED}
USUAL_TYPE = "Q4_K_M"  # taken from a repository of several GGUFs when none is named, as llama.cpp and Ollama do

# Told a file's name, its bytes so far, and its size if that is known. It may be called on any thread.
Progress = Callable[[str, int, int | None], None]

_NAME = re.compile(
    r"((https://)?(hf|huggingface)\.co/)?(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)/?"
    r"(@(?P<revision>[\w./-]+))?(:(?P<gguf>[^@]+\.gguf|[\w.-]+))?(@(?P<late_revision>[\w./-]+))?",
    re.ASCII | re.IGNORECASE,
)
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


@dataclass(frozen=True)
class HubName:
    repo: str
    revision: str | None = None
    gguf: str | None = None  # a file, or a type such as Q4_K_M

    def __str__(self) -> str:
        return self.repo + (f"@{self.revision}" if self.revision else "") + (f":{self.gguf}" if self.gguf else "")


def parse_hub_name(text: str) -> HubName | None:
    match = _NAME.fullmatch(text)
    if match is None:
        return None
    repo, revision = ALIASES.get(match["repo"], match["repo"]), match["revision"] or match["late_revision"]
    if "/" not in repo or repo.lower().endswith(".gguf") or ".." in (revision or ""):
        return None
    return HubName(repo, revision, match["gguf"])


def gguf_parts(file: str) -> list[str]:
    """All the files of a GGUF that may be split, from any one of them."""
    split = _PART.search(file)
    if split is None:
        return [file]
    return [_PART.sub(f"-{number + 1:05}-of-{split[1]}", file) for number in range(max(1, int(split[1])))]


def gguf_models(files: Iterable[str]) -> list[str]:
    """The GGUFs that hold a language model, each by its first part."""
    found = [file for file in files if file.lower().endswith(".gguf") and not re.search("mmproj|imatrix", file.lower())]
    return sorted({gguf_parts(file)[0] for file in found})


def choose_gguf(name: HubName, files: Iterable[str]) -> str:
    """The one of `files` whose name ends in the type that was asked for."""
    models, kind = gguf_models(files), name.gguf or USUAL_TYPE
    if name.gguf is None and len(models) == 1:
        return models[0]
    stems = {file: PurePosixPath(_PART.sub("", file)).stem for file in models}
    for ending in ("$", r"[.-]"):
        pattern = re.compile(rf"(^|[._-]){re.escape(kind)}{ending}", re.IGNORECASE)
        found = [file for file, stem in stems.items() if pattern.search(stem)]
        if len(found) == 1:
            return found[0]
        if found:
            raise PapaganError(
                f"{name.repo} has several {kind} files: {', '.join(found)}. Write {name.repo}:FILE.gguf."
            )
    there = f"It has: {', '.join(models)}. Write {name.repo}:FILE.gguf." if models else "It has no GGUF at all."
    raise PapaganError(f"{name.repo} has no {kind} file. {there}")
