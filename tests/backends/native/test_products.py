"""Every layout's kernels under every instruction set that this processor has, against the gguf package's values."""

import ctypes

import gguf
import ml_dtypes
import numpy as np
import pytest

from papagan.backends.native.kernels.layouts import LAYOUTS
from papagan.backends.native.library import Library, open_library
from papagan.backends.native.records import Rounding
from papagan.backends.native.target import INSTRUCTION_SETS, Target, host_features
from papagan.backends.native.threads import Threads
from papagan.backends.native.weights import Packer

ROWS, WIDTH, BATCH = 40, 512, 7
FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
# Where a block keeps its float16 numbers. Every other byte may be anything.
HALVES = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}


def call(address, *arguments):
    numbers = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(numbers))(address)(*numbers)


@pytest.fixture(scope="module")
def packer():
    return Packer(Threads(open_library(), 1, 2**16))


@pytest.fixture(scope="module", params=INSTRUCTION_SETS, ids=lambda isa: isa.name)
def library(request):
    isa = request.param
    if not isa.features <= host_features():
        pytest.skip(f"needs a processor with {isa.name}")
    return Library(Target(isa.cpu, isa.features | (host_features() & {"f16c"}), isa))


def random_blocks(kind):
    """The bytes of a matrix, and the values that they stand for."""
    rng, layout = np.random.default_rng(0), LAYOUTS[kind]
    if kind in FLOATS:
        values = rng.standard_normal((ROWS, WIDTH)).astype(FLOATS[kind])
        return values.view(np.uint8), values.astype(np.float32)
    blocks = rng.integers(0, 256, (ROWS, WIDTH // layout.weights, layout.size), np.uint8)
    blocks[0], blocks[1] = 255, 128  # the largest sums, which must not saturate
    for at in HALVES.get(kind, [0]):
        blocks[..., at : at + 2] = rng.normal(0, 0.01, (*blocks.shape[:2], 1)).astype(np.float16).view(np.uint8)
    data = blocks.reshape(ROWS, -1)
    return data, gguf.dequantize(data, gguf.GGMLQuantizationType[kind])


def rows_of(matrix):
    out = np.zeros((matrix.rows, matrix.width), np.float32)
    for n, row in enumerate(out):
        call(open_library().row(matrix.layout), matrix.data[n // 32 * matrix.panel_bytes :], matrix.blocks, n % 32, row)
    return out


def multiply(library, matrix, rounding, x):
    size = rounding.value
    inputs = np.zeros((WIDTH // 32, len(x), size), np.uint8)
    for n, row in enumerate(x):
        call(library.rounding(rounding), row, WIDTH // 32, inputs[0, n], len(x) * size)
    out = np.zeros((matrix.panels, len(x), 32), np.float32)
    for n, sums in enumerate(out):
        panel = matrix.data[n * matrix.panel_bytes :]
        call(library.product(matrix.layout, rounding), panel, matrix.blocks, inputs, len(x) * size, sums, len(x))
    return out.transpose(1, 0, 2).reshape(len(x), -1)[:, :ROWS]


@pytest.mark.parametrize("kind", LAYOUTS)
def test_packing_keeps_every_value(packer, kind):
    data, values = random_blocks(kind)
    assert np.array_equal(rows_of(packer.blocks(kind, data)), values)


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_product_is_exact_on_inputs_that_need_no_rounding_and_ignores_the_batch(packer, library, kind):
    data, values = random_blocks(kind)
    matrix = packer.blocks(kind, data)
    rounding = Rounding.FLOAT32 if kind == "BF16" and not library.isa.bfloat_dot else matrix.rounding
    x = np.random.default_rng(1).integers(-127, 128, (BATCH, WIDTH)).astype(np.float32)
    x[:, ::32], x[0], x[1] = 127, 127, -127
    x *= np.float32(2.0) ** (np.arange(WIDTH, dtype=np.float32) // 32 % 3)
    together = multiply(library, matrix, rounding, x)
    exact = x.astype(np.float64) @ values.T
    assert np.all(np.abs(together - exact) <= 2e-6 * np.abs(x) @ np.abs(values.T))
    alone = [multiply(library, matrix, rounding, row[None])[0] for row in x]
    assert np.array_equal(together, alone)


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0", "Q4_0", "Q4_K", "Q5_K"])
def test_quantising_is_at_least_as_close_as_plain_rounding(packer, kind):
    values = np.random.default_rng(2).standard_t(6, (ROWS, WIDTH)).astype(np.float32) * np.float32(0.02)
    values[3], values[4, :256] = 0, 0.5
    plain = gguf.GGMLQuantizationType[kind.replace("_K", "_1")]
    allowed = np.square(gguf.dequantize(gguf.quantize(values, plain), plain) - values).mean()
    ours = rows_of(packer.quantised(packer.floats(values), kind))
    assert np.square(ours - values).mean() <= 1.01 * allowed
    assert not ours[3].any()


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K"])
def test_quantising_does_not_hide_a_nan(packer, kind):
    values = np.ones((ROWS, WIDTH), np.float32)
    values[5, 300] = np.nan
    rows = rows_of(packer.quantised(packer.floats(values), kind))
    assert np.flatnonzero(np.isnan(rows).any(1)).tolist() == [5]
