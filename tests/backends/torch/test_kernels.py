"""The Triton kernels against the model itself: on a GPU if there is one, else under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from papagan.backends.torch.cuda import accelerate, graph_runner
from papagan.backends.torch.projection import Norm, Projection
from papagan.engine.backend import Span
from papagan.errors import KernelsFailed
from tests.backends.torch.shapes import (
    DEVICE,
    LLAMA,
    NEOX,
    SHAPES,
    merged_logits,
    plain_runner,
    random_adapter,
    rows,
    run,
)

graphs = pytest.importorskip("papagan.backends.torch.graphs", reason="needs Triton")
attention = pytest.importorskip("papagan.backends.torch.kernels.attention")
products = pytest.importorskip("papagan.backends.torch.kernels.products")

# (slot, start, end): a prompt beside a short span, too large for a graph; then padded graphs, and one token.
STEPS = [[(0, 0, 20), (1, 0, 2)], [(1, 2, 3), (0, 20, 29)], [(0, 29, 31), (1, 3, 4)], [(0, 31, 32)]]


@pytest.fixture(autouse=True)
def few_tokens(monkeypatch):
    """The interpreter is slow, so every path is brought within reach of a few tokens."""
    monkeypatch.setattr(graphs, "SIZES", (1, 4, 11))
    monkeypatch.setattr(attention, "_BUSY_PROGRAMS", 8)
    with torch.inference_mode():
        yield


def fast_runner(plain):
    return graph_runner(plain) if DEVICE.type == "cuda" else graphs.GraphRunner(plain.model, plain.cache, lambda f: f)


def error(got, expected):
    """Of the worst row, as a share of that row."""
    return ((got - expected).norm(dim=1) / expected.norm(dim=1)).max()


@pytest.mark.parametrize("name", SHAPES)
def test_steps_of_every_kind_equal_the_model(name):
    runner, expected = fast_runner(plain_runner(SHAPES[name])), merged_logits(SHAPES[name])
    for step in STEPS:
        torch.testing.assert_close(run(runner, step), rows(expected, step), atol=1e-3, rtol=1e-3)


def test_prompts_of_several_tiles_and_slots_share_one_launch(monkeypatch):
    config = LLAMA
    runner, expected = fast_runner(plain_runner(config, torch.float16)), merged_logits(config)
    grids = []
    kernel = attention.attend_prompts

    class Watched:
        def __getitem__(self, grid):
            grids.append(grid)
            return kernel[grid]

    monkeypatch.setattr(attention, "attend_prompts", Watched())
    for step in [(0, 0, 3), (1, 0, 9)], [(1, 9, 18), (0, 3, 70)], [(0, 70, 71)]:
        assert error(run(runner, step), rows(expected, step)) < 0.02
    assert grids == [(1, 2), (3, 2)]  # (tiles, heads)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_graph_has_programs_for_every_tile_of_any_step(dtype):
    cache = plain_runner(LLAMA, dtype).cache
    for length in range(1, 100):
        spans = [Span(0, 0, range(length))] * (256 // length)
        tokens = length * len(spans)
        plan, tiles = attention.make_plan(cache, spans, tokens)
        assert tiles <= attention.most_tiles(tokens)
        assert plan[:, attention.TILE_ROWS.value].sum() + (plan[:, attention.KEYS.value] > 0).sum() == tokens


def test_graphs_follow_the_adapters_of_each_step():
    adapters = [random_adapter(NEOX, 2, ["q", "v", "head"]), random_adapter(NEOX, 3, ["embed", "k", "o", "up", "down"])]
    runner = fast_runner(plain_runner(NEOX, adapters=adapters))
    expected = [merged_logits(NEOX, adapter)[slot] for slot, adapter in enumerate([*adapters, None])]
    for step in [(0, 0, 9), (1, 0, 1), (2, 0, 1)], [(2, 1, 2), (1, 1, 3)], [(1, 3, 4)], [(0, 9, 10)]:
        torch.testing.assert_close(run(runner, step, [1, 2, 0]), rows(expected, step), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(run(runner, [(2, 2, 3)]), expected[2][2:3], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [(1, torch.bfloat16), (1, torch.float16), (3, torch.float16), (35, torch.float16), (130, torch.float16)],
)
def test_a_product_over_several_blocks_in_16_and_8_bits(tokens, dtype, int8):
    torch.manual_seed(0)
    weight, x, gain = (0.03 * torch.randn(20, 1300)).to(dtype), torch.randn(tokens, 1300), torch.rand(1300) + 0.5
    weight[:, 640:704] *= 0.01  # a group with a scale of its own, and one with none
    weight[:, :64] = 0
    x[:, 640:704] *= 100
    expected = Projection(weight.float(), torch.float32, None, Norm(gain, None, 1e-5), "swiglu")(x)
    plain = Projection(weight.to(DEVICE), dtype, None, Norm(gain.to(DEVICE), None, 1e-5), "swiglu")
    plain = plain.to_int8() if int8 else plain
    reference = plain(x.to(DEVICE)).cpu()
    assert error(reference.view(1, -1), expected.view(1, -1)) < 0.02
    assert error(products.KernelProjection(**vars(plain))(x.to(DEVICE)).float().cpu(), reference) < 0.02


def test_8_bit_weights_give_what_plain_torch_gives_with_them():
    plain, fast = (
        plain_runner(NEOX, torch.float16, int8=True),
        fast_runner(plain_runner(NEOX, torch.float16, int8=True)),
    )
    assert fast.model.blocks[0].projections[0].weight.dtype == torch.int8
    for step in [(0, 0, 3)], [(0, 3, 4)]:
        assert error(run(fast, step), run(plain, step)) < 0.01


def test_the_kernels_keep_logits_that_16_bits_would_round():
    weight = torch.tensor([[1.0, 0.0], [1.0, 0.01]], dtype=torch.bfloat16, device=DEVICE).repeat(1, 8)
    head = products.KernelProjection(weight, torch.bfloat16)
    for tokens in (1, 2):
        logits = head(torch.tensor([[128.0, 1.0] * 8] * tokens, device=DEVICE))
        assert logits.cpu().tolist() == [pytest.approx([1024, 1024.08], abs=1e-3)] * tokens


@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_the_self_check_keeps_right_kernels_and_falls_back_from_others(monkeypatch):
    plain = plain_runner(LLAMA)
    plain.cache.pages.context = 13  # a shorter probe
    assert accelerate(plain, fast_runner).description == "CUDA graphs with Triton kernels"

    class Idle:
        def __getitem__(self, grid):
            return lambda *_: None

    monkeypatch.setattr(attention, "rotate_and_cache", Idle())
    assert accelerate(plain, fast_runner) is plain
    assert "differ" in plain.description

    assert accelerate(plain, lambda _: 1 / 0) is plain
    assert "ZeroDivisionError" in plain.description
    assert plain.cache.pages.free == 16


def test_a_kernel_that_ruins_the_device_is_not_fallen_back_from():
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def ruin(plain):
        plain.hidden = fail
        fail()

    with pytest.raises(KernelsFailed, match=r"illegal memory access.*--no-kernels"):
        accelerate(plain_runner(LLAMA), ruin)


def test_the_kernels_compile_for_real_gpus(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.backends.torch.compile_kernels"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert {line.split()[0] for line in done.stdout.splitlines()} == {
        *("norm", "finish", "matvec", "matmul_int8", "widen"),
        *("rotate_and_cache", "attend_tokens", "combine", "attend_prompts"),
    }
