"""Conversations as token ids, each with the weight of its loss. No torch."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from papagan.errors import RequestError
from papagan.text.templates import ChatTemplate
from papagan.tokenizer import Tokenizer
from papagan_training.common.text import fold
from papagan_training.train.conversations import Conversation, Unusable

LEAST_ROWS_TO_VALIDATE = 500
MOST_VALIDATION_ROWS = 1000


class Guide(NamedTuple):
    """For each token of an answer, the tokens that a model found likeliest in its place, and their probabilities."""

    ids: np.ndarray
    shares: np.ndarray


class Example(NamedTuple):
    ids: np.ndarray
    weights: np.ndarray  # above zero on the answers' tokens and their end tokens
    guide: Guide | None = None  # what is learnt in the place of those tokens themselves

    @property
    def size(self) -> int:
        """Tokens that the model reads: the last is only a target."""
        return len(self.ids) - 1

    @property
    def prompt_length(self) -> int:
        return int(np.argmax(self.weights > 0))


class Lesson(NamedTuple):
    """One row of the data. Its examples are several for a pair, or where the template rewrites earlier turns."""

    conversation: Conversation
    examples: tuple[Example, ...]
    shortened: bool = False
    lost_reasoning: bool = False


def answer_example(prompt: Sequence[int], answer: Sequence[int]) -> Example:
    weights = np.repeat(np.array([0, 1], np.float32), [len(prompt), len(answer)])
    return Example(np.array([*prompt, *answer], np.int32), weights)


def encode(template: ChatTemplate, conversation: Conversation, max_length: int) -> Lesson:
    """A conversation that is too long keeps the whole answers that fit. Half an answer would teach none to end."""
    try:
        found = template.examples(conversation.messages, conversation.tools, limit=max_length)
    except RequestError as error:
        raise Unusable(str(error).rstrip(".")) from None
    if not found:
        raise Unusable(f"the first question and its answer are longer than {max_length:,} tokens")
    examples = tuple(Example(np.array(each.ids, np.int32), np.array(each.weights, np.float32)) for each in found)
    answers = sum(message.role == "assistant" and message.weight > 0 for message in conversation.messages)
    shortened = sum(each.answers for each in found) < answers
    return Lesson(conversation, examples, shortened, any(each.lost_reasoning for each in found))


def examples_of(lessons: Iterable[Lesson]) -> Iterator[Example]:
    return (example for lesson in lessons for example in lesson.examples)


def lessons_digest(lessons: Iterable[Lesson]) -> str:
    digest = hashlib.sha256()
    for ids, weights, _ in examples_of(lessons):
        learnt = weights > 0
        digest.update(ids.tobytes() + learnt.tobytes() + weights[learnt & (weights != 1)].tobytes())
    return digest.hexdigest()


@lru_cache(maxsize=4)
def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.RandomState([seed, epoch]).permutation(count)  # the generator that NumPy promises never to change


def hold_out(lessons: list[Lesson], share: float) -> tuple[list[Lesson], list[Lesson]]:
    """Training and validation rows. Rows that open with the same question stay on one side."""
    if len(lessons) < LEAST_ROWS_TO_VALIDATE or not share:
        return lessons, []
    room = min(MOST_VALIDATION_ROWS, math.ceil(share * len(lessons)))
    questions = (fold(lesson.conversation.question).encode(errors="replace") for lesson in lessons)
    topics = [hashlib.blake2b(question, digest_size=8).hexdigest() for question in questions]
    held = set()
    for topic, count in zip(*np.unique(topics, return_counts=True), strict=True):
        if count <= room:
            held.add(topic)
            room -= count
    sides: tuple[list[Lesson], list[Lesson]] = ([], [])
    for lesson, topic in zip(lessons, topics, strict=True):
        sides[topic in held].append(lesson)
    return sides


def stretches(example: Example, tokenizer: Tokenizer) -> list[tuple[str, bool]]:
    """The example as the model reads it, with control tokens spelt out, cut where learning starts and stops."""
    spellings = {token: piece.encode() for piece, token in tokenizer.control.items()}
    found = []
    for learnt, tokens in groupby(zip(example.ids.tolist(), example.weights > 0, strict=True), lambda each: each[1]):
        text = b"".join(spellings.get(token) or tokenizer.token_bytes[token] for token, _ in tokens)
        found.append((text.decode(errors="replace"), bool(learnt)))
    return found
