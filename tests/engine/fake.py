"""A back end whose logits are a hash of everything that it finds in its pages, so that any mix-up shows."""

import random
from collections import defaultdict

import numpy as np

from papagan.engine.backend import Limits
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo, Result
from tests.engine.reference_sampler import sample

VOCAB, CONTEXT = 512, 96


def logits_after(tokens, adapter=0):
    """Mostly a walk round a short cycle, so that drafts often hit and sometimes miss."""
    rng = random.Random(hash((adapter, *tokens)))
    logits = np.full(VOCAB, -4.0, np.float32)
    logits[rng.randrange(100, 105)] = 4 + rng.random()
    logits[100 + (tokens[-1] + 1) % 5 if rng.random() < 0.9 else rng.choice([2, 101, 103])] = 7
    return logits


class FakeBackend:
    def __init__(self, *, sequences=4, pages=40, step_tokens=24, slots=None, **limits):
        slots = slots or sequences + 2
        self.info = EngineInfo("fake", "cpu", "float32", "none", 0, 0, VOCAB, CONTEXT, sequences, pages * PAGE)
        self.limits = Limits(slots, step_tokens, **{"idle_tokens": pages * PAGE} | limits)
        self.pages = PageTable(slots, pages, CONTEXT)
        self.memory = [[None] * PAGE for _ in range(pages)]
        self.lengths = [0] * slots
        self.steps, self.steps_ahead, self.failures = [], 0, 0

    def step(self, spans, picks):
        if self.failures:
            self.failures -= 1
            raise RuntimeError("the device broke")
        self.steps.append(spans)
        assert 0 < sum(len(span.tokens) for span in spans) <= self.limits.step_tokens
        if any(span.follows is not None for span in spans):
            assert self.limits.runs_ahead
            self.steps_ahead += 1
            spans = [s if s.follows is None else s._replace(tokens=[int(self.last.tokens[s.follows])]) for s in spans]
        for source, target in self.pages.copies:
            self.memory[target] = list(self.memory[source])
        self.pages.copies.clear()
        for span in spans:
            assert span.start == self.lengths[span.slot], "llama.cpp takes only consecutive positions"
            self.lengths[span.slot] = span.end
            for position, token in enumerate(span.tokens, span.start):
                self.memory[self.pages.table[span.slot, position // PAGE]][position % PAGE] = token, span.adapter
        rows = []
        for span in spans:
            held = [self.memory[self.pages.table[span.slot, p // PAGE]][p % PAGE] for p in range(span.end)]
            rows += [(held[: end + 1], span.adapter) for end in range(span.start, span.end)]
        assert [pick.row for pick in picks] == sorted({pick.row for pick in picks})
        logits = np.array([self.logits(*rows[pick.row]) for pick in picks], np.float32).reshape(-1, VOCAB)
        self.last = sample(logits, picks)
        return self.last

    def logits(self, held, adapter):
        assert {each for _, each in held} == {adapter}, "a prefix of another adapter was reused"
        return logits_after([token for token, _ in held], adapter)

    def fork(self, source, empty_slot, length):
        assert self.limits.rewinds and self.lengths[empty_slot] == 0 and length <= self.lengths[source]
        self.lengths[empty_slot] = length
        self.pages.share(source, empty_slot, length)

    def truncate(self, slot, length):
        assert self.limits.rewinds or length == 0
        self.lengths[slot] = min(self.lengths[slot], length)
        self.pages.truncate(slot, length)

    def close(self):
        pass

    @property
    def computed(self):
        return sum(len(span.tokens) for spans in self.steps for span in spans)


def drain(scheduler, requests=(), results=None):
    results = defaultdict(Result) if results is None else results
    for number, request in enumerate(requests):
        scheduler.add({number: request})
    for _ in range(5000):
        if not scheduler.busy:
            return results
        for event in scheduler.step():
            results[event.id].add(event)
    raise AssertionError("the scheduler is stuck")
