"""How many tokens different tokenizers need for the same text."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tokenizers
from sentencepiece import SentencePieceProcessor

from papagan.checkpoint.locate import is_gguf
from papagan.errors import PapaganError, needs_extra
from papagan.formats.assets import read_assets
from papagan.tokenizer import clean_text
from papagan_training.common.find_tokenizer import find_tokenizer
from papagan_training.common.sources import batches, listed_source


@dataclass(frozen=True)
class Encoder:
    """Any tokenizer, for counting. The libraries are called directly, since they read more kinds than we serve."""

    vocab_size: int
    encode: Callable[[list[str]], list[list[int]]]
    unknown_id: int | None = None


@dataclass(frozen=True)
class Comparison:
    tokenizer: str
    source: str | None  # None: all of the text
    vocab_size: int
    characters: int
    words: int  # between white space
    tokens: int
    unknown_tokens: int
    characters_per_token: float
    tokens_per_word: float


def compare(names: Sequence[str], texts: Iterable[tuple[str, str]]) -> list[Comparison]:
    """A row for each tokenizer on all of the (source, text) pairs, and then on each source."""
    encoders = {name: open_encoder(name) for name in names}
    sources: dict[str, Counter[str | tuple[str, str]]] = {}
    for batch in batches((source, clean_text(text)) for source, text in texts):
        counts = [sources.setdefault(listed_source(source, sources, ()), Counter()) for source, _ in batch]
        for count, (_, text) in zip(counts, batch, strict=True):
            count.update(characters=len(text), words=len(text.split()))
        for name, encoder in encoders.items():
            for count, ids in zip(counts, encoder.encode([text for _, text in batch]), strict=True):
                count[name, "tokens"] += len(ids)
                count[name, "unknown"] += 0 if encoder.unknown_id is None else ids.count(encoder.unknown_id)
    total = sum(sources.values(), Counter())
    if not total["words"]:
        raise PapaganError("The input holds no text.")
    return [
        Comparison(
            tokenizer=name,
            source=source,
            vocab_size=encoder.vocab_size,
            characters=count["characters"],
            words=count["words"],
            tokens=count[name, "tokens"],
            unknown_tokens=count[name, "unknown"],
            characters_per_token=count["characters"] / max(1, count[name, "tokens"]),
            tokens_per_word=count[name, "tokens"] / max(1, count["words"]),
        )
        for source, count in [(None, total), *sorted(sources.items())]
        for name, encoder in encoders.items()
    ]


def open_encoder(name: str) -> Encoder:
    encoder = None if Path(name).exists() else _tiktoken(name)
    if encoder:
        return encoder
    path = find_tokenizer(name)
    if path.is_dir():
        files = [path / file for file in ("tokenizer.json", "tokenizer.model") if (path / file).exists()]
        if not files:
            raise PapaganError(f"{path} has neither tokenizer.json nor tokenizer.model.")
        path = files[0]
    if is_gguf(path):
        tokenizer = read_assets(path).tokenizer
        return Encoder(tokenizer.vocab_size, tokenizer.encode_batch)
    try:
        return _json(path) if path.suffix.lower() == ".json" else _sentencepiece(path)
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise PapaganError(f"{path} is not a tokenizer.json, a SentencePiece model or a GGUF ({error}).") from None


def _json(path: Path) -> Encoder:
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # that is, read their spellings as text
    return Encoder(
        tokenizer.get_vocab_size(),
        lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)],
        tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>"),
    )


def _sentencepiece(path: Path) -> Encoder:
    processor = SentencePieceProcessor(model_proto=path.read_bytes())
    return Encoder(processor.vocab_size(), processor.encode, processor.unk_id())


def _tiktoken(name: str) -> Encoder | None:
    with needs_extra("train"):
        import tiktoken
    known = [each for each in tiktoken.list_encoding_names() if each in (name, f"{name}_base")]
    if not known:
        return None
    try:
        encoding = tiktoken.get_encoding(known[0])
    except (OSError, ValueError) as error:
        raise PapaganError(
            f"tiktoken could not fetch {known[0]} ({type(error).__name__}). It needs the network once, "
            "or TIKTOKEN_CACHE_DIR set to a copy of another machine's cache."
        ) from None
    return Encoder(encoding.n_vocab, encoding.encode_ordinary_batch)
