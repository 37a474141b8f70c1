"""What commit 42c40d3 wrote still opens, and gives what it gave there.

`models.tar.xz` holds two folders from `save_model`, a GGUF of each from `convert`, an adapter for each from `sft`,
and in `expected.json` the prompts, defaults and float32 log-probabilities that the same commit got from them.
Only the path of each adapter's base was shortened afterwards.
"""

import json
import tarfile
from pathlib import Path

import pytest

import papagan
from papagan.engine.request import Request
from papagan.formats.assets import read_assets
from papagan.text.messages import as_messages
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "released" / "models" / "models.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_scores(released, name, path, tolerance, adapter=None):
    expected = json.loads((released / "expected.json").read_bytes())[name]
    with papagan.load(path, device="cpu", adapters={"tuned": adapter} if adapter else {}) as model:
        [result] = model.run([Request(expected["ids"], max_tokens=0, score_from=1, adapter=adapter and "tuned")])
    assert [score.logprob for score in result.prompt_scores] == pytest.approx(expected["logprobs"], abs=tolerance)
    return expected


@pytest.mark.parametrize("name", ["llama", "neox"])
@pytest.mark.parametrize("suffix", ["", ".gguf"])
def test_folders_and_ggufs(released, tmp_path, name, suffix):
    source = released / f"{name}{suffix}"
    for path in (source, convert(source, tmp_path / "again").out):
        expected, assets = assert_scores(released, name, path, 0.02), read_assets(path)
        assert assets.template.prompt(as_messages(expected["question"])) == expected["ids"]
        assert {field: getattr(assets.defaults, field) for field in expected["defaults"]} == expected["defaults"]
        assert sorted(assets.end_ids) == expected["end_ids"]


@pytest.mark.parametrize("name", ["llama", "neox"])
def test_adapters_merged_and_served(released, tmp_path, name):
    adapter = released / f"{name}-adapter"
    merged = convert(released / name, tmp_path / "merged", ConvertSettings(adapter=adapter, dtype="float32")).out
    assert_scores(released, adapter.name, merged, 0.01)
    assert_scores(released, adapter.name, released / name, 0.02, adapter)
