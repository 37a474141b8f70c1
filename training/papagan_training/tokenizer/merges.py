"""BPE training carried on from where a tokenizer's own stopped.

The new merges rank after all the old ones, so text is first cut as before, and then some neighbours are joined.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from papagan.errors import PapaganError
from papagan.tokenizer.hf import BYTE_PIECE, step_types

# Only letters are joined, so numbers, signs and code keep their ids.
_WORD = re.compile(r" ?[^\W\d_]{1,64}")
_FIRST_SYMBOL = 0x10000  # the trainer sees each old token as one character, from here on
_LEAST_COUNT = 2
_LEAST_LETTER_COUNT = 10


class Extension:
    """A BPE tokenizer, as `tokenizer.json` has it, that gains pieces after its last id."""

    def __init__(self, tokenizer: Tokenizer, dummy_prefix: bool) -> None:
        self.raw = json.loads(tokenizer.to_str())
        model = self.raw["model"]
        if model["type"] != "BPE" or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
            raise PapaganError("Only a BPE tokenizer, byte-level or in SentencePiece's style, can be extended.")
        self._old, self._dummy_prefix = tokenizer, dummy_prefix
        self._byte_level = "ByteLevel" in step_types(tokenizer.decoder)
        # The library numbers added tokens from the end of the vocabulary, unless the vocabulary has them.
        self._ids = model["vocab"] = tokenizer.get_vocab()
        self._next_id = max(self._ids.values()) + 1
        self.parts: dict[str, list[int]] = {}  # for each new piece, in order, the old ids that spell it

    def learn(self, passages: Iterable[str], count: int) -> None:
        words: Counter[str] = Counter()
        for passage in passages:
            words.update(_WORD.findall(passage))
        if not self._byte_level:
            self._add_letters(words, count)
        for left, right in self._merges(words, count):
            if len(self.parts) == count:
                break
            known = left in self._ids and right in self._ids
            if known and left + right not in self._ids:
                self._add(left + right, self._old_ids(left) + self._old_ids(right))
            if known and left + right in self.parts and self._byte_level:
                self.raw["model"]["merges"].append([left, right])
        if not self._byte_level:
            # SentencePiece and llama.cpp join any two neighbours that spell a piece.
            splits = ([piece[:cut], piece[cut:]] for piece in self.parts for cut in range(len(piece) - 1, 0, -1))
            self.raw["model"]["merges"] += [pair for pair in splits if all(half in self._ids for half in pair)]

    def _old_ids(self, piece: str) -> list[int]:
        return self.parts.get(piece) or [self._ids[piece]]

    def _add(self, piece: str, old_ids: list[int]) -> None:
        self._ids[piece] = self._next_id + len(self.parts)
        self.parts[piece] = old_ids

    def _add_letters(self, words: Counter[str], count: int) -> None:
        """A letter that falls back to bytes can be part of no piece."""
        letters: Counter[str] = Counter()
        for word, times in words.items():
            for letter in word.lstrip():
                if letter not in self._ids:
                    letters[letter] += times
        for letter, times in letters.most_common(count):
            old_ids = [token.id for token in self._old.model.tokenize(letter)]
            if times >= _LEAST_LETTER_COUNT and old_ids:
                self._add(letter, old_ids)

    def _merges(self, words: Counter[str], count: int) -> Iterator[tuple[str, str]]:
        pieces = {chr(_FIRST_SYMBOL + token): piece for piece, token in self._ids.items()}
        learner = Tokenizer(models.BPE())
        learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        # With room for the merges that spell a piece a second time, and so add none.
        size = len(pieces) + 2 * count
        trainer = trainers.BpeTrainer(
            vocab_size=size, initial_alphabet=list(pieces), min_frequency=_LEAST_COUNT, show_progress=False
        )
        learner.train_from_iterator(self._symbols(words), trainer)
        for left, right in json.loads(learner.to_str())["model"]["merges"]:
            yield "".join(map(pieces.__getitem__, left)), "".join(map(pieces.__getitem__, right))

    def _symbols(self, words: Counter[str]) -> Iterator[str]:
        """Each word as often as it came, with a character for each of its tokens."""
        current = Tokenizer.from_str(json.dumps(self.raw))
        apart = {*current.get_added_tokens_decoder(), self._ids.get(self.raw["model"]["unk_token"])}
        apart |= {token for piece, token in self._ids.items() if BYTE_PIECE.fullmatch(piece)}
        remaining = iter(words.items())
        for batch in iter(lambda: list(islice(remaining, 10_000)), []):
            texts = [word.lstrip() if self._dummy_prefix else word for word, _ in batch]
            for (_, times), encoded in zip(batch, current.encode_batch(texts, add_special_tokens=False), strict=True):
                symbols = ""
                last: int | None = 0
                for token, word in zip(encoded.ids, encoded.word_ids, strict=True):
                    symbols += " " * (word != last) + (" " if token in apart else chr(_FIRST_SYMBOL + token))
                    last = word
                if len(symbols) > 1:
                    yield (symbols + " ") * times
