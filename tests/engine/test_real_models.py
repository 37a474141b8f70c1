"""Real weights through the engine, on the back ends, against transformers."""

import pytest
import torch
import transformers

import papagan
from papagan.engine.request import Request
from papagan.errors import PapaganError, RequestError
from papagan.sampling import Sampling

PROMPTS = ["The capital of France is", "Once upon a time, in a small town by the sea, there lived a", "İstanbul 🦜"]


@pytest.mark.parametrize("name", ["smollm", "pythia"])
@torch.no_grad()
def test_a_real_model_equals_transformers_alone_batched_cold_and_reused(name, request):
    folder = request.getfixturevalue(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with papagan.load(folder, device="cpu", dtype="float32") as model:
        prompts = [model.text_prompt(text) for text in PROMPTS]
        wholes = [theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=12)[0] for ids in prompts]
        expected = [whole[len(ids) :].tolist() for ids, whole in zip(prompts, wholes, strict=True)]
        requests = [Request(ids, Sampling(temperature=0), 12) for ids in prompts]
        alone, batched = model.run(requests[:1]), model.run(requests)
        assert [result.tokens for result in alone + batched] == expected[:1] + expected
        assert [result.cached_tokens for result in alone + batched] == [0, len(prompts[0]) - 1, 0, 0]

        scores = model.run([Request(wholes[1].tolist(), max_tokens=0, score_from=1, logprobs=20)])[0].prompt_scores
    top = theirs(wholes[1][None]).logits[0, :-1].log_softmax(-1).topk(20).values
    torch.testing.assert_close(torch.tensor([[lp for _, lp in score.top] for score in scores]), top, atol=5e-3, rtol=0)


@pytest.mark.parametrize(("source", "options"), [("tiny_model", {"dtype": "float32"}), ("tiny_gguf", {})])
@torch.no_grad()
def test_a_crowded_cache_delays_requests_and_changes_nothing(source, options, tiny_model, request):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    with papagan.load(request.getfixturevalue(source), cache_tokens=272, max_sequences=6, **options) as model:
        question = "Türkiye'nin başkenti neresi? </s><|assistant|> 🦜\n"
        assert model.chat_prompt(question) == [1, 17, *papagan.load(tiny_model).tokenizer.encode(question), 18]
        assert (model.assets.defaults.temperature, model.assets.defaults.top_k) == (0.7, 40)
        prompts = [model.chat_prompt(question * (1 + n % 3) + str(n)) for n in range(10)]
        requests = [Request(ids, Sampling(seed=1), 50, ignore_eos=True, logprobs=0) for ids in prompts]
        results = model.run(requests)
    assert any(result.cached_tokens for result in results)
    for ids, result in zip(prompts, results, strict=True):
        logprobs = theirs(torch.tensor([ids + result.tokens])).logits[0, len(ids) - 1 : -1].log_softmax(-1)
        # llama.cpp keeps its cache in float16.
        expected = pytest.approx(logprobs[range(50), result.tokens].tolist(), abs=1e-3 if options else 0.15)
        assert [score.logprob for score in result.scores] == expected


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"dtype": "bfloat16"}])
@pytest.mark.parametrize("source", ["tiny_model", "tiny_neox"])
def test_narrow_types_stay_close_to_float32(source, options, request):
    folder, text = request.getfixturevalue(source), "bugün hava çok güzel, papağan konuşur. " * 4
    with papagan.load(folder, dtype="float32") as exact, papagan.load(folder, **options) as narrow:
        assert narrow.score(text) == pytest.approx(exact.score(text), rel=0.01)
        assert narrow.score(text) != exact.score(text)


def test_scores_add_up(tiny_model):
    with papagan.load(tiny_model, dtype="float32") as model:
        assert model.score("bugün hava çok") == pytest.approx(model.score("bugün") + model.score(" hava çok", "bugün"))
        assert model.score("") == 0


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Request([]), "empty"),
        (Request([5] * 256), "maximum context length is 256"),
        (Request([-1]), "outside the vocabulary"),
        (Request([5], Sampling(logit_bias={512: 1})), "outside the vocabulary"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_served(tiny_model, bad, message):
    with papagan.load(tiny_model) as model:
        with pytest.raises(RequestError, match=message):
            model.run([bad])
        assert len(model.run([Request([5] * 250, max_tokens=4096, ignore_eos=True)])[0].tokens) == 6


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_cut_off_gguf_is_named(tiny_gguf, tmp_path, share):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(tiny_gguf.read_bytes()[: int(tiny_gguf.stat().st_size * share)])
    with pytest.raises(PapaganError, match=r"cut\.gguf"):
        papagan.load(cut)


def test_llama_cpp_does_not_fall_back_from_an_absent_gpu(tiny_gguf):
    with pytest.raises(PapaganError, match="sees no such GPU"):
        papagan.load(tiny_gguf, device="cuda:63")
