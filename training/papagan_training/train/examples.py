"""Conversations as token ids, and as the loop's batches."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from papagan.errors import RequestError
from papagan.text.messages import Message
from papagan.text.templates import ChatTemplate
from papagan.tokenizer import Tokenizer
from papagan_training.common.text import fold
from papagan_training.train.conversations import Unusable
from papagan_training.train.data import IGNORED, Batch, Part, Work

# With fewer rows, each is worth more as a lesson than as a test.
LEAST_ROWS_TO_VALIDATE = 500
MOST_VALIDATION_ROWS = 1000


class Example(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray  # true on the answers' tokens and their end tokens
    topic: bytes  # a hash of the first question
    shortened: bool = False

    @property
    def size(self) -> int:
        """Tokens that the model reads: the last is only a target."""
        return len(self.ids) - 1


def encode(template: ChatTemplate, messages: Sequence[Message], max_length: int) -> Example:
    """A conversation that is too long keeps the whole answers that fit. Half an answer would teach none to end."""
    try:
        ids, mask = (np.array(values) for values in template.example(messages))
    except RequestError as error:
        raise Unusable(str(error).rstrip(".")) from None
    ends = np.flatnonzero(mask & ~np.append(mask[1:], False)) + 1
    if not len(ends):
        raise Unusable("the chat template leaves the answers out")
    if ends[0] > max_length:
        raise Unusable(f"the first question and its answer are longer than {max_length:,} tokens")
    end = ends[ends <= max_length][-1]
    question = next(message.content for message in messages if message.role == "user")
    topic = hashlib.blake2b(fold(question).encode(errors="replace"), digest_size=8).digest()
    return Example(ids[:end].astype(np.int32), mask[:end], topic, bool(end < ends[-1]))


def hold_out(examples: list[Example], share: float) -> tuple[list[Example], list[Example]]:
    """Training and validation rows. Rows that open with the same question stay on one side."""
    if len(examples) < LEAST_ROWS_TO_VALIDATE:
        return examples, []
    room = min(MOST_VALIDATION_ROWS, math.ceil(share * len(examples)))
    topics, counts = np.unique([example.topic.hex() for example in examples], return_counts=True)
    held = set()
    for topic, count in zip(topics, counts, strict=True):
        if count <= room:
            held.add(bytes.fromhex(topic))
            room -= count
    return [each for each in examples if each.topic not in held], [each for each in examples if each.topic in held]


class ChatData:
    """`batch_size` conversations a step, shuffled anew each epoch, and laid end to end without padding.

    `replay` gives each step some more examples, always of the same sizes.
    """

    def __init__(
        self,
        train: list[Example],
        held_out: list[Example],
        tokenizer: Tokenizer,
        batch_size: int,
        seed: int,
        replay: Callable[[int], list[Example]] = lambda step: [],
    ) -> None:
        self._train, self._held_out, self._batch_size, self._seed = train, held_out, batch_size, seed
        self.epoch_steps = math.ceil(len(train) / batch_size)
        self._replay, replayed = replay, replay(1)
        self._step_rows = batch_size + len(replayed)
        train = train + replayed * self.epoch_steps
        sizes = np.array([example.size for example in train])
        self.longest = max(example.size for example in (*train, *held_out))
        self.typical = float(np.average(sizes, weights=sizes))
        self.step_tokens = float(sizes.sum() / self.epoch_steps)
        self.target_share = float(_targets(train) / sizes.sum())
        self.validation_characters = sum(
            len(tokenizer.decode(each.ids[each.mask].tolist(), continues=True)) for each in held_out
        )

    def micro_tokens(self, processes: int, limit: int) -> tuple[int, int]:
        limit = min(limit, self._step_rows * self.longest)
        return limit, max(limit, self.longest)

    def step(self, number: int, part: Part, micro_tokens: int) -> Work:
        epoch, place = divmod(number - 1, self.epoch_steps)
        rows = _order(len(self._train), self._seed, epoch)[place * self._batch_size :][: self._batch_size]
        return _work([self._train[row] for row in rows] + self._replay(number), part, micro_tokens)

    def validation(self, part: Part, micro_tokens: int) -> Work:
        return _work(self._held_out, part, micro_tokens)


@lru_cache(maxsize=1)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.RandomState([seed, epoch]).permutation(count)  # the generator that NumPy promises never to change


def _targets(examples: Iterable[Example]) -> int:
    return sum(int(example.mask[1:].sum()) for example in examples)


def _work(examples: list[Example], part: Part, micro_tokens: int) -> Work:
    by_size = sorted(examples, key=lambda example: -example.size)
    shares = [_pack(by_size[rank :: part.of], micro_tokens) for rank in range(part.of)]
    nothing = [Example(np.zeros(2, np.int32), np.zeros(2, bool), b"")]
    mine = shares[part.rank] + [nothing] * (max(map(len, shares)) - len(shares[part.rank]))
    return Work([_batch(group) for group in mine], sum(example.size for example in examples), _targets(examples))


def _pack(examples: list[Example], limit: int) -> list[list[Example]]:
    groups: list[list[Example]] = []
    room = 0
    for example in examples:
        if example.size > room:
            groups.append([])
            room = limit
        groups[-1].append(example)
        room -= example.size
    return groups


def _batch(examples: list[Example]) -> Batch:
    tokens = np.concatenate([example.ids[:-1] for example in examples])
    targets = np.concatenate([np.where(example.mask, example.ids, IGNORED)[1:] for example in examples])
    lengths = tuple(example.size for example in examples)
    return Batch(torch.from_numpy(tokens).long()[None], torch.from_numpy(targets).long()[None], lengths)
