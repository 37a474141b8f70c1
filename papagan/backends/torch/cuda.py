"""Puts the kernels and graphs in the place of plain torch, if they work and agree with it on this very GPU."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from papagan.backends.torch.runner import Runner
from papagan.engine.backend import Span

log = logging.getLogger(__name__)

# Rounding in 16 bits moves logits by a few hundredths of their spread; a wrong kernel moves them by about all of it.
_TOLERANCE = 0.15


def graph_runner(plain: Runner) -> Runner:
    from papagan.backends.torch.graphs import GraphRunner, capture  # Triton may be missing

    return GraphRunner(plain.model, plain.cache, partial(capture, pool=torch.cuda.graph_pool_handle()))


def accelerate(plain: Runner, build: Callable[[Runner], Runner] = graph_runner) -> Runner:
    try:
        fast = build(plain)
        ours, reference = _probe(fast), _probe(plain)
        error = ((ours - reference).norm(dim=-1) / (reference - reference.mean(-1, keepdim=True)).norm(dim=-1)).max()
        if error <= _TOLERANCE:
            return fast
        reason = f"the kernels differ from it by {error:.0%}"
    except Exception as failure:  # whatever the compiler or the driver raises, plain torch may still serve
        reason = f"the kernels failed: {type(failure).__name__}: {str(failure).strip()[:200]}"
    plain.description = f"plain torch, because {reason}"
    log.warning("Serving on %s", plain.description)
    return plain


def _probe(runner: Runner) -> Tensor:
    """Logits of a prefill, a short span and a single token, which take different kernels."""
    pages = runner.cache.pages
    length = min(40, pages.context)
    tokens = [(100 + 37 * n) % runner.model.config.vocab_size for n in range(length)]
    cuts = sorted({0, max(0, length - 3), length - 1, length})
    pages.reserve(0, 0, length)
    try:
        spans = [Span(0, start, tokens[start:end]) for start, end in pairwise(cuts)]
        return torch.cat([runner.run([span], [len(span.tokens) - 1]).to(torch.float32, copy=True) for span in spans])
    finally:
        pages.truncate(0, 0)
