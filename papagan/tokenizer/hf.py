"""A `tokenizer.json`: byte-level BPE, or pieces in SentencePiece's style."""

import codecs
import json
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import tokenizers

from papagan.errors import PapaganError
from papagan.files import read_text
from papagan.tokenizer.base import Tokenizer
from papagan.tokenizer.settings import AddedToken, Settings, read_settings

BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_KNOWN_DECODERS = {"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


def _byte_level_alphabet() -> str:
    """Byte-level BPE spells printable bytes as themselves, and the others as the letters from U+0100 on."""
    others = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 0x20]
    return "".join(chr(0x100 + others.index(byte) if byte in others else byte) for byte in range(256))


_BYTE_OF_LETTER = {ord(letter): byte for byte, letter in enumerate(_byte_level_alphabet())}


def read_json_tokenizer(folder: Path, settings: Settings) -> tokenizers.Tokenizer:
    """The library's tokenizer, with the tokens that only the other files list."""
    path = folder / "tokenizer.json"
    text = read_text(path)
    try:
        inner = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise PapaganError(f"{path} is not a tokenizer: {error}.") from None
    _add_tokens(inner, settings)
    return inner


def _add_tokens(inner: tokenizers.Tokenizer, settings: Settings) -> None:
    settings.check_added_ids(inner.get_vocab_size(with_added_tokens=False))
    known = inner.get_added_tokens_decoder()
    new = {token: added for token, added in settings.added_tokens.items() if token not in known}
    for piece in settings.special_markers:
        token = inner.token_to_id(piece)
        if token is not None and token not in known:
            new.setdefault(token, AddedToken(piece, special=True))
    if not new:
        return
    # The library numbers new tokens in order, so gaps are filled.
    for token in range(inner.get_vocab_size(), max(new)):
        new.setdefault(token, AddedToken(f"<|unused_{token}|>", special=True))
    inner.add_tokens([tokenizers.AddedToken(**vars(new[token])) for token in sorted(new)])
    for token, added in new.items():
        if inner.token_to_id(added.content) != token:
            raise added.misplaced(token)


class JsonTokenizer(Tokenizer):
    def __init__(self, inner: tokenizers.Tokenizer, settings: Settings) -> None:
        self._inner = inner
        inner.no_padding()
        inner.no_truncation()
        # The cache takes up to 60 MB for each thread that encodes, and saves only about a tenth of the time.
        if isinstance(inner.model, tokenizers.models.BPE | tokenizers.models.Unigram):
            inner.model._resize_cache(0)
        inner.encode_special_tokens = True  # that is, read their spellings as text
        self._read_vocabulary()
        self._read_roles(settings)
        self._read_prefix(settings)
        # Some tokenizers treat the start of the input specially. This stands in for the token before a later part.
        self._stand_in = f"<{secrets.token_hex(16)}>"
        inner.add_tokens([tokenizers.AddedToken(self._stand_in, normalized=False)])

    @classmethod
    def from_folder(cls, folder: Path) -> "JsonTokenizer":
        settings = read_settings(folder)
        tokenizer = cls(read_json_tokenizer(folder, settings), settings)
        tokenizer.folder = folder
        return tokenizer

    def _read_vocabulary(self) -> None:
        decoders = step_types(self._inner.decoder) or {"none"}
        if decoders - _KNOWN_DECODERS:
            raise PapaganError(f"The tokenizer's decoder ({', '.join(decoders - _KNOWN_DECODERS)}) is not implemented.")
        self.byte_level = "ByteLevel" in decoders
        vocabulary = self._inner.get_vocab()
        self.pieces = [""] * (max(vocabulary.values(), default=-1) + 1)
        for piece, token in vocabulary.items():
            self.pieces[token] = piece
        self.token_bytes = list(map(_from_byte_level if self.byte_level else _from_piece, self.pieces))
        listed = self._inner.get_added_tokens_decoder()
        for token, added in listed.items():
            self.token_bytes[token] = b"" if added.special else added.content.encode()
        self.control = {added.content: token for token, added in listed.items() if added.special}
        self.added = {added.content: token for token, added in listed.items() if not added.special}
        self.strips_left = {token for token, added in listed.items() if added.lstrip}
        self.strips_right = {token for token, added in listed.items() if added.rstrip}
        self._forbidden = set(self.control.values())
        with suppress(Exception):  # from a model that has no unknown token
            self._forbidden -= {unknown.id for unknown in self._inner.model.tokenize("\U0010fffd")}

    def _read_roles(self, settings: Settings) -> None:
        numbered = {role: token for role, token in settings.special_ids.items() if 0 <= token < len(self.pieces)}
        self.special_tokens = {role: self.pieces[token] for role, token in numbered.items()} | settings.special_tokens
        self.bos_id, self.eos_id = (
            self._inner.token_to_id(self.special_tokens[role]) if role in self.special_tokens else None
            for role in ("bos_token", "eos_token")
        )
        # As in transformers, the file's post-processor decides.
        self.add_bos = self._inner.encode("a").ids[:1] == [self.bos_id]

    def _read_prefix(self, settings: Settings) -> None:
        self.dummy_prefix = b"".join(self.token_bytes[token] for token in self._encode(["a"])[0]).startswith(b" ")
        only_spaces = step_types(self._inner.normalizer) <= {"Prepend", "Replace"}
        only_spaces &= step_types(self._inner.pre_tokenizer) <= {"Metaspace"}
        if settings.prepend_scheme and self.dummy_prefix and only_spaces:
            self._inner.normalizer = None
            self._inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace("▁", settings.prepend_scheme, split=False)
            self.dummy_prefix = settings.prepend_scheme != "never"
        if self.dummy_prefix:
            self.prepend_scheme = getattr(self._inner.pre_tokenizer, "prepend_scheme", None)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = [each.ids for each in self._inner.encode_batch_fast(texts, add_special_tokens=False)]
        return [ids if self._forbidden.isdisjoint(ids) else self._spell_out(ids) for ids in encoded]

    def _encode_after_marker(self, text: str) -> list[int]:
        return self._encode([self._stand_in + text])[0][1:]

    def _spell_out(self, ids: list[int]) -> list[int]:
        """A unigram model, or BPE that looks up whole words, can reach a control token without the added list."""
        spelled: list[int] = []
        for token in ids:
            letters = self.pieces[token] if token in self._forbidden else ""
            spelled += [each.id for letter in letters for each in self._inner.model.tokenize(letter)] or [token]
        return spelled


def step_types(component: Any) -> set[str]:
    """The names of the steps in one of the library's normalisers, pre-tokenizers or decoders."""
    if component is None:
        return set()
    state = json.loads(component.__getstate__())
    steps = state.get("decoders", state.get("normalizers", state.get("pretokenizers", [state])))
    return {step["type"] for step in steps}


def _from_byte_level(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_OF_LETTER)[0]
    except UnicodeEncodeError:
        return piece.encode()


def _from_piece(piece: str) -> bytes:
    byte = BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
