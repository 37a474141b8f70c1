"""Multiple choice: the likeliest continuation wins. Prompts, shots and tokens follow lm-evaluation-harness."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, islice
from typing import Any

from papagan.api import Model, chat_request
from papagan.errors import PapaganError
from papagan.tokenizer import common_prefix
from papagan_training.evaluate.metrics import Outcome, by_group, item_notes, macro_f1, mean, wrong_row
from papagan_training.evaluate.scoring import NO_REASONING, Advance, Continuations, document_start, log_probabilities


@dataclass(frozen=True)
class Item:
    prompt: str  # empty where the choices are whole sentences
    choices: tuple[str, ...]
    answer: int
    group: str = ""
    place: str = ""  # its row in the user's own test

    @property
    def as_shot(self) -> str:
        return f"{self.prompt} {self.choices[self.answer]}\n\n"


@dataclass(frozen=True)
class ChoiceTask:
    name: str
    items: Sequence[Item]
    metrics: Sequence[str] = ("accuracy",)
    shots: int = 0
    examples: Sequence[Item] = ()  # that shots are drawn from
    same_shots: bool = False
    seed: int = 1234
    unusable: int = 0  # rows of the test data that gave no item
    first_shots: bool = False  # the first examples of the item's group, in place of a draw
    as_served: bool = False  # each prompt is a bare question, to be asked through the model's chat template

    def __post_init__(self) -> None:
        count = len(self.examples)
        if self.first_shots and self.shots:
            sizes = Counter(example.group for example in self.examples)
            count = min(sizes[item.group] for item in self.items) - (self.items[0] in self.examples)
        if self.shots > count:
            raise PapaganError(f"{self.name} has {count} examples, too few for {self.shots} shots.")

    def run(self, model: Model, advance: Advance) -> Outcome:
        prompter = _Prompter(model, self.as_served)
        drawn = zip(self.items, self._draw_shots(), strict=False)
        continuations = (prompter.fit(item, shots) for item, shots in drawn)
        scores = list(log_probabilities(model, continuations, lambda: advance(1 / len(self.items))))
        records = [_record(*each) for each in zip(self.items, scores, prompter.fitted, strict=True)]
        correct = [record["correct"] for record in records]
        metrics = {
            "accuracy": mean(correct),
            "accuracy_by_length": mean([record["correct_by_length"] for record in records]),
            "macro_f1": macro_f1([item.answer for item in self.items], [record["chosen"] for record in records]),
        }
        counts = {
            "ties": sum(each.count(max(each)) > 1 for each in scores),
            "shots_dropped": sum(self.shots - record["shots"] for record in records),
            "items_with_fewer_shots": sum(record["shots"] < self.shots for record in records),
            "items_cut": sum(record["cut"] for record in records),
        }
        groups = by_group([item.group for item in self.items], correct)
        wrong = [
            wrong_row(item.place, item.prompt, item.choices[item.answer], item.choices[record["chosen"]])
            for item, record in zip(self.items, records, strict=True)
            if item.place and record["correct"] < 1
        ]
        notes = self._notes(counts, model.info.context)
        return Outcome({name: metrics[name] for name in self.metrics}, records, groups, counts, notes, correct, wrong)

    def _draw_shots(self) -> Iterator[list[Item]]:
        if self.first_shots:
            for item in self.items:
                others = (each for each in self.examples if each.group == item.group and each != item)
                yield list(islice(others, self.shots))
        rng = random.Random(self.seed)
        shots = rng.sample(self.examples, self.shots)
        while True:
            yield shots
            shots = shots if self.same_shots else rng.sample(self.examples, self.shots)

    def _notes(self, counts: dict[str, int], context: int) -> list[str]:
        notes = []
        dropped, ties = counts["shots_dropped"], counts["ties"]
        if dropped:
            notes.append(
                f"{dropped:,} shots did not fit the context of {context:,} tokens. Items with fewer: "
                f"{counts['items_with_fewer_shots']:,}. Mean shots: {self.shots - dropped / len(self.items):.1f}."
            )
        notes += item_notes(counts["items_cut"], context, self.unusable)
        if ties:
            notes.append(f"Items that tie, each counted as a guess: {ties:,}.")
        return notes


def _record(item: Item, scores: list[float], fitted: tuple[int, bool]) -> dict[str, Any]:
    by_length = [score / len(choice) for score, choice in zip(scores, item.choices, strict=True)]
    return {
        **vars(item),
        "logprobs": scores,
        "chosen": scores.index(max(scores)),
        "correct": credit(scores, item.answer),
        "correct_by_length": credit(by_length, item.answer),
        "shots": fitted[0],
        "cut": fitted[1],
    }


def credit(scores: list[float], answer: int) -> float:
    """A tie earns what a guess would. Where the right choice always stands first, "the first wins" would be a gift."""
    return (scores[answer] == max(scores)) / scores.count(max(scores))


class _Prompter:
    """Turns items into tokens that fit a model's context."""

    def __init__(self, model: Model, as_served: bool) -> None:
        self._as_served = as_served
        self._model, self._tokenizer, self._context = model, model.tokenizer, model.info.context
        self._length = cache(lambda shot: len(self._tokenizer.encode(shot.as_shot)))
        self.fitted: list[tuple[int, bool]] = []  # for each item: the shots that it kept, and whether it was cut

    def fit(self, item: Item, shots: list[Item]) -> Continuations:
        """Whole shots go first, from the last one back, so that items with the same shots still begin alike."""
        encoded, kept = self._encode(item, []), 0
        room = self._context - max(map(len, encoded.sequences))
        # Encoded apart, a shot may be a token or two longer than in its place. This only saves tries that must fail.
        most = bisect_right(list(accumulate(self._length(shot) - 2 for shot in shots)), room)
        for count in range(most, 0, -1):
            longer = self._encode(item, shots[:count])
            if max(map(len, longer.sequences)) <= self._context:
                encoded, kept = longer, count
                break
        self.fitted.append((kept, room < 0))
        return encoded if room >= 0 else self._cut(item, encoded, -room)

    def _encode(self, item: Item, shots: list[Item]) -> Continuations:
        if not item.prompt:
            start = document_start(self._model)
            return Continuations([start + ids for ids in self._tokenizer.encode_batch(item.choices)], len(start))
        if self._as_served and self._model.assets.template is not None:
            start = self._model.prompt(chat_request(item.prompt, template_kwargs=NO_REASONING))
            return Continuations([start + ids for ids in self._tokenizer.encode_batch(item.choices)], len(start))
        question = f"Soru: {item.prompt}\nCevap:" if self._as_served else item.prompt
        prompt = "".join(shot.as_shot for shot in shots) + question
        start = document_start(self._model) if self._tokenizer.add_bos else []
        texts = [prompt.rstrip(), *(f"{prompt} {choice}" for choice in item.choices)]
        before, *sequences = (start + ids for ids in self._tokenizer.encode_batch(texts))
        # A token that spans the joint is scored with the choices.
        return Continuations(sequences, max(1, min(common_prefix(before, ids) for ids in sequences)))

    def _cut(self, item: Item, encoded: Continuations, excess: int) -> Continuations:
        keep = int(self._tokenizer.add_bos)
        if encoded.start - excess < 1:
            raise PapaganError(
                f"A choice is longer than the context of {self._model.name}, {self._context:,} tokens: "
                f"{max(item.choices, key=len)[:60]}…"
            )
        return Continuations([ids[:keep] + ids[keep + excess :] for ids in encoded.sequences], encoded.start - excess)
