"""A shard folder, memory-mapped."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from papagan.errors import PapaganError
from papagan.tokenizer import Tokenizer, load_tokenizer
from papagan_training.common.digests import digest
from papagan_training.shards.manifest import SPLITS, Shard, Split, read_manifest


class Tokens:
    """Several files read as one long array."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = arrays
        self._starts = [0, *accumulate(map(len, arrays))]

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, count: int) -> np.ndarray:
        """`count` ids as int64, going round from the end to the start."""
        ids = np.empty(count, np.int64)
        filled = 0
        while filled < count:
            position = (start + filled) % len(self)
            file = bisect_right(self._starts, position) - 1
            part = self._arrays[file][position - self._starts[file] :][: count - filled]
            ids[filled : filled + len(part)] = part
            filled += len(part)
        return ids


class Shards:
    """`folder` holds the tokenizer's files too, so it serves as a tokenizer folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self._arrays = {
            shard.file: self._map(shard)
            for source in self.manifest.sources.values()
            for split in SPLITS
            for shard in source.stream(split).shards
        }

    def _map(self, shard: Shard) -> np.ndarray:
        path, dtype = self.folder / shard.file, np.dtype(self.manifest.dtype)
        if not path.is_file():
            raise PapaganError(f"{path} is missing. Copy the shard folder again, or pack anew.")
        size, expected = path.stat().st_size, shard.tokens * dtype.itemsize
        if size != expected:
            raise PapaganError(f"{path} has {size:,} bytes, not {expected:,}. Copy it again, or pack anew.")
        return np.asarray(np.memmap(path, dtype, "r"))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.folder)
        self.check_tokenizer(tokenizer)
        return tokenizer

    def check_tokenizer(self, tokenizer: Tokenizer) -> None:
        """Raise unless the ids here mean to `tokenizer` what they meant when they were packed."""
        # Tokens added after the last id that was packed change no meaning.
        if digest(tokenizer.pieces[: self.manifest.vocab_size]) != self.manifest.tokenizer_hash:
            raise PapaganError(
                f"{self.folder} was packed with another tokenizer than the one in {tokenizer.folder}. "
                f"Pack the text again with --tokenizer {tokenizer.folder}."
            )

    def stream(self, split: Split, sources: Iterable[str] | None = None) -> Tokens:
        """The documents of these sources, or of all, end to end."""
        known = self.manifest.sources
        shards = [
            shard for name in (known if sources is None else sources) for shard in known[name].stream(split).shards
        ]
        return Tokens([self._arrays[shard.file] for shard in shards])

    def tokens(self, split: Split) -> int:
        return sum(source.stream(split).tokens for source in self.manifest.sources.values())

    def characters(self, ids: np.ndarray) -> int:
        """How many characters begin in these tokens."""
        return int(self._characters_of_token[ids].sum())

    @cached_property
    def _characters_of_token(self) -> np.ndarray:
        # Every byte begins a character but UTF-8's continuation bytes, 10xxxxxx.
        return np.array([sum(byte >> 6 != 2 for byte in data) for data in self.tokenizer.token_bytes])
