from pathlib import Path

import jinja2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan_training.evaluate.choices import ChoiceTask, Item
from papagan_training.evaluate.metrics import macro_f1, mean, ratio
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.evaluate.tasks import build_tasks
from tests import tiny
from tests.evaluate import harness


def run(task, model):
    done = []
    outcome = task.run(model, done.append)
    assert 0 < sum(done) < 1.001
    return outcome


@pytest.fixture(scope="module")
def harness_model(folder):
    pytest.importorskip("lm_eval")
    return harness.load_model(folder, batch_size=8)


@pytest.mark.parametrize(
    ("name", "shots"),
    [("xcopa_tr", 0), ("xcopa_tr", 5), ("turblimp_binding", 0)]
    + [(name, shots) for name in ("belebele_tur_Latn", "turkishmmlu_biology") for shots in (0, 2)]
    + [(f"kobest_{name}", shots) for name in harness.KOBEST for shots in (0, 3)],
)
def test_every_score_equals_lm_evals(model, harness_model, data, name, shots):
    theirs = harness.score(harness_model, harness.load_task(name, harness.hub_splits(data, name), shots), None)
    task = name if name.startswith("kobest") else name.partition("_")[0]
    [ours] = build_tasks(EvalSettings(models=["-"], tasks=[task], data=[str(data)], shots=[shots]))
    items = [item for item in run(ours, model).items if item["group"] in ("", "binding", "Biology")]
    np.testing.assert_allclose([item["logprobs"] for item in items], theirs, atol=2e-3)
    assert [item["chosen"] for item in items] == np.argmax(theirs, axis=1).tolist()


def test_xquads_prompts_are_lm_evals(data):
    """From its task file: the task itself imports a module that transformers 5 no longer has."""
    file = Path(pytest.importorskip("lm_eval").__file__).parent / "tasks/xquad/xquad_tr.yaml"
    template = jinja2.Template(yaml.safe_load(file.read_bytes())["doc_to_text"])
    [ours] = build_tasks(EvalSettings(models=["-"], tasks=["XQuAD-tr"], data=[str(data)]))
    rows = harness.hub_splits(data, "xquad_tr")["validation"]
    assert [(each.text, each.accepted) for each in ours.questions] == [(template.render(row), ("ev",)) for row in rows]


def test_a_tie_is_a_guess_and_typed_markers_are_text(model):
    pairs = [Item("", ("Aynı cümle.", "Aynı cümle."), 0), Item("", ("</s> bir", "</s> bir ev"), 0)]
    outcome = run(ChoiceTask("pairs", pairs), model)
    assert [item["correct"] for item in outcome.items] == [0.5, 1]
    assert outcome.counts["ties"] == 1 and outcome.metrics["accuracy"].value == 0.75
    assert outcome.items[1]["logprobs"] == pytest.approx([model.score(text) for text in pairs[1].choices], abs=1e-3)


def test_shots_that_do_not_fit_are_dropped_whole_and_counted(short_model):
    examples = [Item(text, ("evet", "hayır"), 0) for text in tiny.sentences(30)]
    items = [Item("soru", ("bir", "deniz ve dağ"), 0), Item("bir " * 100 + "soru", ("ev", "yol"), 0)]
    task = ChoiceTask("long", items, shots=20, examples=examples, same_shots=True)
    outcome = run(task, short_model)
    fitting, long = outcome.items
    shots = next(task._draw_shots())

    def prompt(count):
        return "".join(shot.as_shot for shot in shots[:count]) + "soru"

    lengths = [len(short_model.text_prompt(f"{prompt(n)} deniz ve dağ")) for n in range(21)]
    kept = sum(length <= 64 for length in lengths) - 1
    assert 0 < fitting["shots"] == kept < 20
    assert fitting["logprobs"][0] == pytest.approx(short_model.score(" bir", prompt(kept)), abs=1e-3)
    assert (long["shots"], long["cut"]) == (0, True)
    assert outcome.counts == {"ties": 0, "shots_dropped": 40 - kept, "items_with_fewer_shots": 2, "items_cut": 1}
    assert f"{40 - kept} shots did not fit the context of 64" in outcome.notes[0]
    with pytest.raises(PapaganError, match="choice is longer than the context"):
        run(ChoiceTask("long", [Item("soru", ("ev " * 100, "yol"), 0)]), short_model)
    with pytest.raises(PapaganError, match="30 examples, too few for 50 shots"):
        ChoiceTask("few", items, shots=50, examples=examples)


@pytest.mark.parametrize("same_shots", [False, True])
def test_shared_prefixes_are_computed_once(model, monkeypatch, same_shots):
    examples = [Item(text, ("evet", "hayır"), 0) for text in tiny.sentences(200, seed=7 + same_shots)]
    items = [Item(text, ("ev", "yol", "dağ", "su"), 0) for text in tiny.sentences(8)]
    events, counted = model.events, {"asked": 0, "reused": 0}

    def counting(requests):
        for index, event in events(requests):
            counted["asked"] += len(requests[index].prompt)
            counted["reused"] += event.cached_tokens
            yield index, event

    monkeypatch.setattr(model, "events", counting)
    run(ChoiceTask("shared", items, shots=20, examples=examples, same_shots=same_shots), model)
    assert counted["reused"] / counted["asked"] > (0.9 if same_shots else 0.7)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_macro_f1_equals_scikit_learns(pairs):
    metrics = pytest.importorskip("sklearn.metrics")
    answers, chosen = zip(*pairs, strict=True)
    assert macro_f1(answers, chosen).value == pytest.approx(metrics.f1_score(answers, chosen, average="macro"))


def test_standard_errors_match_the_spread_of_repeated_experiments():
    rng = np.random.default_rng(0)
    experiments = {"mean": [], "f1": [], "ratio": []}
    for _ in range(200):
        answers, right, lengths = rng.integers(2, size=200), rng.random(200) < 0.7, rng.integers(10, 1000, 200)
        experiments["mean"].append(mean(right))
        experiments["f1"].append(macro_f1(answers, np.where(right, answers, 1 - answers)))
        experiments["ratio"].append(ratio(lengths * rng.normal(2, 0.5, 200), lengths))
    for scores in experiments.values():
        assert np.mean([s.stderr for s in scores]) == pytest.approx(np.std([s.value for s in scores]), rel=0.15)
    assert mean([1]).stderr is None
