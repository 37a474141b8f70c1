"""Several models on one server: language models, adapters, embedders and rerankers."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import papagan
from papagan.errors import PapaganError
from papagan.options import Options
from papagan_server.catalog import Catalog
from papagan_server.settings import AdapterSource, ModelSource, Settings
from tests.server.harness import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    HELLO,
    RERANK,
    command,
    load_steered,
    serving,
    wait_for,
    wait_until_ready,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = ["bugün hava çok güzel", "su", "kitap okul deniz"]


@pytest.fixture(scope="module")
def several(embedder, reranker, tiny_neox, model):
    with (
        load_steered(tiny_neox) as base,
        serving({"embed": embedder, "rerank": reranker, "base": base, "chat": model}) as api,
    ):
        yield api


def test_a_request_gets_the_model_it_names_or_the_first_of_the_right_kind(several, tiny_model):
    cards = several.get("/v1/models").json()["data"]
    kinds = {"embed": "embedding", "rerank": "reranker", "base": "base", "chat": "chat"}
    assert {card["id"]: card["kind"] for card in cards} == kinds
    assert [each["id"] for each in several.get("/health").json()["models"]] == list(kinds)
    assert several.chat()["model"] == several.ask(COMPLETIONS, model="chat")["model"] == "chat"
    assert several.ask(COMPLETIONS, model="papagan")["model"] == "base"
    assert several.ask(EMBEDDINGS, input="su")["model"] == "embed"
    assert several.get("/tokenizer_info?model=base").json()["chat_template"] is None
    assert "Use one of: base, chat" in several.refused(CHAT, model="embed", messages=HELLO)["message"]
    assert several.refused(RERANK, model="embed", query="a", documents=["b"])["code"] == "wrong_model_kind"
    for elsewhere in (str(tiny_model), "HuggingFaceTB/SmolLM2-135M-Instruct", "mini"):
        assert several.refused(CHAT, 404, model=elsewhere, messages=HELLO)["code"] == "model_not_found"


def test_a_route_with_no_model_says_what_to_serve(api):
    assert "needs an embedding model" in api.refused(EMBEDDINGS, 404, input="su")["message"]


@pytest.mark.parametrize("extra", [{}, {"encoding_format": "float"}, {"dimensions": 8}])
def test_the_sdk_gets_the_encoders_vectors(several, embedder, extra):
    reply = several.sdk().embeddings.create(model="embed", input=TEXTS, **extra)
    expected = embedder.embed(TEXTS, dimensions=extra.get("dimensions"))
    np.testing.assert_allclose([item.embedding for item in reply.data], expected.values, atol=1e-6)
    assert ([item.index for item in reply.data], reply.usage.total_tokens) == ([0, 1, 2], expected.tokens)


def test_embeddings_fit_the_specification(several, conforms):
    conforms("CreateEmbeddingResponse", several.ask(EMBEDDINGS, input="su"))


def test_documents_come_back_best_first(several, reranker):
    scores = reranker.rerank("hava", TEXTS).values
    results = several.ask(RERANK, query="hava", documents=[TEXTS[0], {"text": TEXTS[1]}, TEXTS[2]], top_n=2)["results"]
    assert [each["relevance_score"] for each in results] == pytest.approx(sorted(scores, reverse=True)[:2])
    for each in results:
        assert (each["document"]["text"], each["relevance_score"]) == (
            TEXTS[each["index"]],
            pytest.approx(scores[each["index"]]),
        )


@pytest.mark.parametrize("cut", [{"truncate": True}, {"truncate_prompt_tokens": -1}])
def test_a_long_text_is_refused_or_cut_as_asked(several, embedder, cut):
    for path, body in ((EMBEDDINGS, {"input": "su " * 2000}), (RERANK, {"query": "su", "documents": ["su " * 2000]})):
        assert several.refused(path, **body)["code"] == "context_length_exceeded"
        assert several.ask(path, **body, **cut)["usage"]["total_tokens"] <= embedder.max_tokens


@pytest.mark.parametrize(
    ("extra", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [[1, 2]]}, "input"),
        ({"dimensions": 10**6}, "dimensions"),
        ({"prompt_name": "yok"}, "prompt_name"),
    ],
)
def test_a_refusal_names_its_field(several, extra, param):
    assert several.refused(EMBEDDINGS, **{"input": "su"} | extra)["param"] == param


def test_the_command_serves_a_run_an_adapter_and_an_encoder_and_reloads_its_keys(tiny_model, embedder, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaForCausalLM

    torch.manual_seed(0)
    base = LlamaForCausalLM.from_pretrained(tiny_model, dtype=torch.float32)
    tuned = get_peft_model(base, LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path / "adapter")
    (tmp_path / "adapter" / "generation_config.json").write_text('{"top_k": 7}', encoding="utf-8")
    ids = [1, *range(300, 340)]
    with torch.no_grad():
        expected = tuned(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)[range(40), ids[1:]].tolist()
    (tmp_path / "faq").mkdir()
    (tmp_path / "faq" / "model").symlink_to(tiny_model)
    (tmp_path / "keys").write_text('a = "eski"', encoding="utf-8")
    models = [tmp_path / "faq" / "model", f"embed={embedder.path}", f"--adapter=tuned={tmp_path / 'adapter'}"]
    with command(tmp_path / "log", *models, "--api-keys", tmp_path / "keys", "--dtype=float32") as api:
        wait_until_ready(api)
        (tmp_path / "keys").write_text('a = "yeni"', encoding="utf-8")
        server = psutil.Process(api.process.pid)
        for process in (server, max(server.children(), key=lambda child: child.memory_info().rss)):
            process.send_signal(signal.SIGHUP)
        api.headers["x-api-key"] = "yeni"
        wait_for(lambda: api.get("/v1/models").is_success)
        cards = [(card["id"], card["parent"], card["alias_of"]) for card in api.get("/v1/models").json()["data"]]
        assert cards == [("faq", None, None), ("embed", None, None), ("tuned", "faq", None), ("model", None, "faq")]
        assert api.ask(COMPLETIONS, model="model", prompt=ids)["usage"]["prompt_tokens"] == 41
        assert api.ask(COMPLETIONS, model="tuned", prompt=ids)["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        scored = api.ask(COMPLETIONS, model="tuned", prompt=ids, echo=True, logprobs=0, max_tokens=0)
        assert scored["choices"][0]["logprobs"]["token_logprobs"][1:] == pytest.approx(expected, abs=1e-3)
        assert [api.get(f"/v1/models/{name}").json()["defaults"]["top_k"] for name in ("faq", "tuned")] == [40, 7]
        assert len(api.ask(EMBEDDINGS, input="su")["data"][0]["embedding"]) == embedder.dimensions
        api.process.terminate()
        assert api.process.wait(30) == 0


def test_an_adapter_needs_a_language_model_under_it(embedder):
    settings = Settings(models=(ModelSource("a", ("a",)),), adapters=(AdapterSource("b", Path(), "a"),))
    with pytest.raises(PapaganError, match="must be a served language model"):
        Catalog(settings).serve([embedder])


def test_health_shows_a_download_and_then_why_it_failed(monkeypatch):
    seen = threading.Event()

    def locate(name, progress):
        progress("model.safetensors", 5, 20)
        seen.wait(30)
        raise PapaganError("/home/ayşe/cache/model.safetensors of owner/name is cut short.")

    monkeypatch.setattr("papagan_server.catalog.locate", locate)
    monkeypatch.setattr("papagan_server.server.Server._announce", lambda *_: None)
    with serving(None) as api:
        threading.Thread(target=api.service.catalog.load, args=[Options()]).start()
        download = wait_for(lambda: api.get("/health").json()["download"])
        assert download == {"model": "tiny", "file": "model.safetensors", "done": 5, "total": 20}
        seen.set()
        assert wait_for(lambda: api.get("/health").json()["error"]) == "model.safetensors of owner/name is cut short."


def test_the_example_answers_from_the_right_document():
    from papagan.encoders import Encoder
    from tests.conftest import _from_hub

    questions = {"Siparişim kaç günde gelir?": "kargo.txt", "Parolamı hatırlamıyorum, ne yapmalıyım?": "hesap.txt"}
    with (
        Encoder(_from_hub(EMBEDDER)) as embedder,
        papagan.load("mini", threads=1) as mini,
        serving({"chat": mini, "embed": embedder}, api_key="gizli") as api,
    ):
        env = os.environ | {"OPENAI_BASE_URL": str(api.base_url.join("/v1")), "OPENAI_API_KEY": "gizli"}
        script = [sys.executable, EXAMPLES / "ask_documents.py", EXAMPLES / "documents", *questions, "--passages=1"]
        lines = subprocess.run(script, env=env, check=True, capture_output=True, encoding="utf-8").stdout.splitlines()
    assert [line.removeprefix("Kaynak: ") for line in lines if line.startswith("Kaynak")] == list(questions.values())
    assert len([line for line in lines if line.startswith("Yanıt: ") and len(line) > 10]) == 2
