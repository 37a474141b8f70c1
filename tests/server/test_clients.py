"""Other people's clients, unchanged. LangChain, LiteLLM and schemathesis pin many packages, so they may live in
an environment of their own: CLIENTS_PYTHON names its interpreter.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny
from tests.server.harness import serving, wait_for

PYTHON = os.environ.get("CLIENTS_PYTHON", sys.executable)


def needs(module):
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    if subprocess.run([PYTHON, "-c", probe]).returncode:
        pytest.skip(f"needs {module}, here or in the Python that CLIENTS_PYTHON names")


@pytest.mark.parametrize("module", ["langchain_openai", "litellm"])
def test_client_libraries(model, module):
    needs(module)
    with serving(model, api_key="gizli") as api:
        script = Path(__file__).with_name("other_clients.py")
        subprocess.run([PYTHON, script, module, str(api.base_url.join("/v1")), "gizli"], check=True)


def test_schemathesis_finds_no_server_error(model, tmp_path):
    needs("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    with serving(model, log_requests=False) as api:
        run = ["run", str(api.base_url.join("/openapi.json")), "--checks", checks, "--seed", "1", "-n", "100"]
        run += ["--request-timeout", "120"]
        env = os.environ | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py"))}
        subprocess.run([Path(PYTHON).with_name("schemathesis"), *run], check=True, cwd=tmp_path, env=env)
        wait_for(api.idle)
        assert api.metric("http_requests_total", status="500") == 0
        assert api.metric("http_requests_total", route="/v1/chat/completions", status="200") > 50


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
