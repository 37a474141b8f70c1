import json
import lzma
from functools import cache

import pytest
from jsonschema import Draft202012Validator

import papagan
from papagan import backends
from tests.server.harness import Steered, serving


def _load_steered(folder, **options):
    opened, open_backend = [], backends.open_backend

    def open_steered(*arguments):
        opened.append(Steered(open_backend(*arguments)))
        return opened[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "open_backend", open_steered)
        model = papagan.load(folder, device="cpu", dtype="float32", threads=1, drafts=False, **options)
    model.backend = opened[0]
    return model


@pytest.fixture(scope="package")
def load_steered():
    return _load_steered


@pytest.fixture(scope="package")
def model(tiny_model):
    with _load_steered(tiny_model, max_queue=256) as model:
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
