"""Rounds a packed float matrix to GGUF's blocks. Each scale is the best of a few, by weighted least squares."""

from typing import Any

import numpy as np

from papagan.backends.native.ops.machine import (
    call,
    entry,
    f32,
    floats,
    from_half,
    helper,
    i32,
    larger,
    largest_of,
    octets,
    record_of,
    shorts,
    smaller,
    to_half,
    words,
)
from papagan.backends.native.records import CHUNK, PANEL, QUANTISE

_quantise = record_of(QUANTISE)
_TRIES = 7


@helper
def _whole(x: Any, largest: Any) -> Any:
    return np.rint(smaller(larger(x, f32(0)), largest))


@helper
def _inverse(x: Any) -> Any:
    return f32(1) / x if abs(x) > f32(1e-30) else f32(0)


@helper
def _bounds(x: Any) -> tuple[Any, Any]:
    low = high = f32(0)
    for n in range(CHUNK):
        low, high = smaller(low, x[n]), larger(high, x[n])
    return low, high


@helper
def _fit_scale(x: Any, importance: Any, largest: Any) -> Any:
    """For whole numbers that are centred on zero. The widest weight takes the side that has one more."""
    low, high = _bounds(x)
    widest, zero = low if -low > high else high, (largest + f32(1)) / f32(2)
    best, best_gain = -widest / (zero - f32(1)), f32(0)
    for attempt in range(_TRIES if largest < 255 else 0):
        inverse = -(zero + f32(0.3) * f32(attempt - _TRIES // 2)) * _inverse(widest)
        qx = qq = f32(0)
        for n in range(CHUNK):
            q = _whole(x[n] * inverse + zero, largest) - zero
            qx, qq = qx + importance[n] * q * x[n], qq + importance[n] * q * q
        if qx * qx > best_gain * qq:
            best, best_gain = qx / qq, qx * qx / qq
    return best


@helper
def _fit_scale_and_minimum(x: Any, importance: Any, largest: Any) -> tuple[Any, Any]:
    low, high = _bounds(x)
    total = mean = f32(0)
    for n in range(CHUNK):
        total, mean = total + importance[n], mean + importance[n] * x[n]
    mean /= total
    scale, minimum, best_gain = (high - low) / largest, low, f32(0)
    for attempt in range(_TRIES):
        stretch = f32(0.3) * f32(attempt - 2)
        inverse = (largest + stretch) * _inverse(high - low)
        q1 = qx = qq = f32(0)
        for n in range(CHUNK):
            q = _whole((x[n] - low) * inverse - stretch / f32(2), largest)
            q1, qx, qq = q1 + importance[n] * q, qx + importance[n] * q * (x[n] - mean), qq + importance[n] * q * q
        spread = qq - q1 * q1 / total
        if spread > f32(1e-3) * total and qx * qx > best_gain * spread and mean <= qx / spread * q1 / total:
            scale, minimum, best_gain = qx / spread, mean - qx / spread * q1 / total, qx * qx / spread
    return scale, minimum


@helper
def _round(x: Any, scale: Any, minimum: Any, largest: Any, out: int) -> None:
    inverse, q = _inverse(scale), octets(out)
    for n in range(CHUNK):
        q[n] = i32(_whole((x[n] - minimum) * inverse, largest))


@helper
def _plain_block(x: int, importance: int, largest: int, out: int, spare: int) -> None:
    """Q4_0, Q5_0 or Q8_0."""
    shorts(out)[0] = to_half(_fit_scale(floats(x), floats(importance), f32(largest)))
    scale, q = from_half(shorts(out)[0]), words(spare)
    _round(floats(x), scale, -scale * f32((largest + 1) // 2), f32(largest), spare)
    if largest == 255:
        for k in range(8):
            words(out + 2)[k] = q[k] ^ 0x80808080
        return
    if largest == 31:
        high = 0
        for n in range(CHUNK):
            high |= (octets(spare)[n] >> 4) << n
        words(out + 2)[0] = high
    for k in range(4):
        words(out + (6 if largest == 31 else 2))[k] = (q[k] & 0x0F0F0F0F) | (q[k + 4] & 0x0F0F0F0F) << 4


@helper
def _k_block(x: int, importance: int, largest: int, out: int, spare: int) -> None:
    """Q4_K or Q5_K: eight chunks, whose scales and minimums are six-bit multiples of two units."""
    fits, steps, q, block = floats(spare + 256), octets(spare + 320), words(spare), words(out)
    for g in range(8):
        scale, minimum = _fit_scale_and_minimum(floats(x + 128 * g), floats(importance + 128 * g), f32(largest))
        fits[g], fits[8 + g] = scale, -minimum
    for side in range(2):
        shorts(out)[side] = to_half(largest_of(spare + 256 + 32 * side, 8) / f32(63))
        for g in range(8 * side, 8 * side + 8):
            steps[g] = i32(_whole(fits[g] * _inverse(from_half(shorts(out)[side])), f32(63)))
    unit, minimum_unit, six = from_half(shorts(out)[0]), from_half(shorts(out)[1]), words(spare + 320)
    for g in range(8):
        _round(
            floats(x + 128 * g), unit * f32(steps[g]), -minimum_unit * f32(steps[8 + g]), f32(largest), spare + 32 * g
        )
    block[1], block[2] = six[0] | (six[1] & 0x30303030) << 2, six[2] | (six[3] & 0x30303030) << 2
    block[3] = (six[1] & 0x0F0F0F0F) | (six[3] & 0x0F0F0F0F) << 4
    for k in range(8):
        high = 0
        for g in range(8):
            high |= (q[8 * g + k] >> 4 & 0x01010101) << g
        block[4 + k] = high  # Q4_K's weights overwrite these
        for pair in range(4):
            low, upper = q[16 * pair + k] & 0x0F0F0F0F, q[16 * pair + 8 + k] & 0x0F0F0F0F
            block[(12 if largest == 31 else 4) + 8 * pair + k] = low | upper << 4


@entry
def quantise(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a row."""
    op = _quantise(address, 0)
    values, count = scratch + 512, op.blocks * CHUNK // op.weights
    for row in range(first, last):
        call(op.row, op.source + row // PANEL * op.panel_bytes, op.blocks, row % PANEL, values)
        for n in range(count):
            at, out = 4 * n * op.weights, op.out + (row * count + n) * op.size
            if op.weights == CHUNK:
                _plain_block(values + at, op.importance + at, op.largest, out, scratch)
            else:
                _k_block(values + at, op.importance + at, op.largest, out, scratch)
        total = f32(0)
        for n in range(count * op.weights):
            total += floats(values)[n]
        if not abs(total) < np.inf:  # rounding would hide damaged weights; every block starts with its scale
            shorts(op.out + row * count * op.size)[0] = to_half(f32(np.nan))
