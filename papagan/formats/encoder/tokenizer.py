"""Texts, and pairs of texts, as an encoder's ids."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tokenizers import BertWordPieceTokenizer, Regex, Tokenizer, models, normalizers, pre_tokenizers

from papagan.errors import PapaganError
from papagan.files import optional_json, read_text
from papagan.formats.encoder.config import EncoderSettings

VOCABULARY = "vocab.txt"
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Tokens(NamedTuple):
    ids: list[int]
    type_ids: list[int]


class _Stretch(NamedTuple):
    """A part of the model's input: one of the caller's texts, or else the control tokens `ids`."""

    text: int | None
    type_id: int
    ids: list[int]


class EncoderTokenizer:
    """Thread-safe. Texts are tokenised bare and framed afterwards, so that a query is read once for all its pairs."""

    def __init__(self, folder: Path, settings: EncoderSettings) -> None:
        self._tokenizer = _load(folder)
        self._max_tokens = settings.max_tokens
        self._lower_case = settings.lower_case
        self.vocab_size = self._tokenizer.get_vocab_size()
        probe = self._tokenizer.encode("a", "a" if settings.kind == "reranker" else None)
        tokens = zip(probe.sequence_ids, probe.type_ids, probe.ids, strict=True)
        runs = groupby(tokens, lambda token: token[:2])
        self._frame = [_Stretch(text, type_id, [token[2] for token in run]) for (text, type_id), run in runs]
        self.frame_tokens = probe.sequence_ids.count(None)
        if not 0 < self.frame_tokens < settings.max_tokens:
            raise PapaganError(f"The tokenizer in {folder} adds no start token, or leaves no room for text.")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without control tokens."""
        texts = [text.strip().lower() if self._lower_case else text.strip() for text in texts]
        return [each.ids for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def framed(self, *texts: list[int]) -> Tokens:
        """One text or a pair, between control tokens. What does not fit is cut off the longer one's end."""
        room = self._max_tokens - self.frame_tokens
        sizes = [room]
        if len(texts) == 2:
            shorter = min(*map(len, texts), room // 2)
            sizes = [shorter, room - shorter] if len(texts[0]) <= len(texts[1]) else [room - shorter, shorter]
        tokens = Tokens([], [])
        for text, type_id, control in self._frame:
            ids = control if text is None else texts[text][: sizes[text]]
            tokens.ids.extend(ids)
            tokens.type_ids.extend([type_id] * len(ids))
        return tokens


def _load(folder: Path) -> Tokenizer:
    tokenizer = _from_files(folder)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):  # transformers lets these outrank tokenizer.json
        raw = optional_json(folder / "tokenizer_config.json")
        if raw.get("tokenizer_class", "Bert").startswith("Bert"):
            for theirs in _BERT_SETTINGS.keys() & raw.keys():
                setattr(tokenizer.normalizer, _BERT_SETTINGS[theirs], raw[theirs])
    # What a user typed stays text. Unigram has its control tokens as ordinary pieces too, so their spelling is split.
    tokenizer.encode_special_tokens = True
    control = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    if control and isinstance(tokenizer.model, models.Unigram):
        starts = Regex("|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in control))
        steps = [tokenizer.pre_tokenizer, pre_tokenizers.Split(starts, "merged_with_previous")]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return tokenizer


def _from_files(folder: Path) -> Tokenizer:
    path = next((folder / name for name in ("tokenizer.json", VOCABULARY) if (folder / name).exists()), None)
    if path is None:
        raise PapaganError(f"{folder} has no tokenizer.json and no {VOCABULARY}. Save its tokenizer with transformers.")
    text = read_text(path)
    try:
        if path.name == VOCABULARY:
            pieces = text.removesuffix("\n").split("\n")
            text = BertWordPieceTokenizer({piece: token for token, piece in enumerate(pieces)}).to_str()
        return Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise PapaganError(f"{path} cannot be read as a tokenizer: {error}") from None
