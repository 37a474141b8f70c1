"""Puts the kernels and graphs in the place of plain torch, if they work and agree with it on this very GPU."""

import logging
from collections.abc import Callable
from itertools import pairwise, product

import torch
from torch import Tensor

from papagan.backends.torch.runner import Runner
from papagan.engine.backend import Span
from papagan.engine.pages import pages_for
from papagan.errors import KernelsFailed

log = logging.getLogger(__name__)

# Rounding in 16 bits moves logits by a few hundredths of their spread; a wrong kernel moves them by about all of it.
_TOLERANCE = 0.15


def graph_runner(plain: Runner) -> Runner:
    from papagan.backends.torch.graphs import GraphRunner, Recorder  # Triton may be missing

    return GraphRunner(plain.model, plain.cache, Recorder())


def accelerate(plain: Runner, build: Callable[[Runner], Runner] = graph_runner) -> Runner:
    reference = _probe(plain)  # first, so that a fault of the device is not blamed on the kernels
    try:
        fast = build(plain)
        error = ((_probe(fast) - reference).norm(dim=-1) / reference.norm(dim=-1)).max()
        if error <= _TOLERANCE:
            return fast
        reason = f"the kernels differ from it by {error:.0%}"
    except Exception as failure:  # whatever the compiler or the driver raises, plain torch may still serve
        reason = f"the kernels failed: {type(failure).__name__}: {str(failure).strip()[:200]}"
    try:
        _probe(plain)
    except RuntimeError as failure:  # after a bad address, CUDA refuses every further call of the process
        raise KernelsFailed(
            f"The GPU is unusable in this process, because {reason}. Start again with --no-kernels (kernels=False)."
        ) from failure
    plain.description = f"plain torch, because {reason}"
    log.warning("Serving on %s", plain.description)
    return plain


def _probe(runner: Runner) -> Tensor:
    """Centred logits after a prompt, a short span and a single token, which take different kernels."""
    model, cache = runner.model, runner.cache
    length = min(40, cache.pages.context)
    tokens = (100 + 37 * torch.arange(length, device=cache.device)) % model.config.vocab_size
    cuts = sorted({0, max(0, length - 3), length - 1, length})
    rows = []
    cache.pages.reserve(0, 0, length)
    try:
        # What the other runner cached must not stand in for what this one fails to write.
        cache.values[:, cache.pages.table[0, : pages_for(length)].tolist()] = torch.nan
        for adapter, (start, end) in product(sorted({0, model.adapters}), pairwise(cuts)):
            adapters = torch.full((end - start,), adapter, device=cache.device) if adapter else None
            hidden = runner.hidden([Span(0, start, range(start, end))], tokens[start:end], adapters)
            rows.append(model.logits(hidden, adapters).cpu())
    finally:
        cache.pages.truncate(0, 0)
    logits = torch.cat(rows)
    return logits - logits.mean(-1, keepdim=True)
