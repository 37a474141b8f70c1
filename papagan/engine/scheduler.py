"""Continuous batching: which tokens of which requests run in each step. It holds no tensors."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from papagan.engine.backend import FAILED, Backend, Pick, Picked, Span
from papagan.engine.batch import Batch, Work, start_batch
from papagan.engine.constraint import Constraint
from papagan.engine.job import NOT_FINITE, Job
from papagan.engine.pages import PAGE
from papagan.engine.request import Event, Request, Stats
from papagan.engine.shares import CROWD, Group, Shares
from papagan.engine.slots import Identity, Slot, Slots
from papagan.engine.speculation import Speculation
from papagan.errors import PapaganError, RequestError
from papagan.tokenizer import Tokenizer

if TYPE_CHECKING:
    from papagan.engine.masks import Grammar, MaskThreads, Matcher

log = logging.getLogger(__name__)

_MASK_WAIT = 0.003  # seconds for which a step waits for masks; a job whose mask is later misses the step


class Scheduler:
    def __init__(self, backend: Backend, texts: Mapping[str | None, tuple[Tokenizer, frozenset[int]]]) -> None:
        """`texts` has the tokenizer and the end tokens of the base model under None, then those of each adapter."""
        self.backend = backend
        self._texts = texts
        self._adapters = list(texts)
        limits = backend.limits
        self._slots = Slots(backend)
        self._shares = Shares(limits.cost.cheap_rows)
        self._speculation = Speculation(backend, self._slots) if limits.drafts and limits.rewinds else None
        self._masks: MaskThreads | None = None
        self._jobs: dict[int, Job] = {}
        self._identities: dict[Job, Identity] = {}
        self._running: dict[Job, Slot] = {}  # oldest first
        self._masking: set[Job] = set()  # their grammar or their next mask is being computed
        self._ahead: Batch | None = None  # started before the step that it follows was read
        self._submissions = 0
        self._events: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._events)

    def stats(self) -> Stats:
        return Stats(self._shares.waiting, len(self._running), *self._slots.usage())

    def check_model(self) -> None:
        """Refuse a model or an adapter that gives only NaN."""
        for adapter, name in enumerate(self._adapters):
            if not self._probe(adapter):
                raise PapaganError(NOT_FINITE if name is None else f"With the adapter '{name}': {NOT_FINITE}")

    def add(self, requests: Mapping[int, Request]) -> None:
        """Requests that were submitted together, by their ids. Together they get one fair share."""
        self._submissions += 1
        grammars: dict[tuple[Constraint, int], Grammar] = {}
        jobs = []
        for number, request in requests.items():
            try:
                job = Job(number, request, *self._texts[request.adapter], self.backend.info.context)
                job.adapter = self._adapters.index(request.adapter)
                if request.constraint is not None and job.generates:
                    self._constrain(job, request.constraint, grammars)
            except Exception as error:
                self._events.append(_failure(number, error))
                continue
            self._jobs[number] = job
            self._identities[job] = Identity(
                self._submissions, job.adapter, request.owner, request.scope, request.shared_prefix
            )
            jobs.append(job)
        if jobs:
            self._shares.add(jobs)

    def cancel(self, number: int) -> None:
        if number in self._jobs:
            self._remove(self._jobs[number])

    def step(self) -> list[Event]:
        """Run one batch. An exception from here means that the device is dead."""
        try:
            batch = self._ahead or self._start({})
            self._ahead = None
            if batch is not None:
                if self.backend.limits.runs_ahead and self._should_run_ahead(batch.works):
                    self._ahead = self._start({work.job: work for work in batch.works})
                self._finish(batch)
        except Exception as error:
            self._recover(error)
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        if self._masks is not None:
            self._masks.close()
        self.backend.close()

    def _constrain(self, job: Job, constraint: Constraint, grammars: dict[tuple[Constraint, int], "Grammar"]) -> None:
        from papagan.engine.masks import Grammar, MaskThreads, Matcher  # llguidance loads only when it is needed

        self._masks = self._masks or MaskThreads()
        key = constraint, job.adapter
        if key not in grammars:
            grammars[key] = Grammar(constraint, *self._texts[job.request.adapter], self._masks)
        job.matcher = Matcher(grammars[key])
        self._masking.add(job)

    def _collect_masks(self, *, wait: bool) -> None:
        assert self._masks is not None
        matchers = {job: job.matcher for job in self._masking if job.matcher is not None}
        if wait:
            idle = len(self._running) == sum(job in self._running for job in matchers)
            quick = [each for job, each in matchers.items() if job in self._running and _worth_waiting_for(each)]
            self._masks.wait(quick or (list(matchers.values()) if idle else []), _MASK_WAIT)
        for job, matcher in matchers.items():
            if matcher.ready:
                self._masking.remove(job)
                try:
                    event = job.follow_matcher()
                except Exception as error:
                    event = _failure(job.id, error)
                if event is not None:
                    self._events.append(event)
                    self._remove(job)

    def _start(self, under_way: Mapping[Job, Work]) -> Batch | None:
        """Plan a step and start it. `under_way` is the step whose tokens the host has not read yet."""
        if self._masking:
            self._collect_masks(wait=not under_way)
        crowded = self._make_room()
        if self._shares.waiting and not crowded:
            self._admit()
        decoding: dict[Job, Work | None] = {}  # most of a crowd sit the step out, so theirs is made later
        prefilling: dict[Job, int] = {}
        for job, slot in self._running.items():
            before = under_way.get(job)
            if before is not None and before.slot is slot:
                if _can_follow(before) and self._slots.reserve(slot, before.end + 1):
                    decoding[job] = Work(job, slot, before.end, before.end + 1, True, before.first_pick + before.scored)
            elif job not in self._masking:
                unread = job.input_length - slot.length
                if unread == 1:
                    decoding[job] = None
                else:
                    prefilling[job] = unread
        budget = self.backend.limits.step_tokens
        works = [decoding[job] or self._read(job, 1) for job in self._shares.decoding(list(decoding), budget)]
        rows = len(works)
        if prefilling:
            for job, count in self._shares.prefilling(prefilling, budget - rows).items():
                works.append(self._read(job, count))
                rows += count
        if not works:
            return None
        if self._speculation is not None and not (under_way or crowded or self._shares.waiting):
            self._speculation.add_drafts(works, rows, budget - rows)
        return start_batch(self.backend, works)

    def _read(self, job: Job, count: int) -> Work:
        slot = self._running[job]
        return Work(job, slot, slot.length, slot.length + count, slot.length + count == job.input_length)

    def _should_run_ahead(self, works: list[Work]) -> bool:
        """A job that must see its token first sits out the step that runs ahead, and the others go on."""
        if not any(work.job in self._running and _can_follow(work) for work in works):
            return False
        return self._speculation is None or not self._speculation.promising(works)

    def _make_room(self) -> bool:
        """Reserve what every running job reads next. When the cache is full, some go back to the queue."""
        crowded = False
        for job in [job for job, slot in self._running.items() if len(job.tokens) > slot.reserved]:
            while job in self._running and not self._slots.reserve(self._running[job], job.input_length):
                self._preempt(self._shares.victim())
                crowded = True
        return crowded

    def _admit(self) -> None:
        deferred = None
        for job in self._shares.candidates(self._has_little_to_read):
            if job in self._masking or job.request.prompt is deferred:
                continue
            full = len(self._running) == self.backend.info.sequences
            if full and self._shares.victim_for(job) is None:
                return
            # The other choices of a request wait for every token of the first one's prompt.
            least = 1 if job.request.choice else PAGE
            if self._slots.coming_soon(self._identities[job], job.tokens[: job.first_needed], least):
                deferred = job.request.prompt
                continue
            while not self._try_to_start(job):
                victim = self._shares.victim_for(job)
                if victim is None:
                    return  # smaller requests must not overtake it for ever
                self._preempt(victim)

    def _has_little_to_read(self, group: Group) -> bool:
        """A prompt that starts only when it can be read holds no pages meanwhile, and finds more to reuse."""
        unread = sum(len(job.tokens) - 1 - self._running[job].length for job in group.running)
        return unread < self.backend.limits.step_tokens

    def _try_to_start(self, job: Job) -> bool:
        if len(self._running) == self.backend.info.sequences:
            return False
        # A spare page for each running job keeps the newcomer from being sent straight back.
        slot = self._slots.acquire(self._identities[job], job.tokens, job.first_needed, len(self._running))
        if slot is None:
            return False
        self._running[job] = slot
        self._shares.start(job)
        if job.cached_tokens is None:
            job.cached_tokens = slot.length
        return True

    def _preempt(self, job: Job) -> None:
        self._slots.release(self._running.pop(job))
        self._shares.requeue(job)

    def _finish(self, batch: Batch) -> None:
        picked = batch.pending.result()
        tokens = picked.tokens.tolist()
        for work in batch.works:
            # A job may have ended, or been cancelled or sent back, while this step was under way.
            if self._running.get(work.job) is work.slot:
                try:
                    self._take(work, picked, tokens)
                except Exception as error:
                    self._fail(work.job, error)
        if self._speculation is not None:
            self._speculation.finished()

    def _take(self, work: Work, picked: Picked, tokens: list[int]) -> None:
        job, slot = work.job, work.slot
        if work.scored:
            job.add_prompt_scores(picked, work.first_pick, work.scored)
        if not work.reaches_end:
            slot.length = work.end
            return
        first = work.first_pick + work.scored
        event = job.advance(tokens[first : first + work.sampled], work.draft, picked, first)
        self._events.append(event)
        slot.length = max(work.end, len(job.tokens) - 1)
        if job.finish:
            self._remove(job)
            return
        if slot.length < work.end + len(work.draft):
            self._slots.roll_back(slot)
        if job.matcher is not None:
            drafting = self._speculation is not None and self._speculation.pays(len(self._running))
            job.advance_matcher(event.tokens, drafting=drafting)
            self._masking.add(job)

    def _remove(self, job: Job, *, keep: bool = True) -> None:
        if job in self._running:
            self._slots.release(self._running.pop(job), keep=keep)
        if job.matcher is not None:
            job.matcher.close()
        self._shares.remove(job)
        self._masking.discard(job)
        del self._jobs[job.id], self._identities[job]

    def _fail(self, job: Job, error: Exception) -> None:
        self._remove(job, keep=False)
        self._events.append(_failure(job.id, error))

    def _recover(self, error: Exception) -> None:
        """A step failed, and its jobs with it. If a short one cannot be run either, the fault is the device's."""
        self._ahead = None
        for job in list(self._running):
            self._fail(job, error)
        self._probe(0)

    def _probe(self, adapter: int) -> bool:
        """Run one token, and tell whether its logits are numbers."""
        tokenizer, _ = self._texts[None]
        tokens = tokenizer.encode("a")[-1:] or [0]
        slot = self._slots.acquire(Identity(0, adapter), tokens, 0, spare_pages=0)
        assert slot is not None, "the cache holds one whole context"
        picked = self.backend.step([Span(slot.number, 0, tokens, adapter)], [Pick(0)]).result()
        self._slots.release(slot, keep=False)
        return picked.tokens[0] != FAILED


def _worth_waiting_for(matcher: "Matcher") -> bool:
    """The members of a crowd take turns anyway, and some of them always lack a mask."""
    return not matcher.grammar.slow and matcher.grammar.users <= CROWD


def _can_follow(work: Work) -> bool:
    return work.sampled == 1 and work.job.stateless and work.end + 1 < work.job.last_length


def _failure(number: int, error: Exception) -> Event:
    if isinstance(error, PapaganError):
        param = error.param if isinstance(error, RequestError) else None
        return Event(number, finish="error", error=str(error), param=param)
    log.error("A request failed.", exc_info=error)
    return Event(number, finish="error", error=f"The engine failed on this request: {type(error).__name__}: {error}")
