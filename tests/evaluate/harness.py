"""lm-evaluation-harness on local files, as the outside truth for tests and for bench/evaluate_speed.py.

The authors' files are put into the hub's layouts here, without our readers. Prompts are the harness's own.
"""

import atexit
import csv
import json
import lzma
import shutil
import tempfile
from pathlib import Path
from unittest import mock

KOBEST = {"boolq": "BoolQ", "copa": "COPA", "hellaswag": "HellaSwag", "sentineg": "SentiNeg", "wic": "WiC"}


def _kobest_row(name, row):
    match name:
        case "boolq":
            label = int(row["Answer"].lower() == "true")
            return {"paragraph": row["Text"], "question": row["Question"], "label": label}
        case "copa":
            choices = {"alternative_1": row["1"], "alternative_2": row["2"]}
            return {"premise": row["sentence"], "question": row["question"], **choices, "label": int(row["Answer"]) - 1}
        case "hellaswag":
            endings = {f"ending_{n}": row[f"choice{n}"] for n in range(1, 5)}
            return {"context": row["context"], **endings, "label": int(row["label"])}
        case "sentineg":
            return {"sentence": row["Text"], "label": int(row["Label"])}
    label = int(row["ANSWER"].lower() == "true")
    return {"word": row["Target"], "context_1": row["SENTENCE1"], "context_2": row["SENTENCE2"], "label": label}


def hub_splits(data, task):
    """The rows of one of the harness's tasks, by split, from a folder laid out as the authors publish them."""
    family, _, name = task.partition("_")
    if family == "xcopa":
        files = {"test": data / "tr-eval/xcopa/test.tr.jsonl", "validation": data / "tr-eval/xcopa/val.tr.jsonl"}
        return {split: list(map(json.loads, path.read_bytes().splitlines())) for split, path in files.items()}
    if family == "belebele":
        return {"test": list(map(json.loads, (data / "tr-eval/belebele/tur_Latn.jsonl").read_bytes().splitlines()))}
    if family == "turkishmmlu":
        file = f"TurkishMMLU_{name.replace('_', ' ').title().replace('And', 'and')}.json"
        return {
            split: json.loads((data / "tr-eval/TurkishMMLU" / split / file).read_bytes()) for split in ("test", "dev")
        }
    if family == "xquad":
        articles = json.loads(lzma.decompress((data / "tr-eval/xquad.tr.json.xz").read_bytes()))["data"]
        rows = [
            {
                "context": part["context"],
                "question": each["question"],
                "answers": {"text": [each["answers"][0]["text"]]},
            }
            for article in articles
            for part in article["paragraphs"]
            for each in part["qas"]
        ]
        return {"validation": rows}
    if family == "turblimp":
        path = data / f"tr-eval/turblimp/augmented_{name.replace('subject_', 'subject_verb_')}.csv"
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, delimiter=";"))
        return {"train": [{"sentence_good": r["good_sentence"], "sentence_bad": r["bad_sentence"]} for r in rows]}
    splits = {}
    for split, stem in (("train", "train"), ("validation", "dev"), ("test", "test")):
        with lzma.open(
            data / f"ko/kobest/{KOBEST[name]}/{stem}.tsv.xz", "rt", encoding="utf-8-sig", newline=""
        ) as file:
            splits[split] = [_kobest_row(name, row) for row in csv.DictReader(file, delimiter="\t")]
    return splits


def _only(folder, *names):
    copy = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, copy)
    for name in names:
        shutil.copy(folder / name, copy)
    return copy


def load_task(name, splits, shots):
    import datasets
    import lm_eval.tasks
    from lm_eval.tasks import TaskManager

    folder = Path(lm_eval.tasks.__file__).parent / name.partition("_")[0]
    if name.startswith("belebele"):  # Indexing all 122 languages would take seconds.
        folder = _only(folder, f"{name}.yaml", "_default_template_yaml")
    local = datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})
    # KoBEST's tasks would fetch their F1 metric from the network. Only the scores of choices are compared.
    with mock.patch("datasets.load_dataset", return_value=local), mock.patch("evaluate.load"):
        task = TaskManager(include_path=str(folder), include_defaults=False).load([name])["tasks"][name]
    task.set_config("num_fewshot", shots)
    task.set_fewshot_seed(1234)  # the default of its command line
    return task


def load_model(folder, batch_size):
    from lm_eval.models.huggingface import HFLM

    return HFLM(str(folder), device="cpu", dtype="float32", batch_size=batch_size)


def score(model, task, limit):
    """For each item, the log-probability of each choice."""
    task.build_all_requests(limit=limit, rank=0, world_size=1)
    items = {}
    for request, (logprob, _) in zip(task.instances, model.loglikelihood(task.instances, True), strict=True):
        items.setdefault(request.doc_id, []).append(logprob)
    return list(items.values())
