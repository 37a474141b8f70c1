"""A `tokenizer.json`: byte-level BPE, or pieces in SentencePiece's style."""

import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.tokenizer.base import Tokenizer

BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_KNOWN_DECODERS = {"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE spells printable bytes as themselves, and the others as the letters from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: byte for byte in printable} | {0x100 + n: byte for n, byte in enumerate(others)}


_ALPHABET = _byte_level_alphabet()


class JsonTokenizer(Tokenizer):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "tokenizer.json"
        raw = read_json(path)
        try:
            self._inner = tokenizers.Tokenizer.from_str(json.dumps(raw))
        except Exception as error:  # the library raises nothing narrower
            raise PapaganError(f"{path} is not a tokenizer: {error}.") from None
        self._inner.no_padding()
        self._inner.no_truncation()
        self._added = self._inner.get_added_tokens_decoder()
        self._read_vocabulary(raw)
        self._read_bos_and_eos(folder)
        self._inner.encode_special_tokens = True  # that is, read their spellings as text
        # Some tokenizers treat the start of the input specially. This stands in for the token before a later part.
        self._stand_in = f"<{secrets.token_hex(16)}>"
        self._inner.add_tokens([tokenizers.AddedToken(self._stand_in, normalized=False)])

    def _read_vocabulary(self, raw: dict[str, Any]) -> None:
        decoder = raw.get("decoder") or {"type": "none"}
        steps = {step["type"]: step for step in decoder.get("decoders", [decoder])}
        if unknown := set(steps) - _KNOWN_DECODERS:
            raise PapaganError(f"{self.folder}: the tokenizer's decoder ({', '.join(unknown)}) is not implemented.")
        vocabulary = self._inner.get_vocab()
        self.pieces = [""] * (max(vocabulary.values()) + 1)
        for piece, token in vocabulary.items():
            self.pieces[token] = piece
        spell = _from_byte_level if "ByteLevel" in steps else _from_piece
        self.token_bytes = [spell(piece) for piece in self.pieces]
        for token, added in self._added.items():
            self.token_bytes[token] = b"" if added.special else added.content.encode()
        self.control = {added.content: token for token, added in self._added.items() if added.special}
        self.added = {added.content: token for token, added in self._added.items() if not added.special}
        self._forbidden = set(self.control.values()) - {vocabulary.get(raw["model"].get("unk_token"))}
        self._forbidden.discard(raw["model"].get("unk_id"))
        first = self._inner.encode("a", add_special_tokens=False).ids
        self.dummy_prefix = b"".join(self.token_bytes[token] for token in first).startswith(b" ")

    def _read_bos_and_eos(self, folder: Path) -> None:
        settings: dict[str, Any] = {}
        for name in ("config.json", "special_tokens_map.json", "tokenizer_config.json"):
            if (folder / name).exists():
                settings |= {key: value for key, value in read_json(folder / name).items() if value is not None}

        def named(role: str) -> int | None:
            token = settings.get(f"{role}_token")
            if token is not None:
                return self._inner.token_to_id(token["content"] if isinstance(token, dict) else token)
            number = settings.get(f"{role}_token_id")
            return number if isinstance(number, int) and 0 <= number < len(self.pieces) else None

        self.bos_id, self.eos_id = named("bos"), named("eos")
        # As in transformers, the file's post-processor decides.
        self.add_bos = self._inner.encode("a").ids[:1] == [self.bos_id]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = [each.ids for each in self._inner.encode_batch_fast(texts, add_special_tokens=False)]
        return [ids if self._forbidden.isdisjoint(ids) else self._spell_out(ids) for ids in encoded]

    def _spell_out(self, ids: list[int]) -> list[int]:
        """A unigram model, or BPE that looks up whole words, can reach a control token without the added list."""
        spelled: list[int] = []
        for token in ids:
            letters = self.pieces[token] if token in self._forbidden else ""
            spelled += [each.id for letter in letters for each in self._inner.model.tokenize(letter)] or [token]
        return spelled

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        ids: list[int] = []
        for before, part, after in zip([None, *parts], parts, [*parts[1:], None], strict=False):
            if isinstance(part, int):
                ids.append(part)
                continue
            if before in self._added and self._added[before].rstrip:
                part = part.lstrip()
            if after in self._added and self._added[after].lstrip:
                part = part.rstrip()
            ids += self.encode(part) if before is None else self.encode(self._stand_in + part)[1:]
        return ids


def _from_byte_level(piece: str) -> bytes:
    return b"".join(bytes([_ALPHABET[ord(c)]]) if ord(c) in _ALPHABET else c.encode() for c in piece)


def _from_piece(piece: str) -> bytes:
    byte = BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
