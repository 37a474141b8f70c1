import json
import lzma
from functools import cache

import pytest
from jsonschema import Draft202012Validator

from papagan.encoders import Encoder
from tests import tiny
from tests.encoders.tiny import write_embedder, write_reranker
from tests.server.harness import load_steered, serving

# It shows tools and reasoning as Qwen3's does.
AGENT_TEMPLATE = """{{- bos_token -}}
{%- if tools %}Tools: {% for tool in tools %}{{ tool | tojson }}
{% endfor %}{% endif -%}
{%- for m in messages -%}
{%- if m.role == 'assistant' -%}
<|assistant|>{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] -%}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>
{%- endfor %}{{ eos_token }}
{%- elif m.role == 'tool' -%}
<|user|><tool_response>{{ m.content }}</tool_response>
{%- else -%}
<|user|>{{ m.content }}
{%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
<|assistant|>{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}
{%- endif -%}"""


@pytest.fixture(scope="package")
def model(tiny_model):
    with load_steered(tiny_model, max_queue=256) as model:
        yield model


@pytest.fixture(scope="package")
def api(model):
    with serving(model) as client:
        yield client


@pytest.fixture
def backend(model):
    model.backend.reset()
    yield model.backend
    model.backend.reset()


@pytest.fixture
def say(model, backend):
    """Dictate the next answer: texts are encoded one by one, and the end token follows."""

    def say(*parts):
        tokens = [t for part in parts for t in (model.tokenizer.encode(part) if isinstance(part, str) else [part])]
        backend.script.clear()
        backend.script.extend([*tokens, model.tokenizer.eos_id])
        return tokens

    return say


@pytest.fixture(scope="package")
def agent_model(tmp_path_factory, tiny_tokenizer):
    folder = tiny.write_model(tmp_path_factory.mktemp("agent") / "agent", tiny_tokenizer, context=2048)
    (folder / "chat_template.jinja").write_text(AGENT_TEMPLATE, encoding="utf-8")
    with load_steered(folder) as model:
        yield model


@pytest.fixture(scope="package")
def agent_server(agent_model):
    with serving(agent_model) as client:
        yield client


@pytest.fixture
def agent(agent_server, agent_model):
    """A server whose model reasons and calls tools. `say` dictates its next answers."""

    def say(*answers):
        for answer in answers:
            agent_model.backend.script.extend([answer.encode(), agent_model.tokenizer.eos_id])

    agent_server.say = say
    yield agent_server
    agent_model.backend.reset()


@pytest.fixture(scope="package")
def embedder(tmp_path_factory):
    with Encoder(write_embedder(tmp_path_factory.mktemp("encoders") / "embedder")) as encoder:
        yield encoder


@pytest.fixture(scope="package")
def reranker(tmp_path_factory):
    with Encoder(write_reranker(tmp_path_factory.mktemp("encoders") / "reranker")) as encoder:
        yield encoder


def _allow_nulls(node):
    """The specification still says `nullable: true` in places, which JSON Schema does not know."""
    if isinstance(node, list):
        return [_allow_nulls(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _allow_nulls(value) for key, value in node.items()}
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


@pytest.fixture(scope="package")
def conforms(shared_data):
    with lzma.open(shared_data / "specs" / "openai-openapi.json.xz") as file:
        schemas = _allow_nulls(json.load(file)["components"]["schemas"])

    @cache
    def validator(name):
        return Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": {"schemas": schemas}})

    return lambda name, value: validator(name).validate(value)
