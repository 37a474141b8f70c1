"""The torch back end: its types, adapters and steps. The conformance suite has what all back ends share."""

import math
from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch

from papagan.backends.torch import backend
from papagan.backends.torch.backend import TorchBackend
from papagan.checkpoint.folder import load_model
from papagan.checkpoint.locate import locate
from papagan.engine.backend import FAILED, Pick, Span
from papagan.errors import PapaganError
from papagan.formats.folder.config import read_config
from papagan.model.config import parameter_count
from papagan.options import Options
from papagan.tokenizer import load_tokenizer
from tests import tiny
from tests.backends.torch.shapes import DEVICE, SHAPES, merged_logits, plain_runner, random_adapter, rows, run
from tests.backends.torch.test_sampler import VOCAB, random_pick

ENGLISH = " ".join(topics["execmodel"].split())


def open_backend(folder, **options):
    return TorchBackend(folder, Options(max_sequences=4, threads=1, **options), load_tokenizer(folder))


def step(opened, spans, picks):
    for span in spans:
        assert opened.pages.reserve(span.slot, span.start, span.end)
    return opened.step(spans, picks)


def scores(opened, ids, slot=0, adapter=0):
    picks = [Pick(row, logprobs=0, given=token) for row, token in enumerate(ids[1:])]
    return step(opened, [Span(slot, 0, ids, adapter)], picks).result().logprobs


def auto_dtype(kind, bfloat16, config, monkeypatch):
    monkeypatch.setattr(backend, "has_bfloat16", lambda _: bfloat16)
    return str(backend.pick_dtype(torch.device(kind), config, Options())).removeprefix("torch.")


@pytest.mark.parametrize("name", ["pythia", "mini"])
@torch.inference_mode()
def test_the_type_that_any_device_picks_keeps_perplexity_within_1_percent(name, request, monkeypatch):
    folder = locate(name) if name == "mini" else request.getfixturevalue(name)
    text = " ".join(tiny.sentences(40)) if name == "mini" else ENGLISH
    ids = load_tokenizer(folder).encode_prompt(text)[:192]
    model = load_model(folder, torch.float32)
    exact = model.logits(model(torch.tensor([ids])))[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]].numpy()
    devices = [("cpu", True), ("cuda", True), ("cuda", False), ("mps", True)]
    for dtype in {auto_dtype(*device, read_config(folder), monkeypatch) for device in devices}:
        got = scores(open_backend(folder, dtype=dtype, max_context=256), ids)
        assert math.exp(np.mean(exact - got)) == pytest.approx(1, abs=0.01), dtype
        # Errors of both signs would cancel in the perplexity. Rounded keys alone make this 0.1 for Pythia.
        assert np.abs(exact - got).mean() < 0.03, dtype


def test_families_without_layer_norm_keep_bfloat16_s_range(monkeypatch):
    assert auto_dtype("cuda", True, tiny.LLAMA, monkeypatch) == "bfloat16"
    assert auto_dtype("cuda", False, tiny.LLAMA, monkeypatch) == "float16"


@pytest.mark.parametrize("name", SHAPES)
@torch.inference_mode()
def test_adapters_mixed_in_a_step_equal_their_merged_models(name):
    config = replace(SHAPES[name], layers=2)
    adapters = [
        random_adapter(config, 2, ["q", "v", "gate", "embed"]),
        random_adapter(config, 5, ["q", "k", "o", "up", "blocks.1.mlp.down", "head"]),
    ]
    runner = plain_runner(config, adapters=adapters)
    expected = [merged_logits(config, adapter)[slot] for slot, adapter in enumerate([adapters[1], None, adapters[0]])]
    for each in [(0, 0, 20), (1, 0, 3), (2, 0, 17)], [(2, 17, 18), (0, 20, 23), (1, 3, 4)]:
        torch.testing.assert_close(run(runner, each, [2, 0, 1]), rows(expected, each), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("source", "targets"), [("tiny_model", "all-linear"), ("tiny_neox", ["query_key_value"])])
@torch.no_grad()
def test_peft_s_adapters_score_as_they_do_in_peft(source, targets, request, tmp_path):
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    folder, ids = request.getfixturevalue(source), list(range(5, 45))
    torch.manual_seed(0)
    settings = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    theirs = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(folder), settings)
    theirs.save_pretrained(tmp_path)
    expected = theirs(torch.tensor([ids])).logits[0].log_softmax(-1)[range(39), ids[1:]].numpy()
    opened = open_backend(folder, dtype="float32", adapters={"tuned": tmp_path})
    assert scores(opened, ids, adapter=1) == pytest.approx(expected, abs=1e-3)
    assert scores(opened, ids, slot=1) != pytest.approx(expected, abs=0.1)


def test_an_adapter_that_overflows_its_type_is_refused():
    adapter = {name: (a * 1e6, b) for name, (a, b) in random_adapter(tiny.LLAMA, 2, ["o"]).items()}
    with pytest.raises(PapaganError, match=r"blocks\.0\.attn\.o\.weight are not finite"):
        plain_runner(tiny.LLAMA, torch.float16, [adapter])


def test_a_span_follows_a_pick_that_the_host_has_not_read(tiny_model):
    opened, nothing = open_backend(tiny_model, dtype="float32"), np.zeros(tiny.VOCAB // 32, np.uint32)
    prompts = [Span(0, 0, [5, 6]), Span(1, 0, [7]), Span(2, 0, [8])]
    first = step(opened, prompts, [Pick(1), Pick(2, allowed=nothing), Pick(3)])
    following = [Span(2, 1, [0], follows=2), Span(3, 0, [9, 9]), Span(0, 2, [0], follows=0), Span(1, 1, [0], follows=1)]
    picks = [Pick(0, logprobs=0), Pick(3, logprobs=0)]
    ahead = step(opened, following, picks).result()
    tokens = first.result().tokens.tolist()
    assert tokens[1] == FAILED
    read = step(opened, [Span(2, 1, tokens[2:]), Span(3, 0, [9, 9]), Span(0, 2, tokens[:1])], picks).result()
    assert ahead.tokens.tolist() == read.tokens.tolist()
    assert ahead.logprobs == pytest.approx(read.logprobs, abs=1e-4)


def test_picks_beyond_one_batch_of_logits_and_none_at_all(tiny_model, monkeypatch):
    opened, ids = open_backend(tiny_model, dtype="float32"), list(range(5, 25))
    whole = scores(opened, ids)
    monkeypatch.setattr(backend, "_PICKS_AT_ONCE", 8)
    assert scores(opened, ids, slot=1) == pytest.approx(whole, abs=1e-4)
    assert step(opened, [Span(2, 0, ids)], []).result().tokens.shape == (0,)


def test_a_step_never_waits_for_the_device(tiny_tokenizer, tmp_path, monkeypatch):
    """CUDA can report a wait. Without it, a device that holds no values fails at any attempt to read one."""
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, vocab_size=VOCAB)
    if DEVICE.type != "cuda":
        monkeypatch.setattr(backend, "pick_device", lambda _: torch.device("meta"))
        monkeypatch.setattr(backend, "Arriving", lambda sampled: sampled)
    opened = open_backend(folder, dtype="float16")
    opened.info = replace(opened.info, vocab_size=VOCAB)
    rng = np.random.default_rng(0)
    picks = [random_pick(rng, row) for row in range(40)]
    if DEVICE.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        step(opened, [Span(0, 0, range(41))], picks)
        opened.fork(0, 1, 20)
        step(opened, [Span(0, 41, [0], follows=3), Span(1, 20, [4, 5])], picks[:2])
    finally:
        if DEVICE.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert opened._picked.shape == (2,)


@pytest.mark.parametrize("source", ["tiny_model", "tiny_neox"])
def test_weight_bytes_count_every_tensor_once(source, request):
    folder = request.getfixturevalue(source)
    assert open_backend(folder, dtype="float32").info.weight_bytes == 4 * parameter_count(read_config(folder))


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantising_on_a_cpu_points_to_the_native_back_end(tiny_model, quantize):
    with pytest.raises(PapaganError, match="--backend native"):
        open_backend(tiny_model, device="cpu", quantize=quantize)
