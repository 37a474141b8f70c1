"""The device's sampler against the plain one in NumPy, on the GPU if there is one."""

import numpy as np
import pytest
import torch

from papagan.backends.torch.sampler import Arriving, sample
from papagan.engine.backend import FAILED, Amounts, Pick
from tests.backends.torch.shapes import DEVICE
from tests.engine import reference_sampler

VOCAB = 1000  # not a whole number of a mask's words


def random_pick(rng, row):
    def some_tokens():
        return rng.choice(VOCAB, rng.integers(0, 200), replace=False).astype(np.int32)

    def amounts():
        tokens = some_tokens()
        return Amounts(tokens, rng.normal(0, 3, len(tokens)).astype(np.float32))

    settings = {
        "logprobs": int(rng.integers(0, 6)),
        "bias": amounts(),
        "repeated": some_tokens(),
        "repetition_penalty": rng.uniform(0.5, 2),
        "penalties": amounts(),
        "allowed": rng.integers(0, 2**32, -(-VOCAB // 32), np.uint32),
        "temperature": rng.choice([0, 0.01, 0.7, 1.0, 2.0]),
        "top_k": int(rng.choice([1, 2, 40, VOCAB, 10**6])),
        "top_p": rng.choice([0, 0.3, 0.9]),
        "min_p": rng.choice([0.05, 1.0]),
    }
    if rng.random() < 0.1:
        return Pick(row, logprobs=2, given=int(rng.integers(VOCAB)))
    return Pick(row, draw=rng.random(), **{name: value for name, value in settings.items() if rng.random() < 0.6})


def on_device(logits, picks):
    alternatives = max(pick.logprobs or 0 for pick in picks)
    return Arriving(sample(torch.tensor(logits, device=DEVICE), picks, alternatives)).result()


@pytest.mark.parametrize("count", [1, 2, 64])
def test_any_mix_of_settings_gives_what_the_reference_gives(count):
    rng = np.random.default_rng(count)
    for _ in range(256 // count):
        logits = rng.normal(0, 3, (count, VOCAB)).astype(np.float32)
        picks = [random_pick(rng, row) for row in range(count)]
        ours, theirs = on_device(logits, picks), reference_sampler.sample(logits, picks)
        assert ours.tokens.tolist() == theirs.tokens.tolist()
        for row, pick in enumerate(picks):
            if pick.logprobs is not None:
                top = np.s_[row, : pick.logprobs]
                assert ours.logprobs[row] == pytest.approx(theirs.logprobs[row], abs=1e-4)
                assert ours.top_tokens[top].tolist() == theirs.top_tokens[top].tolist()
                assert ours.top_logprobs[top] == pytest.approx(theirs.top_logprobs[top], abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"temperature": 1.0}, {"temperature": 1.0, "top_p": 0.5, "top_k": 5}])
def test_a_broken_row_fails_alone_and_extreme_draws_keep_to_the_mask(settings):
    logits = np.random.default_rng(0).normal(0, 3, (5, VOCAB)).astype(np.float32)
    logits[0, 900] = logits[1, 900] = np.nan
    only_7, nothing = np.zeros((2, 32), np.uint32)
    only_7[0] = 1 << 7
    masks, draws = [None, only_7, nothing, only_7, only_7], [0.5, 0.5, 0.5, 0.0, 1 - 2**-53]
    picks = [Pick(row, 1, allowed=masks[row], draw=draws[row], **settings) for row in range(5)]
    assert on_device(logits, picks).tokens.tolist() == [FAILED, FAILED, FAILED, 7, 7]
