"""Continuous batching: which tokens of which requests run in each step. It holds no tensors."""

import logging
from collections import OrderedDict
from functools import cached_property
from itertools import islice

from llguidance import LLTokenizer

from papagan.engine.backend import Backend, Span
from papagan.engine.batch import Batch, Work
from papagan.engine.grammar import Grammar, grammar_vocabulary
from papagan.engine.job import Job
from papagan.engine.request import Event, Request, Stats
from papagan.engine.slots import Slot, Slots
from papagan.errors import PapaganError, RequestError
from papagan.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_LOOK_AHEAD = 128  # waiting requests considered in one step


class Scheduler:
    def __init__(self, backend: Backend, tokenizer: Tokenizer, end_ids: frozenset[int]) -> None:
        self.backend = backend
        self._tokenizer, self._end_ids = tokenizer, end_ids
        self._slots = Slots(backend)
        self._waiting: OrderedDict[int, Job] = OrderedDict()
        self._running: dict[Job, Slot] = {}  # oldest first
        self._ahead: Batch | None = None  # started before the step that it follows was read
        self._events: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running or self._events)

    def stats(self) -> Stats:
        return Stats(len(self._waiting), len(self._running), *self._slots.usage())

    def add(self, number: int, request: Request) -> None:
        try:
            grammar = None if request.json_schema is None else Grammar(self._grammar_vocabulary, request.json_schema)
            context = self.backend.info.context
            self._waiting[number] = Job(number, request, self._tokenizer, self._end_ids, context, grammar)
        except Exception as error:
            self._events.append(_failure(number, error))

    def cancel(self, number: int) -> None:
        self._waiting.pop(number, None)
        for job in [job for job in self._running if job.id == number]:
            self._slots.release(self._running.pop(job))

    def step(self) -> list[Event]:
        """Run one batch. An exception from here means that the device is dead."""
        try:
            batch, self._ahead = self._ahead, None
            if batch is None and (works := self._plan()):
                batch = Batch(self.backend, works)
            if batch is not None:
                self._ahead = self._run_ahead(batch)
                for work, tokens in batch.results():
                    self._finish(work, tokens)
        except Exception as error:
            self._recover(error)
        events, self._events = self._events, []
        return events

    def _plan(self) -> list[Work]:
        """Oldest first. Only the newest can be amid its prompt, so a long one never stalls the answers under way."""
        crowded = self._make_room()
        works: list[Work] = []
        budget = self.backend.limits.step_tokens
        for job in self._running:
            if budget:
                works.append(self._work(job, budget))
                budget -= len(works[-1].span.tokens)
        for job in [] if crowded else list(islice(self._waiting.values(), _LOOK_AHEAD)):
            if not budget or len(self._running) == self.backend.info.sequences:
                break
            if self._slots.coming_soon(job.tokens[: job.first_needed]):
                continue
            if not self._admit(job):
                break
            works.append(self._work(job, budget))
            budget -= len(works[-1].span.tokens)
        if not crowded and not self._waiting:
            self._add_drafts(works, budget)
        return works

    def _make_room(self) -> bool:
        """Reserve what every running job reads next. When the cache is full, the newest go back to the queue."""
        crowded = False
        for job in list(self._running):
            while job in self._running and not self._slots.reserve(self._running[job], job.input_length):
                newest, slot = self._running.popitem()
                self._slots.release(slot)
                self._waiting[newest.id] = newest
                self._waiting.move_to_end(newest.id, last=False)
                crowded = True
        return crowded

    def _admit(self, job: Job) -> bool:
        # A spare page for each running job keeps the newcomer from being sent straight back.
        slot = self._slots.acquire(job.tokens, job.first_needed, spare_pages=len(self._running))
        if slot is not None:
            self._running[self._waiting.pop(job.id)] = slot
            if job.cached_tokens is None:
                job.cached_tokens = slot.length
        return slot is not None

    def _work(self, job: Job, budget: int) -> Work:
        slot = self._running[job]
        end = min(job.input_length, slot.length + budget)
        logits = max(0, end - max(slot.length, job.first_needed))
        return Work(job, Span(slot.number, slot.length, job.tokens[slot.length : end], logits), end == job.input_length)

    def _add_drafts(self, works: list[Work], budget: int) -> None:
        for work in works:
            job, span = work.job, work.span
            draft = self._draft(job)[: min(budget, job.last_length - span.end - 1)] if work.samples else []
            if draft and self._slots.reserve(self._running[job], span.end + len(draft)):
                work.span = span._replace(tokens=[*span.tokens, *draft], logits=span.logits + len(draft))
                work.draft = draft
                budget -= len(draft)

    def _draft(self, job: Job) -> list[int]:
        # A drafted token delays every running job and helps one. Rules would have to be rolled back after a miss.
        return [] if job.rules else job.drafter.propose(self.backend.limits.draft_cost * len(self._running))

    def _run_ahead(self, batch: Batch) -> Batch | None:
        """While nothing but plain decoding goes on, start the next step from tokens that the host has not read yet."""
        admissible = self._waiting and len(self._running) < self.backend.info.sequences
        if not self.backend.limits.runs_ahead or admissible or len(batch.works) != len(self._running):
            return None
        works = []
        for work in batch.works:
            job, position = work.job, work.span.end
            if job not in self._running or work.samples != 1 or job.rules or self._draft(job):
                return None
            if position + 1 >= job.last_length or not self._slots.reserve(self._running[job], position + 1):
                return None
            works.append(Work(job, Span(work.span.slot, position, [0], 1), reaches_end=True))
        return Batch(self.backend, works, batch.sampled.tokens) if batch.sampled else None

    def _finish(self, work: Work, tokens: list[int]) -> None:
        job = work.job
        if (slot := self._running.get(job)) is None:  # it ended or was cancelled while this step ran ahead
            return
        if not work.reaches_end:
            slot.length = work.span.end
            return
        try:
            self._events.append(job.advance(tokens, work.draft, work.logprobs))
        except Exception as error:
            self._fail(job, error)
            return
        slot.length = min(work.span.end, max(1, len(job.tokens) - 1))
        if job.finish:
            self._slots.release(self._running.pop(job))
        elif slot.length < work.span.end:
            self.backend.truncate(slot.number, slot.length)

    def _fail(self, job: Job, error: Exception) -> None:
        self._slots.release(self._running.pop(job), keep=False)
        self._events.append(_failure(job.id, error))

    def _recover(self, error: Exception) -> None:
        """A step failed, and its jobs with it. If one token cannot be run either, the fault is the device's."""
        self._ahead = None
        for job in list(self._running):
            self._fail(job, error)
        if (slot := self._slots.acquire([0], 0, spare_pages=0)) is not None:
            self.backend.step([Span(slot.number, 0, [0], 1)]).cpu()
            self._slots.release(slot, keep=False)

    @cached_property
    def _grammar_vocabulary(self) -> LLTokenizer:
        return grammar_vocabulary(self._tokenizer, self._end_ids)


def _failure(number: int, error: Exception) -> Event:
    if isinstance(error, PapaganError):
        param = error.param if isinstance(error, RequestError) else None
        return Event(number, finish="error", error=str(error), param=param)
    log.error("A request failed.", exc_info=error)
    return Event(number, finish="error", error=f"The engine failed on this request: {type(error).__name__}: {error}")
