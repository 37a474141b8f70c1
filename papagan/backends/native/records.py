"""The plain structures that Python fills in and the compiled code reads. An address is a 64-bit integer.

Activations lie in tiles: [chunk of 32 values][row][32], with `pitch` rows to a chunk. A panel's results and a product's
inputs are then contiguous for any run of rows.
"""

from enum import Enum

import numpy as np

PANEL = 32  # rows of weights that are packed together
CHUNK = 32  # inputs that share a scale
CHUNK_BYTES = 4 * CHUNK
ROW_BLOCK = 64  # rows that pass a panel at a time, so that their sums stay in the first cache
AHEAD = 8192  # bytes of weights that are asked for early; the hardware's prefetcher alone gets half the bandwidth
QUERY_TILES = (1, 3, 6)  # how many queries attention has kernels for
HUGE_PAGE = 2**21
ACTIVATIONS = (None, "swiglu", "gelu", "gelu_tanh", "relu")
NORMS = (None, "rms", "layer")


class Rounding(Enum):
    """The forms of a product's input, by the bytes that a chunk takes."""

    INT8 = 48
    BFLOAT16 = 64
    FLOAT32 = 128


INT8_FIELDS = {"scale": 32, "scaled_sum": 36, "negated_sum": 40, "negated_lower_sum": 44}


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f4") for name in floats.split()]
    return np.dtype(fields, align=True)


# `run(arguments, first, last, scratch)` does some of the items, of which there are `times` the number at `count`.
OP = _record("run arguments count times")
# The counters that threads fight over have a cache line each.
POOL = np.dtype(
    {
        "names": ["ops", "length", "threads", "generation", "open", "inside", "claimed", "done"],
        "formats": ["i8"] * 8,
        "offsets": [0, 8, 16, 24, 128, 256, 384, 512],
        "itemsize": 640,
    }
)
# Rows come sorted by adapter; `adapter_starts` has each one's first row, and then `count`.
ROWS = _record("count pitch adapter_starts")
# One rounded copy of a product's input.
OUTPUT = _record("round address size")

SPAN = _record("slot start length")
ROW = _record("position table visible")  # `visible` is how many of the slot's tokens the row attends to
TILE = _record("first count")  # of queries that share their keys, numbered row by row
PLAN = _record("spans span_count table table_stride row_table tiles tile_count group causal")
EMBED = _record("rows tokens row weights blocks panel_bytes width extra out")
NORM = _record(
    "rows chosen source source_rows width kind weight bias in_place outputs output_count",
    "eps",
)
# One matrix's share of a product: panels `first` to `last`, for the rows of `adapter`, or for all if that is 0.
TERM = _record("first last gate product weights blocks panel_bytes input input_chunk input_size adapter")
PRODUCT = _record("rows terms term_count bias gate_bias out accumulate activation outputs output_count")
ATTENTION = _record(
    "rows row_table tiles tile_count qkv key_at value_at queries out heads kv_heads head_width cache_width "
    "rotary turns q_norm k_norm cache page_stride head_stride store kernels score_stride",
    "eps scale",
)
PICK = _record(
    "logprobs given bias_count bias_tokens bias_values repeated_count repeated "
    "penalty_count penalty_tokens penalty_values allowed allowed_words top_k seed",
    "repetition_penalty temperature top_p min_p",
)
# `rows` is 0 for logits that lie row by row, `row_stride` bytes apart.
SAMPLE = _record("rows logits row_stride vocabulary picks tokens logprobs top_tokens top_logprobs top_stride")
PACK = _record("source rows row_bytes blocks size half_at fifth_bits_at out")
QUANTISE = _record("row source blocks panel_bytes importance largest weights size out")
