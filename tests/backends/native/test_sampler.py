"""The compiled sampler against the plain NumPy one. The conformance suite holds both to transformers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan.backends.native.sampler import ArraySampler
from papagan.engine.backend import FAILED, Amounts, Pick
from tests.engine import reference_sampler

SIZE = 1000  # not a multiple of any vector


@pytest.fixture(scope="module")
def sampler():
    return ArraySampler(4000, SIZE)


def random_picks(rng, count):
    def some():
        return rng.choice(SIZE, rng.integers(1, 50), replace=False).astype(np.int32)

    def amounts():
        tokens = some()
        return Amounts(tokens, rng.normal(0, 5, len(tokens)).astype(np.float32))

    def maybe(make):
        return make() if rng.random() < 0.5 else None

    return [
        Pick(
            row,
            logprobs=maybe(lambda: int(rng.integers(21))),
            given=int(rng.integers(SIZE)) if rng.random() < 0.2 else None,
            bias=maybe(amounts),
            repeated=maybe(some),
            repetition_penalty=float(rng.choice([0.5, 2, 4])),
            penalties=maybe(amounts),
            allowed=maybe(lambda: rng.integers(0, 2**32, 32, np.uint32) & rng.integers(0, 2**32, 32, np.uint32)),
        )
        for row in range(count)
    ]


@given(seed=st.integers(0, 2**32), ties=st.booleans(), offset=st.sampled_from([0, -300, 1000]))
def test_greedy_tokens_and_scores_equal_the_reference(sampler, seed, ties, offset):
    rng = np.random.default_rng(seed)
    logits = rng.normal(offset, 4, (8, SIZE)).astype(np.float32)
    logits = logits.round() if ties else logits
    picks = random_picks(rng, len(logits))
    ours, theirs = sampler.sample(logits, picks), reference_sampler.sample(logits, picks)
    assert ours.tokens.tolist() == theirs.tokens.tolist()
    for row, pick in enumerate(picks):
        if pick.logprobs is not None:
            top = row, slice(pick.logprobs)
            assert ours.logprobs[row] == pytest.approx(theirs.logprobs[row], abs=1e-5)
            assert ours.top_tokens[top].tolist() == theirs.top_tokens[top].tolist()
            assert ours.top_logprobs[top] == pytest.approx(theirs.top_logprobs[top], abs=1e-5)


def draws(sampler, logits, seed=0, **settings):
    picks = [Pick(0, draw=draw, **settings) for draw in np.random.default_rng(seed).random(4000).tolist()]
    return sampler.sample(np.tile(logits.astype(np.float32), (len(picks), 1)), picks).tokens


@pytest.mark.parametrize("spread", [0, 1, 3])
def test_draws_follow_the_softmax_into_its_tail(sampler, spread):
    logits = np.random.default_rng(1).normal(0, spread, SIZE)
    counts = sum(np.bincount(draws(sampler, logits, seed, temperature=1), minlength=SIZE) for seed in range(10))
    expected = counts.sum() * np.exp(logits) / np.exp(logits).sum()
    common = expected > 5
    observed, expected = (np.append(each[common], each[~common].sum() + 1e-9) for each in (counts, expected))
    chi_square, freedom = ((observed - expected) ** 2 / expected).sum(), common.sum()
    assert abs(chi_square - freedom) < 4 * np.sqrt(2 * freedom)


def test_a_nucleus_of_most_of_the_vocabulary_is_cut_where_it_should_be(sampler):
    tokens = draws(sampler, -np.arange(SIZE) * 1e-6, temperature=1, top_p=0.7005)
    assert 690 < tokens.max() <= 701


def test_nearly_equal_logits_nearly_always_draw_the_same_token(sampler):
    rng = np.random.default_rng(2)
    logits = rng.normal(0, 2, SIZE)
    exact, rough = (draws(sampler, each, temperature=1) for each in (logits, logits + rng.normal(0, 0.1, SIZE)))
    assert (exact == rough).mean() > 0.9


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_a_number_fails_alone(sampler, bad):
    logits = np.zeros((3, SIZE), np.float32)
    logits[:, 7], logits[1, -1] = 1, bad
    assert sampler.sample(logits, [Pick(n, logprobs=2) for n in range(3)]).tokens.tolist() == [7, FAILED, 7]
