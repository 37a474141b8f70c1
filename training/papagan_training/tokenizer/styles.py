"""The two kinds of tokenizer. Both have BOS at 1, EOS at 2 and the role markers at 17 and 18."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import sentencepiece
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from papagan.errors import PapaganError, needs_extra
from papagan.text.templates import USER_ID
from papagan.tokenizer.export import save_json_tokenizer, write_json_tokenizer
from papagan_training.common.text import MASKS
from papagan_training.tokenizer.sample import PASSAGE

CONTROL = [*(f"<|reserved{token}|>" for token in range(3, USER_ID)), "<|user|>", "<|assistant|>"]
POLYGLOT_MASKS = [MASKS["acc"], MASKS["tel"], MASKS["rrn"]]
# The capitals are rare enough to miss the coverage.
_TURKISH_LETTERS = "çğıöşüâîûÇĞİÖŞÜ"


def train_papagan(passages: list[str], vocab_size: int, folder: Path) -> None:
    """SentencePiece BPE, set so that sentencepiece, transformers and llama.cpp agree on the ids."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(passages),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            # llama.cpp applies no normalisation, and aborts on a character that it cannot spell.
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            byte_fallback=True,
            control_symbols=CONTROL,
            user_defined_symbols=list(MASKS.values()),
            allow_whitespace_only_pieces=True,
            split_digits=True,
            character_coverage=0.9999,
            required_chars=_TURKISH_LETTERS,
            max_sentence_length=4 * PASSAGE,
            num_threads=min(os.cpu_count() or 1, 16),
            minloglevel=2,
        )
    except RuntimeError as error:
        least = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if least:
            raise PapaganError(
                f"--vocab-size {vocab_size} is too small: the text's letters, bytes and markers need {least[1]}."
            ) from None
        raise PapaganError(f"SentencePiece could not train on this text: {error}") from None
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    write_json_tokenizer(folder)


def train_polyglot(passages: list[str], vocab_size: int, folder: Path) -> None:
    """Byte-level BPE that learns its merges inside morphemes. Only training needs the morphological analyser."""
    tokens = {"pad": "<|pad|>", "bos": "<|startoftext|>", "eos": "<|endoftext|>"}
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[*tokens.values(), *CONTROL],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=64,
        show_progress=False,
    )
    tokenizer.train_from_iterator(morphemes(passages), trainer)
    tokenizer.add_tokens([AddedToken(mask, normalized=False) for mask in POLYGLOT_MASKS])
    save_json_tokenizer(folder, tokenizer, tokens, add_bos=True)


def morphemes(passages: list[str]) -> Iterator[list[str]]:
    """Each passage cut after every morpheme that MeCab finds, with nothing lost but the masks."""
    with needs_extra("train"):
        import mecab_ko
    tagger = mecab_ko.Tagger("-Owakati")
    masks = re.compile("|".join(map(re.escape, POLYGLOT_MASKS)))

    def cut(text: str) -> list[str]:
        ends = [0]
        for surface in tagger.parse(text).split():
            start = text.find(surface, ends[-1])
            if start >= 0:
                ends.append(start + len(surface))
        return [text[start:end] for start, end in zip(ends, [*ends[1:], len(text)], strict=True) if start < end]

    return (cut(text) for passage in passages for text in masks.split(passage) if text)
