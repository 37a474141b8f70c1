"""Other people's clients, unchanged. Those of clients.txt pin many packages, so they live in an environment of
their own: CLIENTS_PYTHON names its interpreter, and `make test` builds it.
"""

import os
import subprocess
from pathlib import Path

import pytest

from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny
from tests.server.harness import serving, wait_for

PYTHON = os.environ.get("CLIENTS_PYTHON")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
needs_clients = pytest.mark.skipif(not PYTHON, reason="needs CLIENTS_PYTHON, which `make test` sets")


@needs_clients
def test_client_libraries(model, agent_model, embedder):
    with serving({"plain": model, "agent": agent_model, "embed": embedder}, api_key="gizli") as api:
        script = Path(__file__).with_name("other_clients.py")
        subprocess.run([PYTHON, script, str(api.base_url.join("/v1")), "gizli"], check=True, env=ENVIRONMENT)


@needs_clients
def test_schemathesis_finds_no_server_error(model, embedder, reranker, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    with serving({"plain": model, "embed": embedder, "rerank": reranker}, log_requests=False) as api:
        run = ["run", str(api.base_url.join("/openapi.json")), "--checks", checks, "--seed", "1", "-n", "15"]
        run += ["--phases", "fuzzing", "--request-timeout", "120", "--suppress-health-check", "all"]
        env = ENVIRONMENT | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py"))}
        subprocess.run([Path(PYTHON).with_name("schemathesis"), *run], check=True, cwd=tmp_path, env=env)
        wait_for(api.idle)
        assert api.metric("http_requests_total", status="500") == 0
        assert api.metric("http_requests_total", route="/v1/chat/completions", status="200") > 0


def test_lm_eval_scores_as_its_own_hf_back_end_does(api, tiny_model, tmp_path):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI
    from transformers import AutoTokenizer

    write_json_tokenizer(tiny.write_tokenizer(tmp_path))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    theirs = HFLM(str(tiny_model), tokenizer=tokenizer, device="cpu", dtype="float32", add_bos_token=False)
    ours = LocalCompletionsAPI(str(api.base_url.join("/v1/completions")), model="papagan", max_length=256, batch_size=4)
    assert ours.tokenizer_backend == "remote"

    def ask(kind, arguments):
        requests = [Instance(kind, {}, each, n) for n, each in enumerate(arguments)]
        return getattr(ours, kind)(requests), getattr(theirs, kind)(requests)

    texts = tiny.sentences(12, seed=9)
    pairs = [("", texts[0]), *((context, f" {text}") for context, text in zip(texts[:6], texts[6:], strict=True))]
    for (score, greedy), (expected, expected_greedy) in zip(*ask("loglikelihood", pairs), strict=True):
        assert (score, greedy) == (pytest.approx(expected, abs=1e-3), expected_greedy)
    scores, expected = ask("loglikelihood_rolling", [(text,) for text in texts[:3]])
    assert scores == pytest.approx(expected, abs=1e-3)
