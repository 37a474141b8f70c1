"""The models in the hub's cache, which every program that uses `huggingface_hub` shares."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import CachedRevisionInfo, HFCacheInfo, constants, scan_cache_dir

from papagan.errors import PapaganError
from papagan.files import optional_json
from papagan.formats.encoder.config import is_encoder, read_encoder_config, read_settings
from papagan.formats.folder.config import read_config
from papagan.formats.folder.names import weight_names
from papagan.formats.hub.names import HubName, choose_gguf, gguf_models, gguf_parts
from papagan.formats.importer.cache import import_folder
from papagan.formats.importer.detect import is_foreign


@dataclass(frozen=True)
class CachedModel:
    name: str  # as `papagan serve` and `papagan rm` take it
    kind: str  # chat, base, embedding, reranker, gguf, imported or "to import"
    bytes: int
    fetched: float  # seconds since the epoch
    path: Path


def cached_models() -> list[CachedModel]:
    """Those that are whole and that we can run."""
    found = []
    for repo in _scan().repos:
        for revision in repo.revisions if repo.repo_type == "model" else ():
            label = None if "main" in revision.refs else min(revision.refs, default=revision.commit_hash)
            sizes, folder = _sizes(revision), revision.snapshot_path
            ggufs = gguf_models(sizes)
            for file in ggufs:
                if sizes.keys() >= set(gguf_parts(file)):
                    name, size = HubName(repo.repo_id, label, file), sum(sizes[part] for part in gguf_parts(file))
                    found.append(CachedModel(str(name), "gguf", size, revision.last_modified, folder / file))
            with suppress(PapaganError):
                name = HubName(repo.repo_id, label)
                size = sum(size for file, size in sizes.items() if not file.lower().endswith(".gguf"))
                found.append(CachedModel(str(name), _kind(folder), size, revision.last_modified, folder))
    return sorted(found, key=lambda model: model.name.lower())


def cached_files(name: HubName) -> list[str]:
    """Of the commit that `name` last stood for."""
    wanted = HubName(name.repo, name.revision or "main")
    return [file for revision in _revisions(_scan(), wanted) for file in _sizes(revision)]


def remove_cached(name: HubName) -> int:
    """Delete a GGUF, a revision or all revisions, with what was imported from them. Returns the bytes freed."""
    cache = _scan()
    revisions = _revisions(cache, name)
    files = [file for revision in revisions for file in _sizes(revision)]
    is_type = name.gguf is not None and not name.gguf.lower().endswith(".gguf")
    parts = gguf_parts(choose_gguf(name, files) if is_type and gguf_models(files) else name.gguf or "")
    if not revisions or (name.gguf and not set(parts) & set(files)):
        raise PapaganError(f"{name} is not in the cache. `papagan list` shows what is.")
    freed = 0
    if name.gguf:
        paths = {revision.snapshot_path / part for revision in revisions for part in parts}
        plan = cache.delete_files(*(file for each in revisions for file in each.files if file.file_path in paths))
    else:
        for imported in (import_folder(revision.snapshot_path) for revision in revisions):
            if imported.exists():
                freed += sum(path.stat().st_size for path in imported.rglob("*"))
                shutil.rmtree(imported)
        # Forks of a repository share its commits, and the library deletes a commit wherever it finds it first.
        own = frozenset(repo for repo in cache.repos if repo.repo_type == "model" and repo.repo_id == name.repo)
        plan = replace(cache, repos=own).delete_revisions(*(revision.commit_hash for revision in revisions))
    plan.execute()
    return freed + plan.expected_freed_size


def _scan() -> HFCacheInfo:
    Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
    return scan_cache_dir(constants.HF_HUB_CACHE)


def _revisions(cache: HFCacheInfo, name: HubName) -> list[CachedRevisionInfo]:
    repos = [repo for repo in cache.repos if repo.repo_type == "model" and repo.repo_id == name.repo]
    revisions = [revision for repo in repos for revision in repo.revisions]
    return [each for each in revisions if name.revision in (None, each.commit_hash, *each.refs)]


def _sizes(revision: CachedRevisionInfo) -> dict[str, int]:
    return {file.file_path.relative_to(revision.snapshot_path).as_posix(): file.size_on_disk for file in revision.files}


def _kind(folder: Path) -> str:
    if is_foreign(folder):
        return "imported" if import_folder(folder).exists() else "to import"
    if not all((folder / name).exists() for name in weight_names(folder)):
        raise PapaganError("The weights are not all there.")
    if is_encoder(folder):
        return read_settings(folder, read_encoder_config(folder)).kind
    read_config(folder)
    settings = optional_json(folder / "tokenizer_config.json")
    return "chat" if (folder / "chat_template.jinja").exists() or settings.get("chat_template") else "base"
