"""What every tokenizer offers, and decoding, which is the same for all: each id stands for some bytes."""

import codecs
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from papagan.tokenizer.settings import PrependScheme

# NFC takes quadratic time over a run of combining marks, so a run far longer than any word has is cut up.
_LONG_RUN = re.compile(r"([^\w\x00-\xff]{64})")
# The libraries take about 200 bytes for each byte that they encode, so longer text goes to them in chunks.
_CHUNK = 16_384
_LAST_WORD_END = re.compile(r"(?s:.*)\S(?= \S)")


def mend_surrogates(text: str) -> str:
    """Half a surrogate pair, which JSON can carry and UTF-8 cannot, becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_text(text: str) -> str:
    """NFC, with no half surrogate pairs."""
    if text.isascii():
        return text
    text = mend_surrogates(text)
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", part) for part in _LONG_RUN.split(text))


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """How many leading items the two share."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class Markers:
    """Finds tokens in text by their spelling."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = {piece: token for piece, token in ids.items() if piece}
        spellings = "|".join(map(re.escape, sorted(self.ids, key=len, reverse=True)))
        self.pattern = re.compile(f"({spellings or '(?!)'})")

    def split(self, text: str) -> list[str | int]:
        return [self.ids[part] if n % 2 else part for n, part in enumerate(self.pattern.split(text)) if part]


class Tokenizer(ABC):
    folder: Path | None = None  # where its files are; a GGUF's has none
    pieces: list[str]  # each id as the vocabulary spells it
    token_bytes: list[bytes]  # each id's share of decoded text; empty for a control token
    control: dict[str, int]  # tokens that no text encodes to
    added: dict[str, int]  # tokens matched whole wherever text spells them, such as the masks
    special_tokens: dict[str, str]  # by role, as chat templates name them: bos_token, pad_token and so on
    bos_id: int | None
    eos_id: int | None
    add_bos: bool  # whether the model expects BOS before raw text
    dummy_prefix: bool  # whether encoding puts a space before the text
    prepend_scheme: PrependScheme | None = None  # where it does, if not before every text as in SentencePiece
    strips_left: Collection[int] = ()  # markers that swallow the white space before them
    strips_right: Collection[int] = ()

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    def encode(self, text: str) -> list[int]:
        """Plain text: no BOS, and never a control token, whatever the text spells."""
        return self.encode_parts([text])

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return self._encode([clean_text(text) for text in texts])

    def encode_prompt(self, text: str, parse_special: bool | None = None) -> list[int]:
        """Raw text as the model expects it at the start of its context.

        Control tokens are read if `parse_special` says so or, by default, if the text opens with one.
        """
        if parse_special is None:
            parse_special = text.startswith(tuple(self.control))
        ids = self.encode_parts(self._control_markers.split(text) if parse_special else [text])
        if self.add_bos and self.bos_id is not None and not (parse_special and ids[:1] == [self.bos_id]):
            ids.insert(0, self.bos_id)
        return ids

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Texts with token ids between them, as a chat template makes. No token spans two texts."""
        ids: list[int] = []
        for before, part, after in zip([None, *parts], parts, [*parts[1:], None], strict=False):
            if isinstance(part, int):
                ids.append(part)
                continue
            text = part.lstrip() if before in self.strips_right else part
            text = text.rstrip() if after in self.strips_left else text
            for n, chunk in enumerate(_chunks(clean_text(text))):
                if n:
                    ids += map(self._all_ids.__getitem__, self._encode_continuation(chunk))
                elif isinstance(before, str):
                    ids += self._encode_continuation(chunk)
                elif before is None:
                    ids += self._encode([chunk])[0]
                else:
                    ids += self._encode_after_marker(chunk)
        return ids

    def decode(self, ids: Iterable[int], *, continues: bool = False) -> str:
        decoder = Decoder(self, continues=continues)
        return "".join(map(decoder.push, ids)) + decoder.flush()

    def show(self, pieces: Iterable[str]) -> None:
        """Let these control tokens decode to their spelling. Text still never encodes to them."""
        for piece in pieces:
            self.token_bytes[self.control[piece]] = piece.encode()

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]: ...

    def _encode_after_marker(self, text: str) -> list[int]:
        return self._encode([text])[0]

    def _encode_continuation(self, text: str) -> list[int]:
        """With no dummy prefix: the text is encoded after a character that does not merge with it."""
        for lead in "a\n0":
            before, ids = self._encode([lead])[0], self._encode([lead + text])[0]
            if ids[: len(before)] == before:
                return ids[len(before) :]
        return self._encode([text])[0]

    @cached_property
    def _control_markers(self) -> Markers:
        return Markers(self.control)

    @cached_property
    def _all_ids(self) -> list[int]:
        """A long text's ids point at these, and so take 8 bytes each and not 40."""
        return list(range(self.vocab_size))


def _chunks(text: str) -> Iterator[str]:
    """Cut between words, where no token spans the cut. A chunk with no such place is cut at its end."""
    start = 0
    while len(text) - start > _CHUNK:
        word_end = _LAST_WORD_END.match(text, start, start + _CHUNK)
        end = word_end.end() if word_end else start + _CHUNK
        yield text[start:end]
        start = end
    if text:
        yield text[start:]


class Decoder:
    """Ids to text one at a time, holding back the bytes of an unfinished character.

    Text that `continues` other text keeps its first space; otherwise that space is the dummy prefix.
    """

    def __init__(self, tokenizer: Tokenizer, *, continues: bool = False) -> None:
        self._bytes = tokenizer.token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._drop_space = tokenizer.dummy_prefix and not continues

    def push(self, token: int) -> str:
        data = self._bytes[token]
        if self._drop_space and data:
            data, self._drop_space = data.removeprefix(b" "), False
        return self._utf8.decode(data)

    def flush(self) -> str:
        return self._utf8.decode(b"", final=True)
