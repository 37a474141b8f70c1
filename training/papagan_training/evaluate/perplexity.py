"""Perplexity and bits per character, on documents of any length."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from papagan.api import Model
from papagan_training.evaluate.metrics import Metric, Outcome, ratio
from papagan_training.evaluate.scoring import Advance, Continuations, document_start, log_probabilities


@dataclass(frozen=True)
class PerplexityTask:
    documents: Sequence[tuple[str, str]]  # source, and text in NFC
    name: str = "perplexity"
    shots: None = None

    def run(self, model: Model, advance: Advance) -> Outcome:
        losses, tokens, unknown = self._score(model, advance)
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
        counts = {"tokens": sum(tokens), "characters": sum(characters), "unknown_tokens": unknown}
        notes = [f"{unknown:,} tokens are unknown to the tokenizer, which flatters the figures."] if unknown else []
        # Scaled so that their mean is the bits per character of the whole text.
        scale = len(bits) / counts["characters"]
        return Outcome(
            metrics, records, groups if len(groups) > 1 else {}, counts, notes, [each * scale for each in bits]
        )

    def _score(self, model: Model, advance: Advance) -> tuple[list[float], list[int], int]:
        """Each document's loss and tokens, and the count of unknown tokens."""
        start, context = document_start(model), model.info.context
        # Arrays take an eighth of the memory of lists, and there may be tens of millions of tokens.
        encoded = [np.array(start + model.tokenizer.encode(text), np.int32) for _, text in self.documents]
        spans = [(n, *span) for n, ids in enumerate(encoded) for span in windows(len(ids), context)]
        pieces = (Continuations([encoded[n][begin:end].tolist()], scored - begin) for n, begin, scored, end in spans)
        losses = [0.0] * len(encoded)
        scores = log_probabilities(model, pieces, lambda: advance(1 / len(spans)))
        for (number, *_), (score,) in zip(spans, scores, strict=True):
            losses[number] -= score
        is_unknown = np.array([not piece for piece in model.tokenizer.token_bytes])
        return losses, [len(ids) - 1 for ids in encoded], sum(int(is_unknown[ids[1:]].sum()) for ids in encoded)


def windows(length: int, context: int) -> Iterator[tuple[int, int, int]]:
    """(begin, first scored, end): every token but the first is scored once, after at least half a context if it can."""
    scored, end = 1, min(length, context)
    while scored < length:
        yield max(0, end - context), scored, end
        scored, end = end, min(length, end + context // 2)
