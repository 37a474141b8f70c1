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

from papagan.text.templates import ChatTemplate
from papagan.tokenizer import common_prefix
from papagan_training.common.text import fold, words
from papagan_training.train.conversations import Conversation, Unusable
from papagan_training.train.examples import Example, Lesson, encode
from papagan_training.train.lexicon import Lexicon, inflect

_LONGEST_QUESTION = 300
_ANSWER_WORDS = 40  # that are read of each answer
_SUBJECT_ROWS = 4  # a word in so many rows is the sheet's subject, and may turn up in any question
_OPENING = 3  # tokens past the point at which an answer differs from all others
_OPENING_WEIGHT = 2  # choosing the answer is the hard part, and it is few of the tokens
_TURKISH = re.compile("[ığşİĞŞçöü]")
_WITHOUT_ACCENTS = str.maketrans("çğıöşüÇĞİÖŞÜ", "cgiosuCGIOSU")


def is_question(conversation: Conversation) -> bool:
    """Whether this is one short question and its answer, as in a FAQ."""
    roles = [message.role for message in conversation.messages if message.role != "system"]
    short = len(conversation.question) <= _LONGEST_QUESTION and "\n" not in conversation.question
    return roles == ["user", "assistant"] and short and not conversation.uses_tools


class Rewording:
    def __init__(self, lessons: Sequence[Lesson], template: ChatTemplate, max_length: int) -> None:
        self._lessons, self._template, self._max_length = lessons, template, max_length
        self._answers = [lesson.conversation.messages[-1].content for lesson in lessons]
        self._turkish = 2 * sum(bool(_TURKISH.search(answer)) for answer in self._answers) >= len(lessons)
        self._lexicon = lexicon = Lexicon("tr" if self._turkish else "en")
        self._questions = [self._words(lesson.conversation.question) for lesson in lessons]
        answers = [self._words(answer)[:_ANSWER_WORDS] for answer in self._answers]
        self._asked_in, said_in = self._rows_by_stem(self._questions), self._rows_by_stem(answers)
        self._opening_lengths = _opening_lengths([lesson.examples[0] for lesson in lessons])

        def rows_with(word: str) -> set[int]:
            return self._asked_in[lexicon.stem(word)] | said_in[lexicon.stem(word)]

        # People often ask with words of the answer.
        self._hints = [
            [
                word
                for word in answer
                if len(word) >= 4 and word.isalpha() and not lexicon.is_light(word) and self._only(row, rows_with(word))
            ]
            for row, answer in enumerate(answers)
        ]
        used = sorted({word for text in (*self._questions, *answers) for word in text if word.isalpha()})
        self._vocabulary = used or lexicon.nouns
        self._subjects = [word for word in used if not lexicon.is_light(word) and len(rows_with(word)) >= _SUBJECT_ROWS]
        self._nouns, self._verbs = (
            [word for word in everyday if not self._asked_in[lexicon.stem(word)]] or lexicon.light_verbs
            for everyday in (lexicon.nouns, lexicon.verbs)
        )

    def _words(self, text: str) -> list[str]:
        return words(fold(text) if self._turkish else text.lower())

    def _rows_by_stem(self, texts: Sequence[list[str]]) -> dict[str, set[int]]:
        rows = defaultdict(set)
        for row, text in enumerate(texts):
            for word in text:
                rows[self._lexicon.stem(word)].add(row)
        return rows

    def _only(self, row: int, rows: set[int]) -> bool:
        return all(self._answers[other] == self._answers[row] for other in rows)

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
        hints = self._hints[row]
        kept = [self._change(word, row, draw) for word in self._some_words(row, draw)]
        if hints and draw.random() < 0.3:
            alone = draw.random() < 0.3 and not any(map(str.isdigit, "".join(kept)))
            kept = [*([] if alone else kept), self._lexicon.other_form(draw.choice(hints), draw)]
        if draw.random() < 0.6:
            draw.shuffle(kept)
        for _ in range(max(draw.randint(0, 1), draw.randint(3, 6) - len(kept))):
            kept.insert(draw.randint(draw.random() < 0.4, len(kept)), self._other_word(row, draw))
        text = " ".join(kept)
        if draw.random() < 0.85:
            first = text[0].replace("i", "İ") if self._turkish else text[0]
            text = first.upper() + text[1:]
        if draw.random() < 0.07:
            text = text.translate(_WITHOUT_ACCENTS)
        return text + draw.choice(["?", "?", "?", ".", ""])

    def _some_words(self, row: int, draw: random.Random) -> list[str]:
        """With the numbers, and with enough of the rest to fit no question that has another answer."""
        question, lexicon = self._questions[row], self._lexicon
        rows = [self._asked_in[lexicon.stem(word)] for word in question]
        # The rarer a word, the likelier it is to come first. Light words come last.
        order = sorted(
            range(len(question)),
            key=lambda n: (lexicon.is_light(question[n]), draw.expovariate(1) * len(rows[n])),
        )
        needed = next(
            (k for k in range(1, len(order)) if self._only(row, set.intersection(*(rows[n] for n in order[:k])))),
            len(order),
        )
        share = draw.uniform(0, 0.8)
        return [
            word
            for n, word in enumerate(question)
            if n in order[:needed] or any(map(str.isdigit, word)) or draw.random() < share
        ]

    def _change(self, word: str, row: int, draw: random.Random) -> str:
        """A synonym that no other question uses, or the word with another ending."""
        lexicon = self._lexicon
        if not word.isalpha() or lexicon.is_light(word):
            return word
        groups = lexicon.synonyms(word)
        if groups and draw.random() < 0.35:
            shared = not self._only(row, self._asked_in[lexicon.stem(word)])
            free = [
                each for each in draw.choice(groups) if shared or self._only(row, self._asked_in[lexicon.stem(each)])
            ]
            word = draw.choice(free or [word])
        return lexicon.other_form(word, draw) if draw.random() < 0.65 else word

    def _other_word(self, row: int, draw: random.Random) -> str:
        """People ask with words that the row lacks, which must not decide the answer."""
        lexicon, chance = self._lexicon, draw.random()
        if chance < 0.3:
            return draw.choice(lexicon.fillers)
        if chance < 0.6:
            verbs = draw.choice([lexicon.light_verbs, self._verbs])
            return inflect(draw.choice(verbs), draw.choice(lexicon.verb_endings))
        if chance < 0.8:
            return inflect(draw.choice(self._nouns), draw.choice(["", draw.choice(lexicon.noun_endings)]))
        if chance < 0.9 and self._subjects:
            return lexicon.other_form(draw.choice(self._subjects), draw)
        first, middle, last = draw.choices(self._vocabulary, k=3)
        return first[:2] + middle[2:4] + last[-draw.randint(1, 3) :]


def _opening_lengths(examples: Sequence[Example]) -> list[int]:
    answers = [tuple(example.ids[example.prompt_length :].tolist()) for example in examples]
    ordered = sorted(set(answers))
    shared = dict.fromkeys(ordered, 0)
    for first, second in pairwise(ordered):
        shared[second] = common_prefix(first, second)
        shared[first] = max(shared[first], shared[second])
    return [shared[answer] + 1 + _OPENING for answer in answers]
