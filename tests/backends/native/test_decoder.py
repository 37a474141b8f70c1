"""Whole models on the compiled kernels: against transformers and llama.cpp, and the same bits whatever else runs."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

import papagan
from papagan.backends import open_backend
from papagan.backends.choice import choose_backend
from papagan.backends.native import backend as native
from papagan.backends.native.target import host_features
from papagan.engine.backend import Pick, Span
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.gguf import read_model
from papagan.formats.gguf.writer import write_gguf
from papagan.model.config import LinearScaling, Llama3Scaling, YarnScaling
from papagan.options import Options
from tests import tiny

TEXTS = np.random.default_rng(0).integers(20, tiny.VOCAB, (3, 150)).tolist()
FAMILIES = {
    "llama": replace(tiny.LLAMA, rope_scaling=Llama3Scaling(8, 1, 4, 32)),
    "odd sizes": replace(tiny.LLAMA, width=120, heads=5, kv_heads=1, mlp_width=172, tied=False, mlp_bias=True),
    "mistral": replace(tiny.LLAMA, family="mistral", heads=8, kv_heads=1, rope_scaling=None, tied=False),
    "linear": replace(tiny.LLAMA, rope_scaling=LinearScaling(2.0)),
    "qwen2": replace(tiny.LLAMA, family="qwen2", qkv_bias=True, rope_scaling=YarnScaling(4.0, 64, 1 + np.log(4) / 10)),
    "qwen3": replace(tiny.LLAMA, family="qwen3", qk_norm=True, head_width=160, kv_heads=4),
    "neox": tiny.NEOX,
    "serial neox": replace(tiny.NEOX, parallel_residual=False, mlp="gelu_tanh", rotary_fraction=0.25),
}


def opened(path, **options):
    return closing(open_backend(path, Options(**{"backend": "native"} | options), read_assets(path)))


def scores(backend, parts):
    """One step over (slot, start, end) parts of the texts; for each position, its next token's score and the top 20."""
    spans = [Span(slot, start, TEXTS[slot][start:end]) for slot, start, end in parts]
    targets = [token for slot, start, end in parts for token in TEXTS[slot][start + 1 : end + 1]]
    assert all(backend.pages.reserve(span.slot, span.start, span.end) for span in spans)
    picked = backend.step(spans, [Pick(row, logprobs=20, given=token) for row, token in enumerate(targets)]).result()
    return np.column_stack([picked.logprobs, picked.top_logprobs])


def whole(path, **options):
    with opened(path, **options) as backend:
        return scores(backend, [(0, 0, 140)])[:, 0]


def by_transformers(folder):
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    return model(torch.tensor([TEXTS[0][:140]])).logits[0].log_softmax(-1)[range(140), TEXTS[0][1:141]].numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_equals_transformers_as_a_folder_and_as_a_gguf(family, tiny_tokenizer, tmp_path):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, FAMILIES[family])
    expected = by_transformers(folder)
    assert whole(folder, dtype="float32") == pytest.approx(expected, abs=1e-3)
    default = whole(folder)
    assert np.abs(default - expected).mean() < 0.01  # the cache has 16 bits
    write_gguf(folder, tmp_path / "model.gguf", "F32")
    assert np.abs(whole(tmp_path / "model.gguf") - default).mean() < 0.003


@pytest.fixture(scope="module")
def wide_model(tiny_tokenizer, tmp_path_factory):
    """Wide enough for K-quants, with weights of a trained model's size."""
    from papagan.formats.folder.writer import save_model

    config = replace(tiny.LLAMA, width=256, heads=8, mlp_width=288, tied=False)
    weights = {name: w * (0.25 if w.ndim > 1 else 1) for name, w in tiny.random_model(config).state_dict().items()}
    folder = tmp_path_factory.mktemp("wide") / "model"
    template = tiny.write_model(folder.with_name("assets"), tiny_tokenizer)
    save_model(folder, config, {name: w.bfloat16() for name, w in weights.items()}, read_assets(template))
    return folder


@pytest.fixture(scope="module")
def gguf_of(wide_model):
    pytest.importorskip("llama_cpp", reason="needs the gguf extra")

    def make(kind):
        path = wide_model.with_name(f"{kind}.gguf")
        if not path.exists():
            write_gguf(wide_model, path, kind)
        return path

    return make


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0"])
def test_a_gguf_is_as_close_to_its_exact_values_as_llama_cpp_is(gguf_of, kind):
    ours, theirs = (whole(gguf_of(kind), backend=backend) for backend in ("native", "llamacpp"))
    exact = whole(gguf_of("F32"))
    assert np.abs(ours - theirs).mean() < 0.03
    assert np.abs(ours - exact).mean() <= 1.1 * np.abs(theirs - exact).mean()


def test_int4_is_as_close_as_q4_k_m(wide_model, gguf_of):
    exact = by_transformers(wide_model)
    ours, theirs = whole(wide_model, quantize="int4"), whole(gguf_of("Q4_K_M"))
    assert np.abs(ours - exact).mean() <= 1.1 * np.abs(theirs - exact).mean()


@pytest.fixture(scope="module", params=[{}, {"dtype": "float32"}, {"quantize": "int8"}, {"quantize": "int4"}], ids=str)
def pair(request, wide_model):
    """The texts' scores from one thread, each text alone and whole; and a back end with three threads."""
    with opened(wide_model, threads=1, **request.param) as alone:
        expected = [scores(alone, [(slot, 0, 140)]) for slot in range(3)]
    with opened(wide_model, threads=3, **request.param) as backend:
        yield expected, backend


@settings(max_examples=12)
@given(steps=st.lists(st.tuples(*[st.sampled_from([0, 1, 1, 2, 3, 5, 16, 33, 70])] * 3), min_size=1, max_size=8))
def test_logits_keep_their_bits_under_any_batch_chunking_and_threads(pair, steps):
    expected, backend = pair
    done = [0, 0, 0]
    for slot in range(3):
        backend.truncate(slot, 0)
    for lengths in steps:
        parts = [(slot, done[slot], min(140, done[slot] + length)) for slot, length in enumerate(lengths)]
        parts = [part for part in parts if part[1] < part[2]]
        if parts:
            assert np.array_equal(scores(backend, parts), np.concatenate([expected[s][a:b] for s, a, b in parts]))
        for slot, _, end in parts:
            done[slot] = end


def test_a_cached_prefix_and_drafts_change_no_bit(wide_model):
    def answer(model):
        request = model.request(TEXTS[0][:50] * 2, max_tokens=30, logprobs=5, seed=3, temperature=0.3, ignore_eos=True)
        return model.run([request])[0]

    with papagan.load(wide_model, backend="native", drafts=False) as plain, papagan.load(wide_model) as model:
        expected, cold, cached = answer(plain), answer(model), answer(model)
    assert cached.cached_tokens > cold.cached_tokens
    assert cold.scores == cached.scores == expected.scores


def test_the_4_bit_copy_guesses_well_and_leaves_no_trace(wide_model, monkeypatch):
    monkeypatch.setattr(native, "_WORTH_A_DRAFT_COPY", 0)
    with opened(wide_model) as backend:
        expected = scores(backend, [(0, 0, 140)])
        greedy = backend.step([Span(0, 0, TEXTS[0][:140])], [Pick(row) for row in range(140)]).tokens
        backend.pages.reserve(1, 0, 1)
        deadline = time.monotonic() + 300
        while not backend.draft(Span(1, 0, [5]), [Pick(0)]):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        hits = 0
        for position in range(100, 130):
            guesses = backend.draft(Span(0, position, TEXTS[0][position : position + 1]), [Pick(0)] * 3)
            hits += guesses[0] == greedy[position]
            assert np.array_equal(scores(backend, [(0, position, position + 3)]), expected[position : position + 3])
    assert hits > 15


def test_copying_over_a_served_file_changes_nothing(gguf_of, tmp_path):
    served = shutil.copy(gguf_of("Q4_K_M"), tmp_path / "served.gguf")
    with opened(served) as backend:
        before = scores(backend, [(0, 0, 40)])
        served.write_bytes(bytes(1000))
        assert np.array_equal(scores(backend, [(0, 0, 40)]), before)


def test_idle_threads_sleep_and_closing_ends_them(wide_model):
    process = psutil.Process()
    with opened(wide_model, threads=4) as backend:
        scores(backend, [(0, 0, 140)])
        followers = {thread.native_id for thread in backend._threads._followers}
        deadline = time.monotonic() + 60
        while len(backend._threads._asleep) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    time.sleep(0.1)
    assert not followers & {thread.id for thread in process.threads()}


def test_other_ggufs_go_to_llama_cpp(wide_model, gguf_of):
    if "avx2" in host_features():
        assert choose_backend(gguf_of("Q4_K_M"), Options(device="cpu")) == "native"
        assert choose_backend(wide_model, Options(device="cpu")) == "native"
    assert choose_backend(gguf_of("Q3_K_M"), Options(device="cpu")) == "llamacpp"
    assert choose_backend(gguf_of("Q4_K_M"), Options(device="cuda")) == "llamacpp"
    with pytest.raises(PapaganError, match="has type Q3_K"):
        choose_backend(gguf_of("Q3_K_M"), Options(backend="native"))
    with pytest.raises(PapaganError, match="runs a model folder"):
        choose_backend(gguf_of("Q4_K_M"), Options(backend="torch"))


@pytest.mark.parametrize(("key", "value"), [("attention.causal", False), ("expert_count", 8)])
def test_a_setting_that_we_would_not_follow_is_not_passed_over(gguf_of, monkeypatch, key, value):
    header = read_model.read_header(gguf_of("Q4_0"))
    header.metadata[f"llama.{key}"] = value
    monkeypatch.setattr(read_model, "read_header", lambda _: header)
    assert choose_backend(gguf_of("Q4_0"), Options(device="cpu")) == "llamacpp"


@pytest.mark.skipif("avx2" not in host_features(), reason="needs an x86 processor with AVX2")
def test_avx2_alone_serves_a_gguf_with_no_torch_llama_cpp_numba_or_writable_cache(gguf_of, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, llama_cpp=None, numba=None); import papagan\n"
        "from papagan.engine.request import Request\n"
        "model = papagan.load(sys.argv[1], device='cpu')\n"
        f"result = model.run([Request({TEXTS[0][:141]}, max_tokens=0, score_from=1)])[0]\n"
        "print(model.info.kernels); print(*[score.logprob for score in result.prompt_scores])"
    )
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "PAPAGAN_CACHE": str(tmp_path / "file")}
    environment |= {"OMP_NUM_THREADS": "2", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", code, gguf_of("Q4_K_M")]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout.startswith("AVX2,"), done.stderr
    assert "PAPAGAN_CACHE" in done.stderr
    theirs = np.array(done.stdout.splitlines()[1].split(), float)
    assert np.abs(theirs - whole(gguf_of("Q4_K_M"))).mean() < 0.02


@pytest.mark.parametrize(("options", "allowed"), [({}, 0.003), ({"quantize": "int8"}, 0.01)])
@pytest.mark.parametrize("name", ["smollm", "pythia"])
def test_a_real_models_perplexity_stays(request, name, options, allowed):
    from pydoc_data.topics import topics

    def loss(**options):
        with papagan.load(request.getfixturevalue(name), backend="native", **options) as model:
            ids = model.text_prompt(" ".join(topics["objects"].split()))[:500]
            result = model.run([Request(ids, max_tokens=0, score_from=1)])[0]
        return -np.mean([score.logprob for score in result.prompt_scores])

    assert loss(**options) - loss(dtype="float32") < allowed
