"""Reading a recipe, and the checks before any work."""

import shutil
from types import SimpleNamespace

import pytest
import yaml

from papagan.errors import PapaganError
from papagan_training.recipes.run import look_ahead, run_recipe
from papagan_training.recipes.settings import BUILT_IN, load_recipe
from tests.recipes.common import SMALL, write_inputs


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(write_inputs(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", BUILT_IN)
def test_what_show_prints_is_the_same_recipe(name, tmp_path):
    recipe = load_recipe(name, options={"data": "data"})
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(recipe.as_file()), encoding="utf-8")
    assert load_recipe(str(tmp_path / "copy.yaml")) == recipe
    assert recipe.name == name


def test_one_override_gives_25_billion_tokens():
    own = load_recipe("papagan-1.3b", ["pretrain.tokens=25e9"]).pretrain
    assert (own.tokens, own.steps, own.model.width) == (25_000_000_000, None, 2048)


def test_a_recipe_extends_another_and_finds_files_beside_itself(tmp_path):
    text = "\ufeffextends: tiny\r\ntext: $here/notlar\r\nsamples: $5 eder\r\npretrain: {epochs: 2}\r\n"
    (tmp_path / "benim tarifim.yaml").write_text(text, encoding="utf-8")
    recipe = load_recipe(str(tmp_path / "benim tarifim.yaml"), ["pretrain.weights.a.b=0.5"])
    assert (recipe.name, recipe.text, recipe.samples) == ("benim-tarifim", [f"{tmp_path}/notlar"], ["$5 eder"])
    assert (recipe.pretrain.epochs, recipe.pretrain.steps, recipe.pretrain.context) == (2, None, 512)
    assert recipe.pretrain.weights == {"a.b": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pretrain: {stepz: 3}", "no setting pretrain.stepz. Did you mean pretrain.steps"),
        ("clean: {min_char: 3}", "Did you mean clean.min_chars"),
        ("steps: 3", "Did you mean pretrain.steps"),
        ("clean: {inputs: [a]}", "the run sets clean.inputs itself"),
        ("clean: 3", "clean should hold"),
        ("text: $data/a.txt", "--data"),
        ("extends: recipe.yaml", "extends itself"),
        ("extends: huge", "nor one of the recipes: faq, mini"),
        ("eval: {tasks: [card], models: [gpt2]}", "pretrain, sft or both"),
        ("version: 2\nnew_key: 1", "newer Papağan"),
        ("name: ../up", "setting name"),
        ("# nothing", "is empty"),
        ("text: [a", "not valid YAML"),
    ],
)
def test_a_faulty_recipe_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(PapaganError, match=message):
        load_recipe(str(tmp_path / "recipe.yaml"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["text=[]"], "--text"),
        (["text=notez"], "notez does not exist"),
        (["chat=questionz.csv"], "questionz.csv does not exist"),
        (["chat=odd.csv"], "odd.csv"),
        (["text=old.txt"], "--encoding"),
        (["eval={tasks: [xcopa], data: [notes]}"], "no test file"),
        (["export.gguf=Q9"], "A GGUF's type"),
        (["pretrain.batch_tokens=300"], "multiple of the context"),
        (["pretrain.parallel.tensor=2"], "multiple of 2 processes"),
        (["sft.max_length=9999"], "more than the model's context"),
        (["pretrain.model={layers: 200, width: 16384, heads: 128}"], "pretrain needs about .* GB of memory"),
    ],
)
def test_what_would_fail_later_fails_before_anything_is_written(home, changes, message):
    (home / "odd.csv").write_text("bir,iki\na,b\n", encoding="utf-8")
    (home / "old.txt").write_text("ışığı söndür " * 20, encoding="cp1254")
    with pytest.raises(PapaganError, match=message):
        run_recipe(load_recipe("tiny", [*SMALL, "text=notes", "chat=questions.csv", *changes]), home / "run")
    assert not (home / "run").exists()


def test_a_full_disk_is_found_first(home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(PapaganError, match="GB of disk"):
        run_recipe(load_recipe("tiny", ["text=notes"]), home / "run")
    assert not (home / "run").exists()


@pytest.mark.parametrize(
    ("name", "parameters", "tokens"),
    [
        ("papagan-1.3b", 1_279_887_360, 0.98e9),
        ("polyglot-ko-1.3b", 1_331_810_304, 213e9),
        ("polyglot-ko-3.8b", 3_809_974_272, 219e9),
        ("polyglot-ko-5.8b", 5_885_059_072, 168e9),
    ],
)
def test_the_large_recipes_have_the_published_sizes(home, name, parameters, tokens):
    recipe = load_recipe(name, ["text=notes", "clean.decontaminate=[]"])
    plan = look_ahead(recipe, home / "run", "pretrain").budget.pretraining
    assert (plan.parameters, plan.tokens) == (parameters, pytest.approx(tokens, rel=0.01))
