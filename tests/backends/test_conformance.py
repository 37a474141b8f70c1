"""What every back end must do, driven as the scheduler drives it, against transformers and its logits processors."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers as hf

from papagan.backends import open_backend
from papagan.engine.backend import FAILED, Amounts, Pick, Span
from papagan.formats.assets import read_assets
from papagan.options import Options
from tests import tiny

# The fixture that holds the weights, the options, and how far a log-probability may be from transformers'.
BACKENDS = {
    "native": ("tiny_model", {"backend": "native", "dtype": "float32"}, 2e-3),
    "native-gguf": ("tiny_gguf", {"backend": "native"}, 0.15),
    "torch": ("tiny_model", {"backend": "torch", "dtype": "float32"}, 2e-3),
    "llamacpp": ("tiny_gguf", {"backend": "llamacpp"}, 0.15),  # its cache is in float16
}
TEXTS = np.random.default_rng(0).integers(20, tiny.VOCAB, (3, 60)).tolist()


@pytest.fixture(scope="module")
def reference(tiny_model):
    model = hf.AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False)
    return lambda tokens: model(torch.tensor([tokens])).logits[0]


class Driver:
    def __init__(self, backend, tolerance):
        self.backend, self.tolerance = backend, tolerance

    def start(self, spans, picks):
        for span in spans:
            assert self.backend.pages.reserve(span.slot, span.start, span.end)
        return self.backend.step(spans, picks)

    def step(self, spans, picks):
        return self.start(spans, picks).result()

    def after_prompt(self, picks):
        """Each pick of the same logits, from as many sequences."""
        tokens = []
        for first in range(0, len(picks), 50):
            some = picks[first : first + 50]
            for row, pick in enumerate(some):
                pick.row = row
            tokens += self.step([Span(row, 0, TEXTS[0][:1]) for row in range(len(some))], some).tokens.tolist()
            self.clear()
        return tokens

    def clear(self):
        for slot in range(self.backend.limits.slots):
            self.backend.truncate(slot, 0)


@pytest.fixture(scope="module", params=BACKENDS)
def loaded(request):
    source, settings, tolerance = BACKENDS[request.param]
    path = request.getfixturevalue(source)
    with closing(open_backend(path, Options(device="cpu", **settings), read_assets(path))) as backend:
        yield Driver(backend, tolerance)


@pytest.fixture
def driver(loaded):
    loaded.clear()
    assert loaded.backend.pages.free == loaded.backend.pages.total
    return loaded


def assert_scores(driver, reference, texts, parts):
    """Run (slot, start, end) parts of `texts`, and score the token after each position of a part's second half."""
    spans, picks, expected, row = [], [], [], 0
    for slot, start, end in parts:
        spans.append(Span(slot, start, texts[slot][start:end]))
        for position in range((start + end) // 2, end):
            picks.append(Pick(row + position - start, logprobs=0, given=texts[slot][position + 1]))
            expected.append(float(reference(texts[slot]).log_softmax(-1)[position, picks[-1].given]))
        row += end - start
    picked = driver.step(spans, picks)
    assert picked.tokens.tolist() == [pick.given for pick in picks]
    assert picked.logprobs.tolist() == pytest.approx(expected, abs=driver.tolerance)


def test_prefill_decode_and_drafts_mix_in_one_step(driver, reference):
    assert len(driver.step([Span(0, 0, TEXTS[0][:15])], []).tokens) == 0
    assert_scores(driver, reference, TEXTS, [(0, 15, 16), (1, 0, 37), (2, 0, 1)])
    assert_scores(driver, reference, TEXTS, [(2, 1, 20), (0, 16, 17), (1, 37, 42)])


@pytest.mark.parametrize("length", [16, 21])
def test_a_fork_shares_a_prefix_and_then_goes_its_own_way(driver, reference, length):
    texts = [TEXTS[0], TEXTS[0][:length] + TEXTS[1]]
    driver.step([Span(0, 0, texts[0][:24])], [])
    driver.backend.fork(0, 1, length)
    assert_scores(driver, reference, texts, [(1, length, 30), (0, 24, 26)])
    driver.backend.truncate(0, 0)
    assert_scores(driver, reference, texts, [(1, 30, 31)])


def test_a_rejected_draft_leaves_no_trace(driver, reference):
    driver.step([Span(0, 0, TEXTS[0][:14] + TEXTS[1][:6])], [])
    driver.backend.truncate(0, 14)
    assert_scores(driver, reference, TEXTS, [(0, 14, 18)])


def test_log_probabilities_are_the_models_own(driver, reference):
    bias = Amounts(np.array([33], np.int32), np.array([100], np.float32))
    picks = [Pick(3, logprobs=2, bias=bias, temperature=0.5), Pick(4), Pick(5, logprobs=20)]
    picked = driver.step([Span(0, 0, TEXTS[0][:6])], picks)
    expected = reference(TEXTS[0][:6]).log_softmax(-1)
    assert picked.tokens.tolist() == [33, *expected[4:].argmax(-1).tolist()]
    assert picked.logprobs[0] == pytest.approx(float(expected[3, 33]), abs=driver.tolerance)
    assert picked.top_logprobs[0, :2] == pytest.approx(expected[3].topk(2).values.tolist(), abs=driver.tolerance)
    assert picked.top_logprobs[2] == pytest.approx(expected[5].topk(20).values.tolist(), abs=driver.tolerance)
    assert picked.top_logprobs[2] == pytest.approx(expected[5, picked.top_tokens[2]].tolist(), abs=driver.tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.0},
        {"temperature": 0.7, "top_k": 40},
        {"temperature": 1.0, "top_p": 0.8},
        {"temperature": 5.0, "top_p": 0.95},
        {"temperature": 1.0, "min_p": 0.05},
        {"temperature": 1.5, "top_k": 100, "top_p": 0.9, "min_p": 0.02},
    ],
)
def test_the_distribution_is_transformers(driver, reference, settings):
    pick = Pick(0, **settings)
    steps = [hf.TemperatureLogitsWarper(pick.temperature), hf.TopKLogitsWarper(pick.top_k or tiny.VOCAB)]
    steps += [hf.TopPLogitsWarper(pick.top_p), hf.MinPLogitsWarper(pick.min_p)]
    expected = hf.LogitsProcessorList(steps)(None, reference(TEXTS[0][:1])).softmax(-1)[0]
    draws = np.random.default_rng(0).random(3000).tolist()
    tokens = torch.tensor(driver.after_prompt([Pick(0, draw=draw, **settings) for draw in draws]))
    counts, means = tokens.bincount(minlength=tiny.VOCAB), len(draws) * expected
    # Sums over the likeliest tokens show a tilt that no single count does.
    order = expected.argsort(descending=True)
    for got, mean in ((counts, means), (counts[order].cumsum(0), means[order].cumsum(0))):
        deviation = (mean * (1 - mean / len(draws))).clamp(min=0).sqrt()
        assert ((got - mean).abs() < 4.5 * deviation + 3).all()
    assert expected[tokens].min() > 0


def test_a_rows_token_does_not_depend_on_its_batch(driver):
    def picks():
        return [Pick(0, temperature=n % 3, top_k=n % 4 * 9, top_p=1 - n % 2 / 5, draw=n / 12) for n in range(12)]

    assert driver.after_prompt(picks()) == [driver.after_prompt([pick])[0] for pick in picks()]


def test_extreme_settings_keep_the_likeliest(driver, reference):
    extremes = [{"temperature": 1e-30}, {"temperature": 1e-3}, {"top_p": 0}, {"min_p": 1}, {"top_k": 1}]
    picks = [Pick(0, draw=draw, **{"temperature": 1} | each) for each in extremes for draw in (0, 1 - 1e-16)]
    assert set(driver.after_prompt(picks)) == {int(reference(TEXTS[0][:1]).argmax())}


def test_penalties_and_masks(driver, reference):
    order = reference(TEXTS[0][:1])[0].argsort(descending=True).numpy().astype(np.int32)

    def mask(*tokens):
        return np.packbits(np.isin(np.arange(tiny.VOCAB), tokens), bitorder="little").view(np.uint32)

    picks = [
        Pick(0, repeated=order[:1], repetition_penalty=50),
        Pick(0, penalties=Amounts(order[:2], np.full(2, -30, np.float32))),
        Pick(0, allowed=mask(order[100], order[300])),
        Pick(0, allowed=mask(order[-1]), temperature=1, top_k=40, top_p=0.9, draw=0.3),
        Pick(0, allowed=mask()),
        Pick(0, allowed=mask(), temperature=1),
    ]
    assert driver.after_prompt(picks) == [*order[[1, 2, 100, -1]], FAILED, FAILED]


def test_a_step_can_follow_one_that_was_not_read(driver, reference):
    if not driver.backend.limits.runs_ahead and driver.backend.info.backend != "torch":
        pytest.skip("this back end never runs ahead")
    first = driver.start([Span(0, 0, TEXTS[0][:5]), Span(1, 0, TEXTS[1][:3])], [Pick(4), Pick(7)])
    second = driver.start([Span(2, 0, TEXTS[2][:2]), Span(1, 3, [0], follows=1)], [Pick(1), Pick(2)])
    expected = [reference(tokens)[-1].argmax() for tokens in (TEXTS[2][:2], [*TEXTS[1][:3], first.result().tokens[1]])]
    assert second.result().tokens.tolist() == expected


def test_a_gguf_is_served_without_torch(tiny_gguf):
    code = (
        "import sys, papagan\n"
        "print(len(papagan.load(sys.argv[1], backend='llamacpp').chat('Selam', max_tokens=9, ignore_eos=True)) > 0)\n"
        "print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, tiny_gguf], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr
