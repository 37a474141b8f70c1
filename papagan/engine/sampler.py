"""From logits to tokens, on the device that holds them."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from papagan.engine.request import Score
from papagan.sampling import Sampling

GREEDY_BELOW = 1e-3  # of temperature
FAILED = -1  # stands for the token of a row that held NaN, or nothing but minus infinity
_LIKELY_NUCLEUS = 512


def to_device(values: Sequence[float] | Tensor, device: torch.device) -> Tensor:
    """A copy that does not wait for the work queued on the device."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Sampled:
    """Tokens on the device, and a copy on its way to the host that later steps do not hold up."""

    def __init__(self, tokens: Tensor, checks: Tensor) -> None:
        """`checks` has a number for each row, which is finite if the row was sound."""
        self.tokens = tokens
        self._host = [part.to("cpu", non_blocking=tokens.is_cuda) for part in (tokens, checks)]
        self._arrived = torch.cuda.current_stream().record_event() if tokens.is_cuda else None

    def read(self) -> list[int]:
        if self._arrived is not None:
            self._arrived.synchronize()
        tokens, checks = (part.tolist() for part in self._host)
        return [token if math.isfinite(check) else FAILED for token, check in zip(tokens, checks, strict=True)]


def sample(logits: Tensor, settings: Sequence[Sampling], draws: Sequence[float]) -> Sampled:
    """One token a row. `draws` are uniform in [0, 1); a row's token depends on no other row."""
    groups: defaultdict[tuple[float, int, float, float], list[int]] = defaultdict(list)
    for row, each in enumerate(settings):
        groups[each.temperature, each.top_k, each.top_p, each.min_p].append(row)
    if len(groups) == 1:
        return Sampled(*_sample_alike(logits, settings[0], draws))
    tokens = torch.empty(len(logits), dtype=torch.long, device=logits.device)
    checks = logits.new_empty(len(logits))
    for rows in groups.values():
        index = to_device(rows, logits.device)
        tokens[index], checks[index] = _sample_alike(logits[index], settings[rows[0]], [draws[row] for row in rows])
    return Sampled(tokens, checks)


def _sample_alike(logits: Tensor, settings: Sampling, draws: Sequence[float]) -> tuple[Tensor, Tensor]:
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


def score(logprobs: Tensor, tokens: Sequence[int], alternatives: int) -> list[Score]:
    """Row i's log-probability of `tokens[i]`."""
    chosen = logprobs.gather(-1, torch.tensor(tokens, device=logprobs.device)[:, None])[:, 0].tolist()
    if not alternatives:
        return [Score(token, logprob) for token, logprob in zip(tokens, chosen, strict=True)]
    values, ids = (part.tolist() for part in logprobs.topk(min(alternatives, logprobs.shape[-1])))
    return [Score(token, chosen[i], list(zip(ids[i], values[i], strict=True))) for i, token in enumerate(tokens)]
