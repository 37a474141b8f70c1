"""The model's answers before and after fine-tuning, as served: what it should keep, and what it has learnt."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from papagan.api import Model, load
from papagan.engine.request import MAX_TOP_LOGPROBS, Result
from papagan.errors import RequestError
from papagan.files import read_json, write_json
from papagan.formats.assets import Assets
from papagan.text.messages import Message
from papagan_training.common.digests import digest
from papagan_training.common.settings import read_yaml
from papagan_training.common.text import fold, stem, words
from papagan_training.train.examples import Example, Guide, Lesson, answer_example, shuffled
from papagan_training.train.world import World

logger = logging.getLogger(__name__)

BEFORE = "before.json"
_ASKED_ROWS = 50
_GENERAL_TOKENS = 24  # of a general answer
_KEPT_WEIGHT = 2  # of its tokens, against those of the rows
_MOST_TOKENS = 256  # of a row's answer that is compared


class _Question(NamedTuple):
    text: str
    prompt: list[int]
    expected: str
    max_tokens: int


class BeforeAfter:
    """`keep` is the number of general prompts in each step. `compare` asks the rows and the checks."""

    def __init__(
        self, start: Path, assets: Assets, lessons: Sequence[Lesson], max_length: int, keep: int, compare: bool
    ) -> None:
        self._start, self._assets, self._keep, self._max_length = start, assets, keep, max_length
        general = read_yaml(Path(__file__).with_name("general.yaml"))
        taught = {fold(lesson.conversation.question) for lesson in lessons} if keep else set()
        self._to_keep: dict[str, list[_Question]] = {language: [] for language in general}
        self._checks: dict[str, list[_Question]] = {language: [] for language in general}
        for language, prompts in general.items():
            for text, word in prompts["checks"].items():
                self._checks[language] += self._general(text, word)
            for n, text in enumerate(text for text in prompts["kept"] if keep and fold(text) not in taught):
                # Where the rows have system text, users will ask general questions under it too.
                first = lessons[n % len(lessons)].conversation.messages[0]
                self._to_keep[language] += self._general(text, "", [first] if n % 2 and first.role == "system" else [])
        # Until the model has been asked, these only give the plan their sizes.
        self._kept = [answer_example(each.prompt, [0] * each.max_tokens) for each in chain(*self._to_keep.values())]
        self._questions: dict[str, list[_Question]] = {}
        if compare:
            rows = [self._row(lessons[row]) for row in sorted(shuffled(len(lessons), 0, 0)[:_ASKED_ROWS])]
            self._questions = {"rows": rows, "general": list(chain(*self._checks.values()))}

    def _general(self, text: str, expected: str, system: Sequence[Message] = ()) -> Iterator[_Question]:
        """The question, unless the template refuses it or it does not fit."""
        assert self._assets.template is not None
        try:
            prompt = self._assets.template.prompt([*system, Message("user", text)])
        except RequestError:
            return
        if len(prompt) + _GENERAL_TOKENS <= self._max_length:
            yield _Question(text, prompt, expected, _GENERAL_TOKENS)

    def _row(self, lesson: Lesson) -> _Question:
        ids, weights, _ = lesson.examples[0]
        start = lesson.examples[0].prompt_length
        length = [*(weights[start:] > 0), False].index(False)
        answer = ids[start : start + min(length, _MOST_TOKENS)].tolist()
        return _Question(lesson.conversation.question, ids[:start].tolist(), self._text(answer), len(answer))

    def _text(self, ids: list[int]) -> str:
        return self._assets.tokenizer.decode(ids, continues=True).strip()

    def kept(self, step: int) -> list[Example]:
        """A step's general prompts, each with the base model's answer."""
        count = len(self._kept)
        numbers = range((step - 1) * self._keep, step * self._keep) if count else ()
        return [self._kept[shuffled(count, 0, n // count)[n % count]] for n in numbers]

    def ask_before(self, run: Path, world: World) -> None:
        """The answers are stored, so that every process and a resumed run train on the same ones."""
        if not (self._kept or self._questions):
            return
        path, asked = run / BEFORE, digest([self._to_keep, self._questions, MAX_TOP_LOGPROBS])
        with world.together():
            if world.first and not (path.exists() and read_json(path).get("asked") == asked):
                logger.info("Asking the model before it is tuned.")
                with _serve(self._start, world) as model:
                    write_json(path, {"asked": asked, "kept": self._own_answers(model), **self._ask(model)})
        self._kept = [_guided(**each) for each in read_json(path)["kept"]]

    def _own_answers(self, model: Model) -> list[dict[str, Any]]:
        """In the languages in which the model knows something, or else in all.

        In a language that it lacks it rambles, and keeping that would teach it to ramble on reworded questions too.
        """
        known = [language for language, checks in self._checks.items() if self._keep and self._knows(model, checks)]
        questions = [question for language in known or self._to_keep for question in self._to_keep[language]]
        results = _answers(model, questions, temperature=0, logprobs=MAX_TOP_LOGPROBS)
        return [
            {"prompt": question.prompt, "answer": result.tokens, "likeliest": [score.top for score in result.scores]}
            for question, result in zip(questions, results, strict=True)
            if result.tokens
        ]

    def _knows(self, model: Model, checks: Sequence[_Question]) -> bool:
        answers = (self._text(each.tokens) for each in _answers(model, checks, temperature=0))
        return 2 * sum(map(_mentions, answers, (each.expected for each in checks))) >= max(1, len(checks))

    def _ask(self, model: Model) -> dict[str, list[str]]:
        """Rows with the model's own sampling. General questions greedily, so that only the weights differ."""
        sampling = {"rows": None, "general": 0}
        return {
            kind: [self._text(each.tokens) for each in _answers(model, questions, temperature=sampling[kind])]
            for kind, questions in self._questions.items()
        }

    def compare(self, run: Path, world: World) -> dict[str, Any] | None:
        """For the rows and for the general questions: how many each model got right, and all the answers."""
        if not self._questions:
            return None
        self.ask_before(run, World(world.device))  # if the steps were taken with `compare` off
        before = read_json(run / BEFORE)
        with _serve(run / "model", world) as model:
            after = self._ask(model)
        comparison = {}
        for kind, questions in self._questions.items():
            right = str.__eq__ if kind == "rows" else _mentions
            answers = [
                {"question": each.text, "before": old, "after": new, "right": right(new, each.expected)}
                for each, old, new in zip(questions, before[kind], after[kind], strict=True)
            ]
            comparison[kind] = {
                "asked": len(questions),
                "before": sum(map(right, before[kind], (each.expected for each in questions))),
                "after": sum(each["right"] for each in answers),
                "answers": answers,
            }
        return comparison


def _serve(folder: Path, world: World) -> Model:
    return load(folder, device=str(world.device), threads=torch.get_num_threads())


def _answers(model: Model, questions: Sequence[_Question], **settings: Any) -> list[Result]:
    requests = [model.request(each.prompt, max_tokens=each.max_tokens, seed=0, **settings) for each in questions]
    return model.run(requests) if requests else []


def _guided(prompt: list[int], answer: list[int], likeliest: list[list[tuple[int, float]]]) -> Example:
    """Learning the answer's own tokens would make the model surer than it was, and so change it."""
    ids, weights, _ = answer_example(prompt, answer)
    tokens, logprobs = np.array(likeliest).transpose(2, 0, 1)
    return Example(ids, _KEPT_WEIGHT * weights, Guide(tokens.astype(np.int64), np.exp(logprobs, dtype=np.float32)))


def _mentions(answer: str, word: str) -> bool:
    return fold(word) in map(stem, words(fold(answer)))
