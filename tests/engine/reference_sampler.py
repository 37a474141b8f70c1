"""From logits to tokens and log-probabilities, in plain NumPy: what the back ends' samplers must equal."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from papagan.engine.backend import FAILED, Pick, Picked
from papagan.sampling import GREEDY_BELOW

Logits = NDArray[np.float32]


def sample(logits: Logits, picks: Sequence[Pick]) -> Picked:
    """`logits` has a row for each pick and a column for each token of the vocabulary. It is left unchanged."""
    width = min(logits.shape[1], max((pick.logprobs or 0 for pick in picks), default=0))
    picked = Picked(
        np.full(len(picks), FAILED, np.int32),
        np.zeros(len(picks), np.float32),
        np.zeros((len(picks), width), np.int32),
        np.zeros((len(picks), width), np.float32),
    )
    for index, (row, pick) in enumerate(zip(logits, picks, strict=True)):
        highest = row.max()
        if not np.isfinite(highest):
            continue
        token = _choose(processed(row, pick), pick) if pick.given is None else pick.given
        picked.tokens[index] = token
        if pick.logprobs is not None:
            logprobs = row - highest
            logprobs -= np.log(np.exp(logprobs).sum())
            picked.logprobs[index] = logprobs[token]
            if pick.logprobs:
                top = _likeliest(logprobs, width)
                picked.top_tokens[index], picked.top_logprobs[index] = top, logprobs[top]
    return picked


def processed(row: Logits, pick: Pick) -> Logits:
    row = row.copy()
    if pick.bias is not None:
        row[pick.bias.tokens] += pick.bias.values
    if pick.repeated is not None:
        seen = row[pick.repeated]
        row[pick.repeated] = np.where(seen > 0, seen / pick.repetition_penalty, seen * pick.repetition_penalty)
    if pick.penalties is not None:
        row[pick.penalties.tokens] += pick.penalties.values
    if pick.allowed is not None:
        allowed = np.unpackbits(pick.allowed.view(np.uint8), count=len(row), bitorder="little")
        row[allowed == 0] = -np.inf
    return row


def _choose(row: Logits, pick: Pick) -> int:
    best = int(row.argmax())
    if not np.isfinite(row[best]):
        return FAILED
    if pick.temperature < GREEDY_BELOW or pick.top_k == 1:
        return best
    ids = None
    if 0 < pick.top_k < len(row):
        ids = _likeliest(row, pick.top_k)
    elif pick.top_p < 1:
        ids = _likeliest(row, len(row))
    weights = np.exp(((row if ids is None else row[ids]) - row[best]).astype(np.float64) / pick.temperature)
    if pick.top_p < 1:
        before = weights.cumsum() - weights
        weights[before >= max(pick.top_p, 1e-9) * weights.sum()] = 0
    weights[weights < pick.min_p] = 0  # the likeliest weighs 1
    cumulative = weights.cumsum()
    # The first place whose running sum reaches a point in (0, total] cannot be a token with no probability.
    place = int(cumulative.searchsorted((1 - pick.draw) * cumulative[-1]))
    return place if ids is None else int(ids[place])


def _likeliest(row: Logits, count: int) -> NDArray[np.intp]:
    """The ids of the `count` highest, from the highest down; among equals the lowest id comes first."""
    candidates = np.flatnonzero(row >= np.partition(row, -count)[-count])
    return candidates[np.argsort(-row[candidates], kind="stable")[:count]]
