"""The measures of Papağan's model card, by our own questions and formulas: the card publishes neither."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, zip_longest
from typing import Any

import yaml

from papagan.api import Model
from papagan.generation import CompletionRequest
from papagan_training.evaluate.choices import ChoiceTask, Item, credit
from papagan_training.evaluate.generated import coherence, repetition
from papagan_training.evaluate.metrics import Outcome, mean
from papagan_training.evaluate.perplexity import PerplexityTask
from papagan_training.evaluate.questions import Question, QuestionTask
from papagan_training.evaluate.scoring import Advance, generate

COMPLETION_TOKENS = 200
SHUFFLES = 4
NOTE = "The questions and passages are model-written and the formulas our own: not comparable with the model card's."


def _load(name: str) -> Any:
    # BaseLoader keeps every value as text: `1923`, `3,14`, `on`.
    return yaml.load(files(__package__).joinpath(name).read_text(encoding="utf-8"), yaml.BaseLoader)


def load_questions() -> list[Question]:
    """The categories take turns, so that the first few questions cover them all."""
    categories = [
        [Question(text, tuple(accepted), category) for text, accepted in questions.items()]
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
        answers = QuestionTask("answers", self.questions).run(model, lambda share: advance(0.4 * share))
        completions = self._complete(model, lambda share: advance(0.3 * share))
        orders = self._order(model, lambda share: advance(0.25 * share))
        text = self.perplexity.run(model, lambda share: advance(0.05 * share))

        metrics = {"accuracy": answers.metrics["accuracy"]}
        notes = [NOTE, *answers.notes, *text.notes]
        rates = [record["repetition"] for record in completions if record["repetition"] is not None]
        if rates:
            metrics["repetition"] = mean(rates)
        short = len(completions) - len(rates)
        if short:
            notes.append(f"Completions of fewer than four words, which have no repetition rate: {short}.")
        metrics["coherence"] = mean([record["coherence"] for record in completions])
        metrics |= {"sentence_order": mean([record["sentence_order"] for record in orders]), **text.metrics}
        parts = {
            "accuracy": answers.items,
            "repetition": completions,
            "sentence_order": orders,
            "perplexity": text.items,
        }
        records = [{"measure": measure, **record} for measure, part in parts.items() for record in part]
        return Outcome(metrics, records, answers.groups, text.counts, notes, answers.item_scores)

    def _complete(self, model: Model, advance: Advance) -> list[dict[str, Any]]:
        openings = [sentences[0] for sentences in self.passages]
        # A model that stops at once would never be seen to repeat itself.
        no_end = dict.fromkeys(model.assets.end_ids, -100)
        requests = (
            CompletionRequest(
                prompts=[text], max_tokens=COMPLETION_TOKENS, sampling={"seed": self.seed + n, "logit_bias": no_end}
            )
            for n, text in enumerate(openings)
        )
        texts, _ = generate(model, map(model.prepare, requests), lambda: advance(1 / len(openings)))
        return [
            {"opening": opening, "completion": text, "repetition": repetition(text), "coherence": score}
            for opening, text, score in zip(openings, texts, coherence(openings, texts), strict=True)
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
        for record in ChoiceTask("sentence_order", items).run(model, advance).items:
            true, *shuffled = record["logprobs"]
            wins = sum(credit([true, other], 0) for other in shuffled) / SHUFFLES
            records.append(
                {name: record[name] for name in ("prompt", "choices", "logprobs")} | {"sentence_order": wins}
            )
        return records
