"""The four measures of Papağan's model card, by our own questions and formulas: the card publishes neither."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, zip_longest
from typing import Any

import yaml

from papagan.api import Model, Result
from papagan.engine.request import Request
from papagan.sampling import Sampling
from papagan_training.common.text import fold, words
from papagan_training.evaluate.answers import gives_answer
from papagan_training.evaluate.choices import ChoiceTask, Item, credit
from papagan_training.evaluate.metrics import Outcome, by_group, mean
from papagan_training.evaluate.perplexity import PerplexityTask
from papagan_training.evaluate.scoring import Advance

ANSWER_TOKENS = 64
COMPLETION_TOKENS = 200
SHUFFLES = 4
NOTE = "The questions and passages are model-written and the formulas our own: not comparable with the model card's."


@dataclass(frozen=True)
class Question:
    category: str
    text: str
    accepted: tuple[str, ...]


def _load(name: str) -> Any:
    # BaseLoader keeps every value as text: `1923`, `3,14`, `on`.
    return yaml.load(files(__package__).joinpath(name).read_text(encoding="utf-8"), yaml.BaseLoader)


def load_questions() -> list[Question]:
    """The categories take turns, so that the first few questions cover them all."""
    categories = [
        [Question(category, text, tuple(accepted)) for text, accepted in questions.items()]
        for category, questions in _load("questions.yaml").items()
    ]
    return [question for question in chain(*zip_longest(*categories)) if question]


def load_passages() -> list[list[str]]:
    """Each as its sentences."""
    return [passage.strip().splitlines() for passage in _load("passages.yaml")]


@dataclass(frozen=True)
class CardTask:
    questions: Sequence[Question]
    passages: Sequence[list[str]]
    perplexity: PerplexityTask
    seed: int
    name: str = "card"
    shots: None = None

    def run(self, model: Model, advance: Advance) -> Outcome:
        answers = self._answer(model, lambda share: advance(0.4 * share))
        completions = self._complete(model, lambda share: advance(0.3 * share))
        orders = self._order(model, lambda share: advance(0.25 * share))
        text = self.perplexity.run(model, lambda share: advance(0.05 * share))

        correct = [record["correct"] for record in answers]
        metrics = {"accuracy": mean(correct)}
        notes = [NOTE, *text.notes]
        rates = [record["repetition"] for record in completions if record["repetition"] is not None]
        if rates:
            metrics["repetition"] = mean(rates)
        if short := len(completions) - len(rates):
            notes.append(f"Completions of fewer than four words, which have no repetition rate: {short}.")
        metrics |= {"coherence": mean([record["coherence"] for record in orders]), **text.metrics}
        parts = {"accuracy": answers, "repetition": completions, "coherence": orders, "perplexity": text.items}
        records = [{"measure": measure, **record} for measure, part in parts.items() for record in part]
        groups = by_group([question.category for question in self.questions], correct)
        return Outcome(metrics, records, groups, text.counts, notes)

    def _answer(self, model: Model, advance: Advance) -> list[dict[str, Any]]:
        def ask(text: str) -> Request:
            if model.assets.template is not None:
                return Request(model.chat_prompt(text), Sampling(temperature=0), ANSWER_TOKENS)
            prompt = model.text_prompt(f"Soru: {text}\nCevap:")
            return Request(prompt, Sampling(temperature=0), ANSWER_TOKENS, stop=["\nSoru:"], continues=True)

        replies = _generate(model, [ask(question.text) for question in self.questions], advance)
        return [
            {**vars(question), "reply": reply, "correct": gives_answer(reply, question.accepted)}
            for question, reply in zip(self.questions, replies, strict=True)
        ]

    def _complete(self, model: Model, advance: Advance) -> list[dict[str, Any]]:
        openings = [sentences[0] for sentences in self.passages]
        # A model that stops at once would never be seen to repeat itself.
        no_end = dict.fromkeys(model.assets.end_ids, -100)
        settings = {"max_tokens": COMPLETION_TOKENS, "continues": True, "seed": self.seed, "logit_bias": no_end}
        requests = [model.request(model.text_prompt(text), choice=n, **settings) for n, text in enumerate(openings)]
        return [
            {"opening": opening, "completion": text, "repetition": repetition(text)}
            for opening, text in zip(openings, _generate(model, requests, advance), strict=True)
        ]

    def _order(self, model: Model, advance: Advance) -> list[dict[str, Any]]:
        """The opening stays in place, since any model can tell an opening from a sentence that needs one."""
        rng = random.Random(0)
        items = []
        for opening, *rest in self.passages:
            orders = {" ".join(rest): None}
            while len(orders) <= SHUFFLES:
                orders[" ".join(rng.sample(rest, len(rest)))] = None
            items.append(Item(opening, tuple(orders), 0))
        records = []
        for record in ChoiceTask("coherence", items).run(model, advance).items:
            true, *shuffled = record["logprobs"]
            wins = sum(credit([true, other], 0) for other in shuffled) / SHUFFLES
            records.append({name: record[name] for name in ("prompt", "choices", "logprobs")} | {"coherence": wins})
        return records


def repetition(text: str) -> float | None:
    """The share of its word 4-grams that repeat an earlier one."""
    said = words(fold(text))
    grams = [tuple(said[start : start + 4]) for start in range(len(said) - 3)]
    return 1 - len(set(grams)) / len(grams) if grams else None


def _generate(model: Model, requests: Sequence[Request], advance: Advance) -> list[str]:
    results = [Result() for _ in requests]
    for index, event in model.events(requests):
        results[index].add(event)
        if event.finish:
            advance(1 / len(requests))
    return [result.text for result in results]
