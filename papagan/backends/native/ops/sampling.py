"""From logits to tokens and log-probabilities, as `Pick` describes."""

import math
from typing import Any

import numpy as np

from papagan.backends.native.ops.layers import rows_at
from papagan.backends.native.ops.machine import (
    bits_of,
    copy_floats,
    entry,
    exact_helper,
    exponentiate,
    f32,
    floats,
    gather,
    helper,
    i32,
    ints,
    largest_of,
    longs,
    record_of,
    words,
)
from papagan.backends.native.records import PICK, SAMPLE
from papagan.engine.backend import FAILED
from papagan.sampling import GREEDY_BELOW

_pick, _sample = record_of(PICK), record_of(SAMPLE)
_ID = 0x7FFFFFFF
_RUN = 64  # logits that are passed over together


@helper
def _sink(heap: Any, size: int, key: int) -> None:
    """Put `key` in the place of the heap's smallest."""
    place, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1] < heap[child]
        if key <= heap[child]:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = key


@helper
def _likeliest(address: int, size: int, count: int, out: int) -> None:
    """Write the ids of the `count` largest logits in falling order, the lower id first among equals."""
    x, heap, bar = floats(address), longs(out), f32(-np.inf)
    for n in range(count):
        heap[n] = -(2**63)
    for run in range((size + _RUN - 1) // _RUN):
        start = run * _RUN
        if start < count or largest_of(address + 4 * start, _RUN) > bar:
            for token in range(start, min(size, start + _RUN)):
                if token < count or x[token] > bar:
                    bits = np.int64(bits_of(x[token]))
                    _sink(heap, count, (bits if bits >= 0 else -(bits & _ID)) << 32 | (_ID - token))
                    if token + 1 >= count:
                        bar = x[_ID - (heap[0] & _ID)]
    for left in range(count - 1, -1, -1):
        smallest = heap[0]
        _sink(heap, left, heap[left])
        heap[left] = _ID - (smallest & _ID)


@helper
def _add(x: Any, count: int, tokens: int, values: int) -> None:
    for n in range(count):
        x[ints(tokens)[n]] += floats(values)[n]


@helper
def _process(pick: Any, x: Any, size: int) -> None:
    _add(x, pick.bias_count, pick.bias_tokens, pick.bias_values)
    for n in range(pick.repeated_count):
        token = ints(pick.repeated)[n]
        x[token] = x[token] / pick.repetition_penalty if x[token] > 0 else x[token] * pick.repetition_penalty
    _add(x, pick.penalty_count, pick.penalty_tokens, pick.penalty_values)
    if pick.allowed:
        for word in range((size + 31) >> 5):
            bits = np.int64(words(pick.allowed)[word]) if word < pick.allowed_words else 0
            for n in range(32):
                x[32 * word + n] = x[32 * word + n] if (bits >> n) & 1 else f32(-np.inf)


@helper
def _uniform(seed: int, token: int) -> Any:
    """In (0, 1), by two rounds of MurmurHash3's finaliser, each with half of `seed`."""
    bits = token
    for half in range(2):
        bits = (bits ^ seed >> 32 * half) & 0xFFFFFFFF
        bits = (bits ^ bits >> 16) * 0x85EBCA6B & 0xFFFFFFFF
        bits = (bits ^ bits >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
        bits ^= bits >> 16
    return (f32(i32(bits >> 1)) + f32(0.5)) * f32(0.99999994 / 2**31)


@helper
def _race(address: int, count: int, ranks: int, least: Any, seed: int) -> int:
    """Each token with a weight from `least` up arrives after an exponential time, at that rate; the first one wins.

    That is the same distribution as a cumulative sum gives. But a small change to the weights seldom changes the
    winner, so a draft model that has the same seed mostly draws the same token. `ranks` is the ids, unless it is 0.
    """
    weights, winner, soonest = floats(address), 0, f32(np.inf)
    for run in range((count + _RUN - 1) // _RUN):
        start, hopeful = run * _RUN, ranks != 0
        for n in range(start, start + _RUN):  # the time is at least the uniform number, which spares most logarithms
            hopeful |= _uniform(seed, n) < soonest * weights[n]
        for n in range(start, min(count, start + _RUN) if hopeful else start):
            token = longs(ranks)[n] if ranks else n
            uniform = _uniform(seed, token)
            if weights[n] >= least and uniform < soonest * weights[n]:
                arrival = -math.log1p(-uniform) / weights[n]
                if arrival < soonest:
                    winner, soonest = token, arrival
    return winner


@helper
def _choose(pick: Any, logits: int, size: int, spare: int, ranks: int) -> int:
    x, weights, ids = floats(logits), floats(spare), longs(ranks)
    best = largest_of(logits, size)
    if best == -np.inf:
        return FAILED
    greedy = pick.temperature < GREEDY_BELOW
    scale, count = f32(1) / pick.temperature, 1 if greedy else pick.top_k
    limited, total = 0 < count < size, f32(0)
    if not limited:
        total = exponentiate(logits, spare, size, best, scale)
        if pick.top_p >= 1:
            return _race(spare, size, 0, pick.min_p, pick.seed)
        count = min(size, 64)
    while True:  # sorting the whole vocabulary takes milliseconds, and the nucleus is nearly always small
        _likeliest(logits, size, count, ranks)
        if greedy:
            return ids[0]
        for n in range(count):
            weights[n] = x[ids[n]]
        held = exponentiate(spare, spare, count, best, scale)
        if limited or count == size or held > pick.top_p * total:
            break
        count = min(size, 8 * count)
    kept, before, mass = 1, weights[0], pick.top_p * (held if limited else total)
    while kept < count and (pick.top_p >= 1 or before < mass):
        before, kept = before + weights[kept], kept + 1
    return _race(spare, kept, ranks, pick.min_p, pick.seed)


@exact_helper
def _below(logit: Any, best: Any, log_total: Any) -> Any:
    """In this order: logits can be large, and a log-probability small."""
    return (logit - best) - log_total


@entry
def sample(address: int, first: int, last: int, scratch: int) -> None:
    op = _sample(address, 0)
    size = op.vocabulary
    room = 4 * ((size + 2 * _RUN) & -_RUN)
    own, changed, spare, ranks = scratch, scratch + room, scratch + 2 * room, scratch + 3 * room
    x = floats(own)
    for row in range(first, last):
        pick = _pick(op.picks, row)
        if op.rows:
            gather(op.logits, rows_at(op.rows, 0).pitch, row, 0, size, own)
        else:
            copy_floats(op.logits + row * op.row_stride, own, size)
        for n in range(size, room // 4):
            x[n] = -np.inf
        unsound = 0
        for n in range(size):
            unsound |= not x[n] < np.inf
        token = FAILED if unsound else pick.given
        if pick.given < 0 and not unsound:
            logits = own
            if pick.logprobs >= 0:
                logits = changed
                copy_floats(own, changed, room // 4)
            _process(pick, floats(logits), size)
            token = _choose(pick, logits, size, spare, ranks)
        ints(op.tokens)[row], floats(op.logprobs)[row] = token, np.nan
        if pick.logprobs >= 0 and token != FAILED:
            best = largest_of(own, size)
            log_total = f32(math.log(exponentiate(own, spare, size, best, f32(1))))
            floats(op.logprobs)[row] = _below(x[token], best, log_total)
            count = min(pick.logprobs, size)
            if count:
                _likeliest(own, size, count, ranks)
            for n in range(count):
                ints(op.top_tokens)[row * op.top_stride + n] = longs(ranks)[n]
                floats(op.top_logprobs)[row * op.top_stride + n] = _below(x[longs(ranks)[n]], best, log_total)
