"""Multiple choice: the likeliest continuation wins. Prompts, shots and tokens follow lm-evaluation-harness."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from papagan.api import Model
from papagan.errors import PapaganError
from papagan.tokenizer import common_prefix
from papagan_training.evaluate.metrics import Outcome, by_group, macro_f1, mean
from papagan_training.evaluate.scoring import Advance, Rivals, document_start, log_probabilities


@dataclass(frozen=True)
class Item:
    prompt: str  # empty where the choices are whole sentences
    choices: tuple[str, ...]
    answer: int
    group: str = ""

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

    def __post_init__(self) -> None:
        if self.shots > len(self.examples):
            raise PapaganError(f"{self.name} has {len(self.examples)} examples, too few for {self.shots} shots.")

    def run(self, model: Model, advance: Advance) -> Outcome:
        prompter = _Prompter(model)
        drawn = zip(self.items, self._draw_shots(), strict=False)
        contests = (prompter.fit(item, shots) for item, shots in drawn)
        scores = list(log_probabilities(model, contests, lambda: advance(1 / len(self.items))))
        records = [_record(*each) for each in zip(self.items, scores, prompter.fitted, strict=True)]
        metrics = {
            "accuracy": mean([record["correct"] for record in records]),
            "accuracy_by_length": mean([record["correct_by_length"] for record in records]),
            "macro_f1": macro_f1([item.answer for item in self.items], [record["chosen"] for record in records]),
        }
        counts = {
            "ties": sum(each.count(max(each)) > 1 for each in scores),
            "shots_dropped": sum(self.shots - record["shots"] for record in records),
            "items_with_fewer_shots": sum(record["shots"] < self.shots for record in records),
            "items_cut": sum(record["cut"] for record in records),
        }
        groups = by_group([item.group for item in self.items], [record["correct"] for record in records])
        notes = self._notes(counts, model.info.context)
        return Outcome({name: metrics[name] for name in self.metrics}, records, groups, counts, notes)

    def _draw_shots(self) -> Iterator[list[Item]]:
        rng = random.Random(self.seed)
        shots = rng.sample(self.examples, self.shots)
        while True:
            yield shots
            shots = shots if self.same_shots else rng.sample(self.examples, self.shots)

    def _notes(self, counts: dict[str, int], context: int) -> list[str]:
        notes = []
        if dropped := counts["shots_dropped"]:
            notes.append(
                f"{dropped:,} shots did not fit the context of {context:,} tokens. Items with fewer: "
                f"{counts['items_with_fewer_shots']:,}. Mean shots: {self.shots - dropped / len(self.items):.1f}."
            )
        if cut := counts["items_cut"]:
            notes.append(f"Items that lost their start to the context of {context:,} tokens: {cut:,}.")
        if self.unusable:
            notes.append(f"Unusable rows of the test data, passed over: {self.unusable:,}.")
        if ties := counts["ties"]:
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

    def __init__(self, model: Model) -> None:
        self._model, self._tokenizer, self._context = model, model.tokenizer, model.info.context
        self._length = cache(lambda shot: len(self._tokenizer.encode(shot.as_shot)))
        self.fitted: list[tuple[int, bool]] = []  # for each item: the shots that it kept, and whether it was cut

    def fit(self, item: Item, shots: list[Item]) -> Rivals:
        """Whole shots go first, from the last one back, so that items with the same shots still begin alike."""
        rivals, kept = self._encode(item, []), 0
        room = self._context - max(map(len, rivals.sequences))
        # Encoded apart, a shot may be a token or two longer than in its place. This only saves hopeless tries.
        hopeful = bisect_right(list(accumulate(self._length(shot) - 2 for shot in shots)), room)
        for count in range(hopeful, 0, -1):
            longer = self._encode(item, shots[:count])
            if max(map(len, longer.sequences)) <= self._context:
                rivals, kept = longer, count
                break
        self.fitted.append((kept, room < 0))
        return rivals if room >= 0 else self._cut(item, rivals, -room)

    def _encode(self, item: Item, shots: list[Item]) -> Rivals:
        if not item.prompt:
            start = document_start(self._model)
            return Rivals([start + ids for ids in self._tokenizer.encode_batch(item.choices)], len(start))
        prompt = "".join(shot.as_shot for shot in shots) + item.prompt
        start = document_start(self._model) if self._tokenizer.add_bos else []
        texts = [prompt.rstrip(), *(f"{prompt} {choice}" for choice in item.choices)]
        before, *sequences = (start + ids for ids in self._tokenizer.encode_batch(texts))
        # A token that spans the joint is scored with the choices.
        return Rivals(sequences, max(1, min(common_prefix(before, ids) for ids in sequences)))

    def _cut(self, item: Item, rivals: Rivals, excess: int) -> Rivals:
        keep = int(self._tokenizer.add_bos)
        if rivals.start - excess < 1:
            raise PapaganError(
                f"A choice is longer than the context of {self._model.name}, {self._context:,} tokens: "
                f"{max(item.choices, key=len)[:60]}…"
            )
        return Rivals([ids[:keep] + ids[keep + excess :] for ids in rivals.sequences], rivals.start - excess)
