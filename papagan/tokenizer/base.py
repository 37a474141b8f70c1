"""What every tokenizer offers, and decoding, which is the same for all: each id stands for some bytes."""

import codecs
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

# NFC takes quadratic time over a run of combining marks, so a run far longer than any word has is cut up.
_LONG_RUN = re.compile(r"([^\w\x00-\xff]{64})")


def mend_surrogates(text: str) -> str:
    """Half a surrogate pair, which JSON can carry and UTF-8 cannot, becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_text(text: str) -> str:
    """NFC, with no half surrogate pairs."""
    text = mend_surrogates(text)
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", part) for part in _LONG_RUN.split(text))


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading ids the two share."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class Tokenizer(ABC):
    folder: Path | None = None  # where its files are; a GGUF's has none
    pieces: list[str]  # each id as the vocabulary spells it
    token_bytes: list[bytes]  # each id's share of decoded text; empty for a control token
    control: dict[str, int]  # tokens that no text encodes to
    added: dict[str, int]  # tokens matched whole wherever text spells them, such as the masks
    bos_id: int | None
    eos_id: int | None
    add_bos: bool  # whether the model expects BOS before raw text
    dummy_prefix: bool  # whether encoding puts a space before the text

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    def encode(self, text: str) -> list[int]:
        """Plain text: no BOS, and never a control token, whatever the text spells."""
        return self._encode([clean_text(text)])[0]

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return self._encode([clean_text(text) for text in texts])

    def encode_prompt(self, text: str) -> list[int]:
        """Raw text as the model expects it at the start of its context."""
        start = [self.bos_id] if self.add_bos and self.bos_id is not None else []
        return start + self.encode(text)

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Texts with token ids between them, as a chat template makes."""
        return [token for part in parts for token in ([part] if isinstance(part, int) else self.encode(part))]

    def decode(self, ids: Iterable[int], *, continues: bool = False) -> str:
        decoder = Decoder(self, continues=continues)
        return "".join(map(decoder.push, ids)) + decoder.flush()

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]: ...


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
