"""From logits to tokens and log-probabilities, on the device that holds them.

Nothing here reads a value back, so the host never waits; and the launches do not grow with the number of rows or of
their settings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from papagan.devices import to_device
from papagan.engine.backend import FAILED, Amounts, Pick, Picked
from papagan.sampling import GREEDY_BELOW


class Sampled(NamedTuple):
    """`Picked` on the device."""

    tokens: Tensor
    logprobs: Tensor
    top_tokens: Tensor
    top_logprobs: Tensor


class Arriving:
    """A step's results on their way to the host, in a copy that later steps do not hold up."""

    def __init__(self, sampled: Sampled) -> None:
        on_cuda = sampled.tokens.is_cuda
        self._host = [part.to("cpu", non_blocking=on_cuda) for part in sampled]
        self._arrived = torch.cuda.current_stream().record_event() if on_cuda else None

    def result(self) -> Picked:
        if self._arrived is not None:
            self._arrived.synchronize()
        tokens, logprobs, top_tokens, top_logprobs = (part.numpy() for part in self._host)
        return Picked(tokens.astype(np.int32), logprobs, top_tokens.astype(np.int32), top_logprobs)


def sample(logits: Tensor, picks: Sequence[Pick], alternatives: int) -> Sampled:
    """`logits` has a contiguous float32 row for each pick, and is changed. A row's token depends on no other row."""
    count, vocab = logits.shape
    scored = any(pick.logprobs is not None for pick in picks)
    logprobs = logits.log_softmax(-1) if scored else None
    _add(logits, [pick.bias for pick in picks])
    _shrink_repeated(logits, picks)
    _add(logits, [pick.penalties for pick in picks])
    _forbid(logits, picks)
    best, tokens = logits.max(-1)  # NaN counts as the highest
    given: list[tuple[int, int]] = []
    ranked: list[int] = []
    unranked: list[int] = []
    for row, pick in enumerate(picks):
        if pick.given is not None:
            given.append((row, pick.given))
        elif pick.temperature >= GREEDY_BELOW and pick.top_k != 1:
            (ranked if 0 < pick.top_k < vocab or pick.top_p < 1 else unranked).append(row)
    for rows, draw in ((ranked, _draw_ranked), (unranked, _draw_unranked)):
        if len(rows) == count:
            tokens = draw(logits, picks)
        elif rows:
            index = to_device(np.array(rows), logits.device)
            tokens.index_copy_(0, index, draw(logits.index_select(0, index), [picks[row] for row in rows]))
    if given:
        index, ids = to_device(np.array(given).T, logits.device)
        tokens.index_copy_(0, index, ids)
    checked = torch.where(best.isfinite(), tokens, FAILED)
    if logprobs is None:
        shape = (count, alternatives)
        return Sampled(checked, best, tokens.new_empty(shape), best.new_empty(shape))
    top, top_tokens = logprobs.topk(alternatives)
    return Sampled(checked, logprobs.gather(-1, tokens[:, None])[:, 0], top_tokens, top)


def _places(logits: Tensor, amounts: Sequence[Amounts | None]) -> tuple[Tensor, Tensor] | None:
    """Each row's amounts as places in the flattened logits, and their values."""
    rows = [(row, each) for row, each in enumerate(amounts) if each is not None]
    if not rows:
        return None
    places = np.concatenate([each.tokens.astype(np.int64) + row * logits.shape[1] for row, each in rows])
    values = np.concatenate([each.values for _, each in rows], dtype=np.float32)
    return to_device(places, logits.device), to_device(values, logits.device)


def _add(logits: Tensor, amounts: Sequence[Amounts | None]) -> None:
    found = _places(logits, amounts)
    if found is not None:
        logits.view(-1).index_add_(0, *found)


def _shrink_repeated(logits: Tensor, picks: Sequence[Pick]) -> None:
    factors = [
        None if pick.repeated is None else Amounts(pick.repeated, np.full(len(pick.repeated), pick.repetition_penalty))
        for pick in picks
    ]
    found = _places(logits, factors)
    if found is not None:
        places, factor = found
        seen = logits.view(-1).index_select(0, places)
        logits.view(-1).index_copy_(0, places, torch.where(seen > 0, seen / factor, seen * factor))


def _forbid(logits: Tensor, picks: Sequence[Pick]) -> None:
    vocab, device = logits.shape[1], logits.device
    masks = {row: pick.allowed[: -(-vocab // 32)] for row, pick in enumerate(picks) if pick.allowed is not None}
    if masks:
        words = to_device(np.stack(list(masks.values())).view(np.int32), device)
        bits = (words[..., None] >> torch.arange(32, dtype=torch.int32, device=device)) & 1
        # Adding the logarithm of 0 or 1, unlike filling in, leaves a NaN to be reported.
        logits.index_add_(0, to_device(np.array(list(masks)), device), bits.flatten(1)[:, :vocab].float().log_())


def _settings(picks: Sequence[Pick], vocab: int, device: torch.device) -> Tensor:
    """Columns of temperature, top_k, top_p, min_p, and the share of the total at which each draw falls."""
    rows = [
        # A top_p of 1 must keep every token, however the running sum rounds.
        (p.temperature, _top_k(p, vocab), max(p.top_p, 1e-9) if p.top_p < 1 else np.inf, p.min_p, 1 - p.draw)
        for p in picks
    ]
    return to_device(np.array(rows, np.float32).T, device)[..., None]


def _top_k(pick: Pick, vocab: int) -> int:
    return pick.top_k if 0 < pick.top_k < vocab else vocab


def _draw_unranked(logits: Tensor, picks: Sequence[Pick]) -> Tensor:
    temperature, _, _, min_p, share = _settings(picks, logits.shape[1], logits.device)
    return _invert(_weights(logits, temperature), min_p, share)


def _draw_ranked(logits: Tensor, picks: Sequence[Pick]) -> Tensor:
    vocab = logits.shape[1]
    temperature, top_k, top_p, min_p, share = _settings(picks, vocab, logits.device)
    most = max(_top_k(pick, vocab) for pick in picks)
    values, ids = logits.topk(most) if most < vocab else logits.sort(descending=True, stable=True)
    weights = _weights(values, temperature).masked_fill_(torch.arange(most, device=logits.device) >= top_k, 0)
    if any(pick.top_p < 1 for pick in picks):
        before = F.pad(weights.cumsum(-1), (1, 0))
        weights.masked_fill_(before[:, :-1] >= top_p * before[:, -1:], 0)
    return ids.gather(-1, _invert(weights, min_p, share)[:, None])[:, 0]


def _weights(logits: Tensor, temperature: Tensor) -> Tensor:
    """Probabilities, scaled so that the likeliest is 1."""
    return ((logits - logits.amax(-1, keepdim=True)) / temperature).exp_()


def _invert(weights: Tensor, min_p: Tensor, share: Tensor) -> Tensor:
    """The first place at which the running sum reaches `share` of the total."""
    dropped = (weights < min_p) | (weights == 0)
    # A GPU sums in a tree, so rounding can lift the running sum at a token that has no weight.
    sums = weights.masked_fill_(dropped, 0).cumsum(-1).masked_fill_(dropped, 0)
    return (sums >= share * sums.amax(-1, keepdim=True)).int().argmax(-1)
