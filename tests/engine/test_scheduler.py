"""Whatever the scheduler does to save work, each request gets what it would get alone."""

import random
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from papagan.engine import speculation
from papagan.engine.backend import StepCost
from papagan.engine.constraint import Constraint
from papagan.engine.request import Request, Result
from papagan.sampling import Sampling
from tests.engine.fake import CONTEXT, VOCAB, FakeBackend, drain, logits_after

GREEDY = Sampling(temperature=0)


def random_request(rng, stems):
    prompt = rng.choice(stems)[: rng.randint(1, 70)] + rng.choices(range(100, 105), k=rng.randint(0, 6))
    sampling = Sampling(
        temperature=rng.choice([0, 1]),
        seed=rng.randrange(99),
        presence_penalty=rng.choice([0, 0, 0, 1]),
        repetition_penalty=rng.choice([1, 1, 1, 1.2]),
        dry_multiplier=rng.choice([0, 0, 0, 0.05]),
    )
    return Request(
        prompt,
        sampling,
        max_tokens=rng.choice([0, 1, 5, 30, None]),
        logprobs=rng.choice([None, 2]),
        score_from=rng.choice([None, None, rng.randint(1, len(prompt))]),
        constraint=rng.choice([None, None, None, Constraint.regex("[R-V]{6}=1234[R-V]{9,}")]),
        adapter=rng.choice([None, None, "a"]),
        owner=rng.choice([None, None, "x", "y"]),
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_requests_under_any_pressure(schedule, seed):
    rng = random.Random(seed)
    rewinds, sequences = seed % 10 != 0, rng.randint(1, 6)
    backend = FakeBackend(
        sequences=sequences,
        slots=sequences + rng.choice([0, 1, 5]),
        pages=rng.choice([7, 9, 14, 60]),
        step_tokens=rng.choice([6, 24, 200]),
        idle_tokens=rng.choice([50, 1000]),
        rewinds=rewinds,
        runs_ahead=rewinds and rng.random() < 0.5,
        drafts=rng.random() < 0.5,
        cost=StepCost(8, 0.03, 0.12),
    )
    scheduler, results, cancelled = schedule(backend), defaultdict(Result), set()
    stems = [rng.choices(range(100, 105), k=70) for _ in range(2)]
    requests = [random_request(rng, stems) for _ in range(14)]
    for number, request in enumerate(requests):
        scheduler.add({number: request})
        for _ in range(rng.choice([0, 0, 1, 6])):
            for event in scheduler.step():
                results[event.id].add(event)
        if rng.random() < 0.15:
            victim = rng.randint(0, number)
            cancelled.add(victim)
            scheduler.cancel(victim)
    drain(scheduler, results=results)

    for number, request in enumerate(requests):
        alone, got = drain(schedule(FakeBackend(step_tokens=200)), [request])[0], results[number]
        if number in cancelled:
            assert got.tokens == alone.tokens[: len(got.tokens)]
        else:
            got.cached_tokens = 0
            assert got == alone
            assert got.finish in ("stop", "length")
    stats = scheduler.stats()
    assert (stats.waiting, stats.running, stats.cache_used) == (0, 0, 0)
    assert backend.pages.free + backend.pages.held_by(list(range(backend.limits.slots))) == backend.pages.total


def test_one_request_is_the_plain_loop(schedule):
    prompt = [100, 104, 101, 101]
    result = drain(schedule(FakeBackend()), [Request(prompt, GREEDY, ignore_eos=True, logprobs=0, score_from=1)])[0]
    tokens = list(prompt)
    while len(tokens) < CONTEXT:
        tokens.append(int(logits_after(tokens).argmax()))
    expected = [float(torch.tensor(logits_after(tokens[:n])).log_softmax(-1)[tokens[n]]) for n in range(1, CONTEXT)]
    assert (prompt + result.tokens, result.finish) == (tokens, "length")
    assert [score.logprob for score in result.prompt_scores + result.scores] == pytest.approx(expected, abs=1e-5)


def test_a_second_turn_reads_only_what_is_new(schedule):
    backend = FakeBackend()
    scheduler, prompt = schedule(backend), list(range(100, 140))
    answer = drain(scheduler, [Request(prompt, GREEDY, 10, ignore_eos=True)])[0].tokens
    backend.steps.clear()
    second = drain(scheduler, [Request([*prompt, *answer, 7, 8], GREEDY, 1)])[0]
    assert (second.cached_tokens, backend.computed) == (49, 3)


def test_requests_that_arrive_together_compute_their_shared_prefix_once(schedule):
    backend = FakeBackend(step_tokens=200)
    drain(schedule(backend), [Request([*range(100, 160), n, 9], max_tokens=0, score_from=61) for n in range(8)])
    assert backend.computed == 60 + 8


def test_a_long_prompt_does_not_stall_an_answer(schedule):
    scheduler = schedule(FakeBackend(step_tokens=8))
    scheduler.add({0: Request([100], GREEDY, ignore_eos=True)})
    scheduler.step()
    scheduler.add({1: Request(list(range(110, 190)), GREEDY, 1)})
    assert [[event.id for event in scheduler.step()] for _ in range(10)] == [[0]] * 10


def endings(scheduler, requests):
    """Request numbers in the order that they finish, and the most that ran at once."""
    for number, request in enumerate(requests):
        scheduler.add({number: request})
    order, most = [], 0
    while scheduler.busy:
        order += [event.id for event in scheduler.step() if event.finish]
        most = max(most, scheduler.stats().running)
    return order, most


def test_a_full_cache_sends_the_newest_back_to_the_head_of_the_queue(schedule):
    requests = [Request([100 + n], GREEDY, 80, ignore_eos=True) for n in range(4)]
    assert endings(schedule(FakeBackend(sequences=2, pages=7)), requests) == ([0, 1, 2, 3], 2)


def test_small_requests_do_not_overtake_a_large_one_that_waits_for_room(schedule):
    shapes = [(100, 60, 20), (101, 70, 1), (102, 1, 2)]
    requests = [Request([token] * length, GREEDY, more, ignore_eos=True) for token, length, more in shapes]
    assert endings(schedule(FakeBackend(pages=7, step_tokens=200)), requests)[0] == [0, 1, 2]


def test_idle_prefixes_stay_within_their_limit(schedule):
    scheduler = schedule(FakeBackend(idle_tokens=40))
    drain(scheduler, [Request([100 + n] * 16, GREEDY, 1) for n in range(4)])
    assert scheduler.stats().cache_idle == 32


def test_a_cancelled_request_never_starts(schedule):
    scheduler = schedule(FakeBackend())
    scheduler.add({0: Request([100])})
    scheduler.cancel(0)
    assert not scheduler.busy


def test_what_a_failed_step_touched_is_not_reused(schedule):
    backend = FakeBackend()
    scheduler, request = schedule(backend), Request(list(range(100, 120)), GREEDY, 5, ignore_eos=True)
    scheduler.add({9: request})
    scheduler.step()
    backend.failures = 1
    assert [event.finish for event in scheduler.step()] == ["error"]
    assert drain(scheduler, [request])[0].cached_tokens == 0


def test_drafts_save_steps_and_change_no_sample(schedule):
    plain, drafting = FakeBackend(), FakeBackend(drafts=True, cost=StepCost(dear=0.1))
    samplings = [Sampling(seed=seed) for seed in range(10)] + [Sampling(seed=n, frequency_penalty=0.3) for n in (0, 1)]
    requests = [Request([100], sampling, ignore_eos=True) for sampling in samplings]
    tokens = [[drain(schedule(backend), [r])[0].tokens for r in requests] for backend in (plain, drafting)]
    assert tokens[0] == tokens[1]
    assert len(drafting.steps) < 0.85 * len(plain.steps)


def test_drafts_stop_when_they_miss(schedule):
    backend = FakeBackend(drafts=True, cost=StepCost(dear=0.6))  # and one guess in three is right
    noise = Sampling(seed=0, temperature=100, top_k=3, logit_bias={100: 90, 101: 90, 102: 90})
    drain(schedule(backend), [Request([100], noise, ignore_eos=True)])
    assert backend.computed < 1.15 * CONTEXT


class DraftingBackend(FakeBackend):
    """Its copy of the model is right nine times in ten. Time passes only as its costs say."""

    def __init__(self, token_seconds, monkeypatch):
        super().__init__(drafts=True, cost=StepCost(8, 0.03, 0.12))
        self.now, self.token_seconds, self.random = 0.0, token_seconds, random.Random(0)
        monkeypatch.setattr(speculation, "time", SimpleNamespace(perf_counter=lambda: self.now))

    def logits(self, held, adapter):
        return np.random.default_rng([token for token, _ in held]).normal(0, 3, VOCAB).astype(np.float32)

    def step(self, spans, picks):
        self.now += self.limits.cost.of(sum(len(span.tokens) for span in spans))
        return super().step(spans, picks)

    def draft(self, span, picks):
        guesses = []
        for pick in picks:
            token = int(super().step([span], [pick]).tokens[0])
            guesses.append(token if self.random.random() < 0.9 else 5)
            span = span._replace(start=span.end, tokens=guesses[-1:])
        self.lengths[span.slot] -= len(picks)
        self.now += self.token_seconds * len(picks)
        return guesses


@pytest.mark.parametrize(("token_seconds", "most_seconds"), [(0.25, 0.65), (1.2, 1.08)])
def test_a_draft_model_is_used_only_while_it_pays_and_changes_no_sample(
    schedule, monkeypatch, token_seconds, most_seconds
):
    request = Request([100], Sampling(seed=3, presence_penalty=0.1), ignore_eos=True, logprobs=1)
    plain = DraftingBackend(0, monkeypatch)
    plain.limits = replace(plain.limits, drafts=False)
    backend = DraftingBackend(token_seconds, monkeypatch)
    assert drain(schedule(backend), [request]) == drain(schedule(plain), [request])
    assert backend.now < most_seconds * plain.now


def test_plain_decoding_runs_a_step_ahead(schedule):
    backend = FakeBackend(runs_ahead=True)
    drain(schedule(backend), [Request([100 + n], GREEDY, 20, ignore_eos=True) for n in range(3)])
    assert (len(backend.steps), backend.steps_ahead) == (20, 19)


def test_nan_fails_its_own_request_only(schedule):
    backend = FakeBackend()
    backend.logits = lambda held, adapter: logits_after([1]) * (1 if held[0][0] == 102 else float("nan"))
    samplings = enumerate((GREEDY, Sampling(), GREEDY))
    results = drain(schedule(backend), [Request([100 + n], each, 3, ignore_eos=True) for n, each in samplings])
    assert [results[n].finish for n in range(3)] == ["error", "error", "length"]
