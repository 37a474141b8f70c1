"""A FAQ's questions as other people might ask them. No torch.

A model that sees one wording of a question learns that wording. These variants need not be grammatical: they leave
only the words that matter to go by.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from papagan.text.templates import ChatTemplate
from papagan.tokenizer import common_prefix
from papagan_training.common.settings import read_yaml
from papagan_training.common.text import fold, words
from papagan_training.train.conversations import Conversation, Unusable
from papagan_training.train.examples import Example, Lesson, encode

_LONGEST_QUESTION = 300
_STEM = 5  # letters by which words count as the same
_OPENING = 3  # tokens past the point at which an answer differs from all others
_OPENING_WEIGHT = 2  # choosing the answer is the hard part, and it is few of the tokens
_TURKISH = re.compile("[ığşİĞŞçöü]")
_WITHOUT_ACCENTS = str.maketrans("çğıöşüÇĞİÖŞÜ", "cgiosuCGIOSU")


def is_question(conversation: Conversation) -> bool:
    """Whether this is one short question and its answer, as in a FAQ."""
    roles = [message.role for message in conversation.messages if message.role != "system"]
    short = len(conversation.question) <= _LONGEST_QUESTION and "\n" not in conversation.question
    return roles == ["user", "assistant"] and short and not conversation.uses_tools


def _stem(word: str) -> str:
    return fold(word).translate(_WITHOUT_ACCENTS)[:_STEM]


class Rewording:
    def __init__(self, lessons: Sequence[Lesson], template: ChatTemplate, max_length: int) -> None:
        self._lessons, self._template, self._max_length = lessons, template, max_length
        self._questions = [words(lesson.conversation.question) for lesson in lessons]
        self._answers = [lesson.conversation.messages[-1].content for lesson in lessons]
        self._turkish = 2 * sum(bool(_TURKISH.search(answer)) for answer in self._answers) >= len(lessons)
        lexicon = read_yaml(Path(__file__).with_name("rewording.yaml"))["tr" if self._turkish else "en"]
        self._fillers, self._endings = lexicon["fillers"].split(", "), lexicon["endings"].split()
        self._synonyms = [group.split(", ") for group in lexicon["synonyms"]]
        self._rows_of: dict[str, set[int]] = defaultdict(set)
        for row, question in enumerate(self._questions):
            for word in question:
                self._rows_of[_stem(word)].add(row)
        used = {word for text in (*self._answers, *self._fillers) for word in words(text)[:40] if word.isalpha()}
        self._vocabulary = sorted(used)
        self._opening_lengths = _opening_lengths([lesson.examples[0] for lesson in lessons])
        self._hints = _own_words(self._answers, self._rows_of)

    def whole(self, row: int, draw: random.Random) -> Sequence[Example]:
        """The row with its question reworded, if it is a FAQ's."""
        lesson = self._lessons[row]
        if not (is_question(lesson.conversation) and self._questions[row]):
            return lesson.examples
        question = self.question(row, draw)
        messages = [replace(m, content=question) if m.role == "user" else m for m in lesson.conversation.messages]
        try:
            return encode(self._template, Conversation(messages), self._max_length).examples
        except Unusable:  # grown too long
            return lesson.examples

    def opening(self, row: int, draw: random.Random) -> Sequence[Example]:
        """As `whole`, but only as far as the answer is chosen: the rest follows from that, whatever the wording."""
        example = self.whole(row, draw)[0]
        end = example.prompt_length + self._opening_lengths[row]
        return [Example(example.ids[:end], _OPENING_WEIGHT * example.weights[:end])]

    def question(self, row: int, draw: random.Random) -> str:
        kept = self._some_words(row, draw)
        changed = [self._change(word, draw) for word in kept]
        if draw.random() < 0.7:
            draw.shuffle(changed)
        added = draw.sample(self._fillers, draw.randint(0, 2))
        added += [self._unknown_word(draw) for _ in range(draw.randint(0, 2))]
        if draw.random() < 0.5:
            added += draw.sample(self._hints[row], min(len(self._hints[row]), draw.randint(1, 2)))
        for word in added:
            changed.insert(draw.randint(0, len(changed)), word)
        text = " ".join(changed)
        text = fold(text) if self._turkish else text.lower()
        if draw.random() < 0.7:
            first = text[0].replace("i", "İ") if self._turkish else text[0]
            text = first.upper() + text[1:]
        if draw.random() < 0.1:
            text = text.translate(_WITHOUT_ACCENTS)
        return text + draw.choice(["?", "?", "?", ".", ""])

    def _unknown_word(self, draw: random.Random) -> str:
        """Pieces of three words. People ask with words that the sheet lacks, which must not decide the answer."""
        first, middle, last = draw.choices(self._vocabulary, k=3)
        return first[:2] + middle[2:4] + last[-draw.randint(1, 3) :]

    def _some_words(self, row: int, draw: random.Random) -> list[str]:
        """With the numbers, and with enough of the rest to fit no question that has another answer."""
        question = self._questions[row]
        for _ in range(4):
            share = draw.uniform(0.3, 0.9)
            kept = [word for word in question if draw.random() < share or any(map(str.isdigit, word))]
            if any(len(word) >= 4 and fold(word) not in self._fillers for word in kept):
                fitting = set.intersection(*(self._rows_of[_stem(word)] for word in kept))
                if all(self._answers[other] == self._answers[row] for other in fitting):
                    return kept
        return question

    def _change(self, word: str, draw: random.Random) -> str:
        """A synonym that no other question uses, or the word with another ending."""
        if not word.isalpha():
            return word
        plain = fold(word)
        groups = [group for group in self._synonyms if any(_begins(plain, each) for each in group)]
        if groups and draw.random() < 0.5:
            own = self._rows_of[_stem(word)]
            free = [each for each in draw.choice(groups) if len(own) > 1 or self._rows_of.get(_stem(each), own) == own]
            word = draw.choice(free or [word])
            return word + draw.choice(self._endings) * (draw.random() < 0.4)
        if len(word) >= _STEM and draw.random() < 0.35:
            return word[: draw.randint(_STEM, len(word))] + draw.choice(self._endings) * (draw.random() < 0.7)
        return word


def _begins(word: str, root: str) -> bool:
    """Short roots begin too many other words."""
    return word == root or (len(root) >= 4 and word.startswith(root))


def _own_words(answers: Sequence[str], asked_in: dict[str, set[int]]) -> list[list[str]]:
    """For each answer, the words that no other row has. People often ask with words of the answer."""
    answers_of = defaultdict(set)
    for answer in answers:
        for word in words(answer):
            answers_of[_stem(word)].add(answer)
    return [
        [
            word
            for word in words(answer)[:40]
            if len(word) >= 4 and len(answers_of[_stem(word)]) == 1 and asked_in.get(_stem(word), {row}) == {row}
        ]
        for row, answer in enumerate(answers)
    ]


def _opening_lengths(examples: Sequence[Example]) -> list[int]:
    answers = [tuple(example.ids[example.prompt_length :].tolist()) for example in examples]
    ordered = sorted(set(answers))
    shared = dict.fromkeys(ordered, 0)
    for first, second in pairwise(ordered):
        shared[second] = common_prefix(first, second)
        shared[first] = max(shared[first], shared[second])
    return [shared[answer] + 1 + _OPENING for answer in answers]
