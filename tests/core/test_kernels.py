"""The Triton kernels against plain torch: on a GPU if there is one, else under Triton's interpreter."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from papagan.backends.torch.attention import Cache
from papagan.backends.torch.cuda import accelerate, graph_runner
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.projection import Projection
from papagan.backends.torch.runner import Runner
from papagan.engine.backend import Span
from papagan.engine.pages import PageTable
from tests import tiny

graphs = pytest.importorskip("papagan.backends.torch.graphs", reason="needs Triton")
launch = pytest.importorskip("papagan.backends.torch.launch")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMALL = {"layers": 1, "width": 48, "heads": 2, "vocab_size": 50}
LLAMA = replace(tiny.LLAMA, **SMALL, kv_heads=1, mlp_width=42)
SHAPES = {
    "llama": LLAMA,
    "qwen3 with biases": replace(LLAMA, qk_norm=True, qkv_bias=True, out_bias=True, mlp_bias=True),
    "neox": replace(tiny.NEOX, **SMALL, kv_heads=None, mlp_width=42),
    "neox, tanh": replace(tiny.NEOX, **SMALL, mlp_width=42, mlp="gelu_tanh", parallel_residual=False),
}


def plain_runner(config, dtype=torch.float32):
    model = FusedModel(config, tiny.random_model(config).to(DEVICE, dtype).state_dict().items(), Projection, dtype)
    cache = Cache(config, PageTable(3, 16, 64), dtype, DEVICE)
    cache.values.fill_(torch.nan)  # so that reading a cell that was never written shows
    return Runner(model, cache)


def fast_runner(plain):
    return graph_runner(plain) if DEVICE.type == "cuda" else graphs.GraphRunner(plain.model, plain.cache, lambda f: f)


@pytest.mark.parametrize("name", SHAPES)
@torch.inference_mode()
def test_steps_of_every_kind_equal_the_model(name, monkeypatch):
    monkeypatch.setattr(graphs, "SIZES", (1, 4))
    monkeypatch.setattr(launch, "_BUSY_PROGRAMS", 16)  # the interpreter is slow: reach every split with few tokens
    model, runner = tiny.random_model(SHAPES[name]), fast_runner(plain_runner(SHAPES[name]))
    texts = torch.randint(50, (2, 40), generator=torch.Generator().manual_seed(1))
    expected = model.logits(model(texts))
    # Two long prefills and a short span beside a long one, too large for a graph; then padded graphs, and one token.
    steps = [
        [(0, 0, 24, 2), (1, 0, 2, 0)],
        [(1, 2, 3, 1), (0, 24, 34, 1)],
        [(0, 34, 36, 2), (1, 3, 4, 1)],
        [(0, 36, 37, 1)],
    ]
    for step in steps:
        spans = [Span(slot, start, texts[slot, start:end].tolist()) for slot, start, end, _ in step]
        for span in spans:
            assert runner.cache.pages.reserve(span.slot, span.start, span.end)
        wanted = torch.cat([expected[slot, end - logits : end] for slot, _, end, logits in step])
        asked = [position >= end - logits for _, start, end, logits in step for position in range(start, end)]
        rows = [row for row, yes in enumerate(asked) if yes]
        torch.testing.assert_close(runner.run(spans, rows).cpu(), wanted, atol=1e-3, rtol=1e-3)
    ahead = runner.run([Span(0, 37, [0])], [0], texts[0, 37:38].to(DEVICE))
    torch.testing.assert_close(ahead.cpu(), expected[0, 37:38], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_over_several_blocks_in_16_bits(dtype):
    torch.manual_seed(0)
    weight, x = (0.03 * torch.randn(12, 2500)).to(DEVICE, dtype), torch.randn(1, 2500).to(DEVICE, dtype)
    norm = torch.nn.RMSNorm(2500, eps=1e-5).requires_grad_(False)
    expected = Projection(weight.float().cpu(), None, norm, "swiglu")(x.float().cpu())
    got = launch.KernelProjection(weight, None, norm.to(DEVICE, dtype), "swiglu")(x)
    torch.testing.assert_close(got.float().cpu(), expected, atol=1e-2, rtol=1e-2)


@torch.inference_mode()
def test_the_self_check_keeps_right_kernels_and_falls_back_from_others(monkeypatch):
    monkeypatch.setattr(graphs, "SIZES", (1, 4))
    plain = plain_runner(LLAMA)
    assert accelerate(plain, fast_runner).description == "CUDA graphs with Triton kernels"

    monkeypatch.setattr(launch.KernelProjection, "activate", lambda self, y: y[:, :42] if self.activation else y)
    assert accelerate(plain, fast_runner) is plain
    assert "differ" in plain.description

    assert accelerate(plain, lambda _: 1 / 0) is plain
    assert "ZeroDivisionError" in plain.description
    assert plain.cache.pages.free == 16


def test_the_kernels_compile_for_real_gpus(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "tests.core.compile_kernels"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert set(done.stdout.split()) == {"norm", "swiglu", "matvec", "rotate_and_cache", "attend", "combine"}
