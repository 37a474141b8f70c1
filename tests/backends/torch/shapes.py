"""Tiny models of every kind of block, as runners on the GPU if there is one."""

from dataclasses import replace

import numpy as np
import torch

from papagan.backends.torch.attention import Cache, cache_dtype
from papagan.backends.torch.fused import Fuser
from papagan.backends.torch.runner import Runner
from papagan.engine.backend import Span
from papagan.engine.pages import PageTable
from papagan.model.config import parameter_shapes
from papagan.model.transformer import Papagan
from tests import tiny

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMALL = {"layers": 1, "width": 48, "heads": 2, "vocab_size": 50, "mlp_width": 42}
LLAMA = replace(tiny.LLAMA, **SMALL, kv_heads=1)
NEOX = replace(tiny.NEOX, **SMALL, kv_heads=None)
SHAPES = {
    "llama": LLAMA,
    "qwen3 with biases": replace(LLAMA, qk_norm=True, qkv_bias=True, out_bias=True, mlp_bias=True),
    "neox": NEOX,
    "neox, tanh": replace(NEOX, mlp="gelu_tanh", parallel_residual=False),
}
TEXTS = torch.randint(50, (3, 100), generator=torch.Generator().manual_seed(1))


def plain_runner(config, dtype=torch.float32, adapters=(), int8=False, device=DEVICE):
    model = Fuser(config, tiny.random_model(config).state_dict().items(), dtype, device, adapters).model(int8)
    cache = Cache(config, PageTable(3, 16, 100), cache_dtype(dtype), device)
    cache.values.fill_(torch.nan)  # so that reading a cell that was never written shows
    return Runner(model, cache)


def random_adapter(config, rank, parts):
    """For the weights whose names end in one of `parts`."""
    rng = np.random.default_rng(rank)
    shapes = parameter_shapes(replace(config, tied=False))
    return {
        name: tuple(rng.normal(0, 0.2, size).astype(np.float32) for size in ((rank, shape[1]), (shape[0], rank)))
        for name, shape in shapes.items()
        if name.endswith(tuple(f"{part}.weight" for part in parts))
    }


def merged_logits(config, adapter=None):
    """Of `TEXTS`, by the model's own definition."""
    weights = tiny.random_model(config).state_dict()
    weights.setdefault("head.weight", weights["embed.weight"])
    for name, (a, b) in (adapter or {}).items():
        weights[name] = weights[name] + torch.from_numpy(b @ a)
    model = Papagan.skeleton(replace(config, tied=False))
    model.load_state_dict(weights, assign=True)
    return model.logits(model(TEXTS)).detach()


def run(runner, step, adapters=None):
    """The logits of a step of (slot, start, end) in `TEXTS`. `adapters` has a number for each slot."""
    spans = [Span(slot, start, TEXTS[slot, start:end].tolist()) for slot, start, end in step]
    for span in spans:
        assert runner.cache.pages.reserve(span.slot, span.start, span.end)
    tokens = torch.tensor([token for span in spans for token in span.tokens], device=DEVICE)
    if adapters is not None:
        adapters = torch.tensor([adapters[span.slot] for span in spans for _ in span.tokens], device=DEVICE)
    return runner.model.logits(runner.hidden(spans, tokens, adapters), adapters).cpu()


def rows(logits, step):
    return torch.cat([logits[slot][start:end] for slot, start, end in step])
