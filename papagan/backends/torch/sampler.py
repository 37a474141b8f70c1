"""From logits to tokens, on the device that holds them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from papagan.engine.backend import FAILED, Amounts, Pick, Picked
from papagan.sampling import GREEDY_BELOW

_LIKELY_NUCLEUS = 512


def to_device(values: Sequence[float] | np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy that does not wait for the work queued on the device."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Sampled:
    """Tokens on the device, and a copy of the results on its way to the host that later steps do not hold up."""

    def __init__(self, tokens: Tensor, *scores: Tensor) -> None:
        self.tokens = tokens
        self._host = [part.to("cpu", non_blocking=tokens.is_cuda) for part in (tokens.int(), *scores)]
        self._arrived = torch.cuda.current_stream().record_event() if tokens.is_cuda else None

    def result(self) -> Picked:
        if self._arrived is not None:
            self._arrived.synchronize()
        return Picked(*(part.numpy() for part in self._host))


def sample(logits: Tensor, picks: Sequence[Pick]) -> Sampled:
    """`logits` has a float32 row for each pick, and is changed. A row's token depends on no other row."""
    scored = any(pick.logprobs is not None for pick in picks)
    logprobs = logits.log_softmax(-1) if scored else None
    groups: defaultdict[tuple[float, int, float, float] | None, list[int]] = defaultdict(list)
    for row, pick in enumerate(picks):
        if pick.given is None:
            _process(logits[row], pick)
            groups[pick.temperature, pick.top_k, pick.top_p, pick.min_p].append(row)
        else:
            groups[None].append(row)
    tokens = torch.empty(len(picks), dtype=torch.long, device=logits.device)
    for settings, rows in groups.items():
        index = slice(None) if len(groups) == 1 else to_device(rows, logits.device)
        if settings is None:
            chosen, checks = to_device([picks[row].given or 0 for row in rows], logits.device), logits[index].amax(-1)
        else:
            chosen, checks = _sample_alike(logits[index], picks[rows[0]], [picks[row].draw for row in rows])
        tokens[index] = torch.where(checks.isfinite(), chosen, FAILED)
    if logprobs is None:
        return Sampled(tokens, torch.zeros(len(picks)), torch.zeros(len(picks), 0).int(), torch.zeros(len(picks), 0))
    top, ids = logprobs.topk(min(max(pick.logprobs or 0 for pick in picks), logits.shape[-1]))
    return Sampled(tokens, logprobs.gather(-1, tokens.clamp(min=0)[:, None])[:, 0], ids.int(), top)


def _process(row: Tensor, pick: Pick) -> None:
    _add(row, pick.bias)
    if pick.repeated is not None:
        tokens = to_device(pick.repeated, row.device)
        seen = row[tokens]
        row[tokens] = torch.where(seen > 0, seen / pick.repetition_penalty, seen * pick.repetition_penalty)
    _add(row, pick.penalties)
    if pick.allowed is not None:
        allowed = np.unpackbits(pick.allowed.view(np.uint8), count=len(row), bitorder="little")
        row.masked_fill_(to_device(allowed == 0, row.device), -torch.inf)


def _add(row: Tensor, amounts: Amounts | None) -> None:
    if amounts is not None:
        row.index_add_(0, to_device(amounts.tokens, row.device), to_device(amounts.values, row.device))


def _sample_alike(logits: Tensor, settings: Pick, draws: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Each row's token, and a number that is finite if the row was sound."""
    if settings.temperature < GREEDY_BELOW or settings.top_k == 1:
        best, tokens = logits.max(-1)
        return tokens, best
    ids = None
    if 0 < settings.top_k < logits.shape[-1]:
        logits, ids = logits.topk(settings.top_k)
    probabilities = (logits / settings.temperature).softmax(-1)
    if settings.top_p < 1:
        if ids is None:
            probabilities, ids = _likeliest(probabilities, settings.top_p)
        before = probabilities.cumsum(-1) - probabilities
        probabilities = probabilities * (before < max(settings.top_p, 1e-9))
    if settings.min_p > 0:
        probabilities = probabilities * (probabilities >= settings.min_p * probabilities.amax(-1, keepdim=True))
    cumulative = probabilities.cumsum(-1)
    total = cumulative.select(-1, -1)
    # The first place whose running sum reaches a point in (0, total] cannot be a token with no probability.
    points = (to_device([1 - draw for draw in draws], logits.device) * total).unsqueeze_(-1)
    places = torch.searchsorted(cumulative, points).clamp_(max=cumulative.shape[-1] - 1)
    return (places if ids is None else ids.gather(-1, places)).view(-1), total


def _likeliest(probabilities: Tensor, mass: float) -> tuple[Tensor, Tensor]:
    """Sorted, and enough of them to hold `mass`. A CPU takes milliseconds to sort a whole vocabulary."""
    if probabilities.is_cpu and probabilities.shape[-1] > _LIKELY_NUCLEUS:
        top, ids = probabilities.topk(_LIKELY_NUCLEUS)
        if top.sum(-1).min() > mass:
            return top, ids
    top, ids = probabilities.sort(descending=True)
    return top, ids
