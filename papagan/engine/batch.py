"""One step as a back end takes it: each job's span, and the picks among its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from papagan.engine.backend import Backend, Pending, Pick, Span
from papagan.engine.job import Job
from papagan.engine.slots import Slot


@dataclass(slots=True)
class Work:
    job: Job
    slot: Slot
    start: int
    end: int  # before the draft
    reaches_end: bool  # it reads the last of the job's input, so the job has news after it
    follows: int | None = None
    draft: Sequence[int] = ()
    # Its picks, in this order: those that score the prompt, then those that sample.
    first_pick: int = 0
    scored: int = 0
    sampled: int = 0


class Batch(NamedTuple):
    works: list[Work]
    pending: Pending


def start_batch(backend: Backend, works: list[Work]) -> Batch:
    spans: list[Span] = []
    picks: list[Pick] = []
    row = 0
    for work in works:
        job, start, end = work.job, work.start, work.end
        tokens = job.tokens[start:end] if work.follows is None else [0]
        work.first_pick = len(picks)
        if job.request.score_from is not None:
            picks += job.scoring_picks(row, start, end)
            work.scored = len(picks) - work.first_pick
        row += end - start
        if work.reaches_end and job.generates:
            picks.append(job.pick(row - 1, end - 1))
            work.sampled = 1 + len(work.draft)
        if work.draft:
            picks += job.draft_picks(row, work.draft)
            tokens += work.draft
            row += len(work.draft)
        spans.append(Span(work.slot.number, start, tokens, job.adapter, work.follows))
    return Batch(works, backend.step(spans, picks))
