"""Perplexity and bits per character, on documents of any length."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from papagan.api import Model
from papagan_training.evaluate.metrics import Metric, Outcome, ratio
from papagan_training.evaluate.scoring import Advance, Rivals, document_start, log_probabilities


@dataclass(frozen=True)
class PerplexityTask:
    documents: Sequence[tuple[str, str]]  # source, and text in NFC
    name: str = "perplexity"
    shots: None = None

    def run(self, model: Model, advance: Advance) -> Outcome:
        start, context = document_start(model), model.info.context
        encoded = [start + model.tokenizer.encode(text) for _, text in self.documents]
        spans = [(n, *span) for n, ids in enumerate(encoded) for span in windows(len(ids), context)]
        contests = (Rivals([encoded[n][begin:end]], scored - begin) for n, begin, scored, end in spans)
        losses = [0.0] * len(encoded)
        scores = log_probabilities(model, contests, lambda: advance(1 / len(spans)))
        for (number, *_), (score,) in zip(spans, scores, strict=True):
            losses[number] -= score

        tokens = [len(ids) - 1 for ids in encoded]
        characters = [len(text) for _, text in self.documents]
        bits = [loss / math.log(2) for loss in losses]
        loss = ratio(losses, tokens)
        perplexity = math.exp(loss.value)
        metrics = {
            "bits_per_character": ratio(bits, characters),
            "perplexity": Metric(perplexity, loss.stderr and perplexity * loss.stderr, loss.items),
        }
        members: dict[str, list[int]] = {}
        for number, (source, _) in enumerate(self.documents):
            members.setdefault(source, []).append(number)
        groups = {name: ratio([bits[n] for n in own], [characters[n] for n in own]) for name, own in members.items()}
        records = [
            {"source": source, "start": text[:80], "characters": len(text), "tokens": count, "logprob": -nats}
            for (source, text), count, nats in zip(self.documents, tokens, losses, strict=True)
        ]
        unknown = sum(not model.tokenizer.token_bytes[token] for ids in encoded for token in ids[1:])
        counts = {"tokens": sum(tokens), "characters": sum(characters), "unknown_tokens": unknown}
        notes = [f"{unknown:,} tokens are unknown to the tokenizer, which flatters the figures."] if unknown else []
        return Outcome(metrics, records, groups if len(groups) > 1 else {}, counts, notes)


def windows(length: int, context: int) -> Iterator[tuple[int, int, int]]:
    """(begin, first scored, end): every token but the first is scored once, after at least half a context if it can."""
    scored, end = 1, min(length, context)
    while scored < length:
        yield max(0, end - context), scored, end
        scored, end = end, min(length, end + context // 2)
