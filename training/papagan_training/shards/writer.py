"""From texts to a shard folder."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from papagan.errors import PapaganError
from papagan.files import require_free, write_aside, write_json
from papagan.formats.assets import TOKENIZER_FILES
from papagan.tokenizer import Tokenizer, clean_text, load_tokenizer
from papagan_training.common.sources import batches, check_weights, listed_source
from papagan_training.shards.manifest import (
    MANIFEST,
    Manifest,
    Shard,
    Source,
    Split,
    Stream,
    tokenizer_hash,
)
from papagan_training.shards.split import split_documents

SHARD_TOKENS = 2**28

Batch = list[tuple[Split, str, str]]


def write_shards(
    out: Path,
    tokenizer: Tokenizer,
    documents: Iterable[tuple[str, str]],
    *,
    validation: float = 0.01,
    weights: Mapping[str, float] | None = None,
    shard_tokens: int = SHARD_TOKENS,
    job: str = "",
) -> Manifest:
    """Encode (source, text) pairs into `out`, which must be absent or empty. Blank texts are passed over."""
    weights = weights or {}
    check_weights(weights)
    require_free(out)
    if tokenizer.eos_id is None:
        raise PapaganError(f"The tokenizer in {tokenizer.folder} has no end token to put after documents.")
    manifest = Manifest(
        dtype="<u2" if tokenizer.vocab_size <= 2**16 else "<u4",
        vocab_size=tokenizer.vocab_size,
        bos_id=tokenizer.bos_id if tokenizer.add_bos else None,
        eos_id=tokenizer.eos_id,
        tokenizer_hash=tokenizer_hash(tokenizer),
        job=job,
        sources={},
    )
    texts = ((source, clean_text(text)) for source, text in documents if text and not text.isspace())
    with write_aside(out) as draft:
        draft.mkdir()
        _copy_tokenizer(tokenizer, draft)
        streams = _Streams(draft, manifest, weights, shard_tokens)
        for batch, encoded in _encode(tokenizer, batches(split_documents(texts, validation))):
            streams.write(batch, encoded)
        if not manifest.sources:
            raise PapaganError("The input holds no text.")
        manifest.sources = dict(sorted(manifest.sources.items()))
        write_json(draft / MANIFEST, manifest.model_dump())
    return manifest


def _copy_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    if tokenizer.folder is None:
        raise PapaganError("A GGUF's vocabulary cannot be packed with. Name a tokenizer folder or a model folder.")
    for name in TOKENIZER_FILES:
        if (tokenizer.folder / name).exists():
            shutil.copyfile(tokenizer.folder / name, folder / name)
    copy = load_tokenizer(folder)
    if (copy.bos_id, copy.eos_id) != (tokenizer.bos_id, tokenizer.eos_id):  # only a model's config.json named them
        ends = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
        spelled = {role: tokenizer.pieces[token] for role, token in ends.items() if token is not None}
        write_json(folder / "special_tokens_map.json", spelled)


def _encode(tokenizer: Tokenizer, pending: Iterable[Batch]) -> Iterator[tuple[Batch, list[list[int]]]]:
    """The tokenizer spreads a batch over all cores, outside the interpreter; the next is read meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        running = []
        for batch in pending:
            running.append((batch, pool.submit(tokenizer.encode_batch, [text for _, _, text in batch])))
            if len(running) > 1:
                done, future = running.pop(0)
                yield done, future.result()
        yield from ((done, future.result()) for done, future in running)


class _Streams:
    """Appends documents to their streams' files, and keeps the manifest in step."""

    def __init__(self, folder: Path, manifest: Manifest, weights: Mapping[str, float], shard_tokens: int) -> None:
        self._folder, self._manifest, self._weights, self._shard_tokens = folder, manifest, weights, shard_tokens
        self._hashes: dict[str, hashlib._Hash] = {}

    def write(self, batch: Batch, encoded: list[list[int]]) -> None:
        manifest = self._manifest
        start = [] if manifest.bos_id is None else [manifest.bos_id]
        pending: dict[tuple[Split, str], list[int]] = {}
        for (split, source, text), ids in zip(batch, encoded, strict=True):
            name = self._name(source)
            stream = manifest.sources[name].stream(split)
            stream.documents += 1
            stream.characters += len(text)
            tokens = pending.setdefault((split, name), [])
            tokens += start
            tokens += ids
            tokens.append(manifest.eos_id)
            if len(tokens) >= self._shard_tokens:
                self._append(split, stream, pending.pop((split, name)))
        for (split, name), tokens in pending.items():
            self._append(split, manifest.sources[name].stream(split), tokens)

    def _name(self, source: str) -> str:
        sources = self._manifest.sources
        source = listed_source(source, sources, self._weights)
        if source not in sources:
            sources[source] = Source(weight=self._weights.get(source, 1.0))
        return source

    def _append(self, split: Split, stream: Stream, tokens: list[int]) -> None:
        if not stream.shards or stream.shards[-1].tokens >= self._shard_tokens:
            file = f"{split}-{len(self._hashes):05}.bin"
            self._hashes[file] = hashlib.sha256()
            stream.shards.append(Shard(file=file, tokens=0, sha256=""))
        shard = stream.shards[-1]
        data = np.array(tokens, self._manifest.dtype).tobytes()
        with (self._folder / shard.file).open("ab") as file_object:
            file_object.write(data)
        self._hashes[shard.file].update(data)
        shard.tokens += len(tokens)
        shard.sha256 = self._hashes[shard.file].hexdigest()
