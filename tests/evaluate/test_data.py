import json
import lzma
import shutil

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from papagan.errors import PapaganError
from papagan_training.evaluate.benchmarks import BENCHMARKS, PHENOMENA
from papagan_training.evaluate.data import Data
from tests.evaluate import harness

XCOPA, EXAMS, TURBLIMP = BENCHMARKS["xcopa"], BENCHMARKS["exams"], BENCHMARKS["turblimp"]


def hub_exams(data):
    splits = {}
    for split in ("test", "train"):
        rows = list(
            map(json.loads, lzma.decompress((data / f"tr-eval/exams/{split}.tr.jsonl.xz").read_bytes()).splitlines())
        )
        for question in (row["question"] for row in rows):
            question["choices"] = {key: [choice[key] for choice in question["choices"]] for key in ("text", "label")}
        splits[split] = [rows[0] | {"info": {"subject": "Physics", "language": "Polish"}}, *rows]
    return splits


@pytest.fixture(scope="module")
def hub(data):
    """(repository, configuration) -> split -> rows"""
    return {
        **{("skt/kobest_v1", name): harness.hub_splits(data, f"kobest_{name}") for name in harness.KOBEST},
        **{
            ("juletxara/turblimp", n): harness.hub_splits(data, f"turblimp_{n}")
            for n in ("binding", "subject_agreement")
        },
        **{
            ("AYueksel/TurkishMMLU", n): harness.hub_splits(data, f"turkishmmlu_{n.lower()}")
            for n in ("Biology", "Religion_and_Ethics")
        },
        ("google/xquad", "xquad.tr"): harness.hub_splits(data, "xquad_tr"),
        ("google/xquad", "xquad.de"): {"validation": [{"question": "Wer?"}]},
        ("facebook/belebele", "tur_Latn"): harness.hub_splits(data, "belebele_tur_Latn"),
        ("cambridgeltl/xcopa", "tr"): harness.hub_splits(data, "xcopa_tr"),
        ("cambridgeltl/xcopa", "et"): {"test": [{"premise": "Tere."}]},
        ("mhardalov/exams", "multilingual"): hub_exams(data),
        ("mhardalov/exams", "crosslingual_test"): {"test": [{"question": "?"}]},
    }


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_copy_of_the_hubs_files_gives_the_same_items_as_the_authors(data, hub, tmp_path, name):
    for (repo, config), splits in hub.items():
        (folder := tmp_path / "copy" / repo / config).mkdir(parents=True)
        for split, rows in splits.items():
            for part, some in enumerate([rows[:3], rows[3:]]):
                path = folder / f"{split}-0000{part}-of-00002.parquet"
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(some), path)
    (tmp_path / "copy/skt/kobest_v1/sentineg/test_originated.jsonl").write_text("{}", encoding="utf-8")
    benchmark, ours, copy = BENCHMARKS[name], Data([str(data)]), Data([str(tmp_path / "copy")])
    assert copy.items(benchmark) == ours.items(benchmark)
    assert len(ours.items(benchmark)) == {"turblimp": 16, "exams": 5}.get(name, 8)
    assert not benchmark.example_split or copy.examples(benchmark) == ours.examples(benchmark)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_without_data_the_hub_is_asked(data, hub, monkeypatch, name):
    def load_dataset(repo, config, split, **_):
        assert (repo, config) in hub or config in benchmark.subjects
        rows = hub.get((repo, config), next(splits for key, splits in hub.items() if key[0] == repo))[split]
        return datasets.Dataset.from_list(rows).to_iterable_dataset()

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    benchmark, local = BENCHMARKS[name], Data([str(data)])
    subjects = {item.group for item in local.items(benchmark)}

    def at_hand(items):
        return [item for item in items if item.group in subjects]

    assert at_hand(Data([]).items(benchmark)) == local.items(benchmark)
    assert not benchmark.example_split or at_hand(Data([]).examples(benchmark)) == local.examples(benchmark)


def test_data_may_be_the_folder_or_a_file_under_any_name(data, tmp_path):
    expected = Data([str(data)])
    folder = shutil.copytree(data / "tr-eval/xcopa", tmp_path / "mine")
    assert Data([str(folder)]).items(XCOPA) == expected.items(XCOPA)
    file = Data([str((folder / "test.tr.jsonl").rename(folder / "sorular.jsonl"))])
    assert (file.items(XCOPA, 3), file.examples(XCOPA)) == (expected.items(XCOPA)[:3], expected.examples(XCOPA))
    with pytest.raises(PapaganError, match="no validation file"):  # an item is never its own shot
        Data([str(folder / "val.tr.jsonl")]).examples(XCOPA)
    mixed = Data([str(data / "tr-eval/xcopa/test.tr.jsonl"), str(data / "tr-eval/exams")])
    assert (mixed.items(XCOPA), mixed.items(EXAMS)) == (expected.items(XCOPA), expected.items(EXAMS))
    assert [item.group for item in expected.items(TURBLIMP, 1)] == ["binding", "subject_agreement"]


def test_only_the_turkish_case_variant_departs_from_lm_eval(data):
    first = [Data([str(data)]).items(BENCHMARKS[name])[0] for name in ("xcopa", "xcopa-turkish-case")]
    assert [[choice.split()[0] for choice in item.choices] for item in first] == [["işık", "i̇ki"], ["ışık", "iki"]]


def test_faults_are_named(data, tmp_path, caplog):
    Data([str(data)]).items(EXAMS)
    assert "line 6: answerKey is '@'" in caplog.text
    with pytest.raises(PapaganError, match=r"no test file .* for xcopa"):
        Data([str(data / "ko")]).items(XCOPA)
    with pytest.raises(PapaganError, match="is not copa data"):
        Data([str(data / "ko/kobest/SentiNeg")]).items(BENCHMARKS["kobest-copa"])
    for copy in ("old", "new"):
        shutil.copytree(data / "tr-eval", tmp_path / copy)
    for benchmark in (XCOPA, TURBLIMP):
        with pytest.raises(PapaganError, match="Several files could be meant"):
            Data([str(tmp_path)]).items(benchmark)


def test_the_real_files_have_their_published_sizes(shared_data):
    real = Data([str(shared_data)])
    sizes = {name: len(real.items(BENCHMARKS[name])) for name in BENCHMARKS.keys() - {"belebele", "turkishmmlu"}}
    kobest = {"boolq": 1404, "copa": 1000, "hellaswag": 500, "sentineg": 397, "wic": 1260}
    turkish = {"turblimp": 16_000, "xcopa": 500, "xcopa-turkish-case": 500, "exams": 977, "xquad": 1190}
    assert sizes == turkish | {f"kobest-{name}": size for name, size in kobest.items()}
    assert {item.group for item in real.items(TURBLIMP, 1)} == set(PHENOMENA)
    for name in kobest:
        hub, benchmark = harness.hub_splits(shared_data, f"kobest_{name}"), BENCHMARKS[f"kobest-{name}"]
        assert real.items(benchmark) == list(map(benchmark.item, hub["test"]))
        assert [item.answer for item in real.examples(benchmark)] == [row["label"] for row in hub["train"]]
