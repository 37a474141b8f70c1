"""One client can neither starve another nor learn its prompt."""

from collections import Counter
from dataclasses import replace

import pytest

from papagan.engine.constraint import Constraint
from papagan.engine.request import Request
from papagan.sampling import Sampling
from tests.engine.fake import FakeBackend, drain

GREEDY = Sampling(temperature=0)
PROMPT = list(range(100, 160))


def endless(token, count, **fields):
    return [Request([token], GREEDY, ignore_eos=True, choice=n, **fields) for n in range(count)]


def tokens_by_request(scheduler, steps):
    return Counter(event.id for _ in range(steps) for event in scheduler.step())


@pytest.mark.parametrize("together", [True, False])
def test_a_short_request_passes_a_crowd_and_shares_steps_with_few_of_it(schedule, together):
    backend = FakeBackend(sequences=32, pages=400, step_tokens=64)
    scheduler, crowd = schedule(backend), dict(enumerate(endless(100, 64, owner="a")))
    for submission in [crowd] if together else [{number: request} for number, request in crowd.items()]:
        scheduler.add(submission)
    tokens_by_request(scheduler, 3)
    assert len(backend.steps[-1]) == 32
    scheduler.add({99: Request(PROMPT[:20], GREEDY, 8, ignore_eos=True, owner="a" if together else "b")})
    served = tokens_by_request(scheduler, 8)
    assert served.pop(99) == 8
    assert [len(spans) for spans in backend.steps[-8:]] == [2 if together else 9] * 8
    assert len(served) == (8 if together else 31) and max(served.values()) - min(served.values()) <= 1
    tokens_by_request(scheduler, 1)
    assert len(backend.steps[-1]) == 32


def test_crowds_together_get_as_many_tokens_as_the_other_requests(schedule):
    backend = FakeBackend(sequences=64, pages=800, step_tokens=64)
    scheduler = schedule(backend)
    for first in (100, 200, 300):
        scheduler.add(dict(enumerate(endless(100, 16, owner="a"), first)))
    for number, request in enumerate(endless(100, 6, owner="a")):
        scheduler.add({number: request})
    tokens_by_request(scheduler, 10)
    served = tokens_by_request(scheduler, 8)
    assert [served[number] for number in range(6)] == [8] * 6
    assert served.total() == 2 * 6 * 8 and len(served) == 6 + 3 * 16


def test_slots_are_shared_by_owner_and_then_by_submission(schedule):
    scheduler = schedule(FakeBackend(sequences=8, pages=100))
    for first, owner in ((0, "a"), (100, "a"), (200, "b")):
        scheduler.add(dict(enumerate(endless(100, 20, owner=owner), first)))
        tokens_by_request(scheduler, 2)
    assert Counter(number // 100 for number in tokens_by_request(scheduler, 1)) == {0: 2, 1: 2, 2: 4}


def test_a_crowd_gives_up_pages_too(schedule):
    scheduler = schedule(FakeBackend(sequences=16, pages=14, step_tokens=64))
    scheduler.add(dict(enumerate(endless(100, 16))))
    tokens_by_request(scheduler, 2)
    scheduler.add({99: Request(PROMPT[:40], GREEDY, 1)})
    assert 99 in tokens_by_request(scheduler, 1)


def test_a_short_prompt_overtakes_a_long_one_but_not_for_ever(schedule):
    scheduler, firsts = schedule(FakeBackend(step_tokens=8)), []
    scheduler.add({0: Request(PROMPT, GREEDY, 1)})
    for number in range(1, 20):
        scheduler.add({number: Request([200 + number] * 8, GREEDY, 1)})
        firsts += [event.id for event in scheduler.step()]
    assert firsts[0] == 1 and 0 in firsts


def test_prompts_that_arrive_together_fill_whole_steps(schedule):
    backend = FakeBackend(sequences=8, step_tokens=64)
    drain(schedule(backend), [Request([200 + n] * 40, GREEDY, 1, owner=f"{n % 3}") for n in range(8)])
    assert [sum(len(span.tokens) for span in spans) for spans in backend.steps] == [64] * 5


@pytest.mark.parametrize(
    ("changes", "cached"),
    [
        ({}, 48),
        ({"owner": "b"}, 0),
        ({"owner": None}, 0),
        ({"adapter": "a"}, 0),
        ({"scope": "other"}, 16),
        ({"scope": "other", "shared_prefix": 60}, 16),
        ({"scope": "other", "shared_prefix": 15}, 0),
        ({"scope": "other", "owner": "b"}, 0),
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
def test_a_prefix_is_reused_only_within_its_scope_but_for_the_opening(schedule, changes, cached, at_once):
    first = Request(PROMPT, GREEDY, 1, owner="a", scope="user", shared_prefix=20)
    backend = FakeBackend(step_tokens=200)
    scheduler = schedule(backend)
    if not at_once:
        drain(scheduler, [first])
    results = drain(scheduler, [first] * at_once + [replace(first, **changes)])
    assert (results[at_once].cached_tokens, backend.computed) == (cached, 120 - cached)


def test_a_right_guess_at_one_token_does_the_same_work_as_a_wrong_one(schedule):
    def work_for(guess):
        backend = FakeBackend()
        scheduler = schedule(backend)
        for prompt in (PROMPT[:44], [*PROMPT[:35], guess, 7], PROMPT[:34]):
            cached = drain(scheduler, [Request(prompt, GREEDY, 1, owner="a")])[0].cached_tokens
        return cached, [[(span.slot, span.start, span.end) for span in spans] for spans in backend.steps]

    assert work_for(PROMPT[35]) == work_for(7)


def test_the_choices_of_one_request_share_every_token(schedule):
    backend = FakeBackend(step_tokens=200)
    scheduler = schedule(backend)
    scheduler.add({n: Request(PROMPT[:27], GREEDY, 1, choice=n, owner="a") for n in range(4)})
    drain(scheduler)
    assert backend.computed == 27 + 3


@pytest.mark.parametrize(
    "fields", [{"sampling": Sampling(seed=1, presence_penalty=1)}, {"constraint": Constraint.regex("[a-z ]{400}")}]
)
def test_a_penalty_or_a_constraint_leaves_the_others_running_ahead(schedule, fields):
    backend = FakeBackend(runs_ahead=True)
    results = drain(
        schedule(backend),
        [Request([100], GREEDY, 30, ignore_eos=True), Request([101], max_tokens=30, ignore_eos=True, **fields)],
    )
    assert (backend.steps_ahead, len(results[1].tokens)) == (29, 30)
