"""One step's spans, from the back end's logits to each job's event."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from papagan.engine.backend import Backend, Span
from papagan.engine.job import Job
from papagan.engine.sampler import Sampled, sample, to_device


@dataclass(slots=True)
class Work:
    job: Job
    span: Span
    reaches_end: bool  # the span reads the last of the job's input, so the job has news after it
    draft: list[int] = field(default_factory=list)  # guessed tokens at the end of the span
    logprobs: Tensor | None = None

    @property
    def samples(self) -> int:
        return 1 + len(self.draft) if self.reaches_end and self.job.generates else 0


class Batch:
    """Making one starts the step and its sampling; only `results` waits for the device."""

    def __init__(self, backend: Backend, works: list[Work], tokens: Tensor | None = None) -> None:
        self.works = works
        self.sampled: Sampled | None = None
        # Rows past the tokenizer's last piece only pad the model's matrix.
        logits = backend.step([work.span for work in works], tokens)[:, : backend.info.vocab_size].float()
        rows: list[int] = []
        settings, draws = [], []
        end = 0
        for work in works:
            job, span, count = work.job, work.span, work.samples
            end += span.logits
            if span.logits > count:
                job.score_prompt(logits[end - span.logits : end], span.end - span.logits)
            if count and job.request.logprobs is not None:
                work.logprobs = logits[end - count : end].log_softmax(-1)
            if count and (job.rules or job.request.sampling.logit_bias):
                job.adjust(logits[end - count : end])
            rows += range(end - count, end)
            settings += [job.request.sampling] * count
            draws += [job.draw(position) for position in range(span.end - count, span.end)]
        if rows:
            chosen = logits if len(rows) == end else torch.index_select(logits, 0, to_device(rows, logits.device))
            self.sampled = sample(chosen, settings, draws)

    def results(self) -> Iterator[tuple[Work, list[int]]]:
        tokens = self.sampled.read() if self.sampled else []
        start = 0
        for work in self.works:
            yield work, tokens[start : (start := start + work.samples)]
