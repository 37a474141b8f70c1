"""What `papagan clean` keeps and removes, on real text.

    python bench/clean_quality.py DATA

DATA holds the folders tr-text, ko, langid, toxicity and tr-eval that docs/data.md describes.
"""

import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from papagan_training.common.readers import read_documents, read_rows
from papagan_training.corpus.records import read_records
from papagan_training.corpus.run import clean_corpus
from papagan_training.corpus.settings import CleanSettings

PROSE = {
    "tr": {
        "news": "tr-text/news-ntrex.jsonl.xz",
        "Wikipedia": "tr-text/wikipedia-articles.jsonl.xz",
        "novel": "tr-text/novel-kurk-mantolu-madonna.jsonl.xz",
    },
    "ko": {"Wikipedia": "ko/wikipedia.jsonl.xz"},
}
ONLY_ABUSE = {"skip": ["language", "gopher", "quality", "duplicates"], "min_chars": 1}


def outcomes(rows: Iterable[tuple[str, str]], **settings: Any) -> dict[str, Counter[str]]:
    """Clean (source, text) rows, and count each source's documents by the stage that dropped them."""
    counts: dict[str, Counter[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "input.jsonl"), Path(folder, "out")
        file.write_text("".join(json.dumps({"source": name, "text": text}) + "\n" for name, text in rows), "utf-8")
        clean_corpus(CleanSettings(inputs=[str(file)], workers=1, **settings), out)
        for path in out.glob("*/*.jsonl.gz"):
            for row in read_records(path):
                counts.setdefault(row["source"], Counter())[row.get("stage", "kept")] += 1
    return counts


def show(label: str, part: int, whole: int) -> None:
    print(f"{label:<58}{part:>6} of {whole:<6}{part / whole:7.1%}")


def texts(path: Path) -> list[str]:
    return [document.text for document in read_documents([path])]


def near_copies(text: str, generator: random.Random) -> Iterable[tuple[str, str]]:
    words = text.split(" ")
    for percent in (1, 2, 3):
        edited = list(words)
        for index in generator.sample(range(len(words)), max(1, len(words) * percent // 100)):
            edited[index] = generator.choice(words)
        yield f"copy with {percent}% of words replaced", " ".join(edited)
    yield "copy without its last tenth", " ".join(words[: len(words) * 9 // 10])
    yield "copy with a header and a footer", f"Ana sayfa > Haberler > Gündem\n{text}\nKaynak: ajans, 12 Mart 2021."


def prose_and_plants(data: Path, lang: str) -> None:
    generator = random.Random(0)
    prose = [(name, text) for name, file in PROSE[lang].items() for text in texts(data / file) if len(text) > 800]
    for name, count in outcomes(prose, lang=lang).items():
        show(f"{lang}: {name} kept", count["kept"], count.total())
    # One kind at a time, so that a copy is only ever caught by its original.
    originals = [text for _, text in prose if len(text) < 20_000]
    copies = [copy for text in originals for copy in near_copies(text, generator)]
    for kind in dict(copies):
        rows = [*(("original", text) for text in originals), *(copy for copy in copies if copy[0] == kind)]
        count = outcomes(rows, lang=lang, skip=["language", "gopher", "quality", "abuse"])[kind]
        show(f"{lang}: {kind} removed", count["duplicates"], count.total())
    sentences: dict[str, list[str]] = {}
    for document in read_documents([data / "langid/ntrex-7-languages.jsonl"]):
        if document.metadata["lang"] != lang:
            sentences.setdefault(document.metadata["lang"], []).append(document.text)
    for size in (1, 5):
        rows = [("x", " ".join(each[at : at + size])) for each in sentences.values() for at in range(0, 300, size)]
        count = outcomes(rows, lang=lang, min_chars=1)["x"]
        show(f"{lang}: foreign texts of {size} sentence(s) removed as such", count["language"], count.total())


def laws(data: Path) -> None:
    """Each law is its own source, so that one which is split counts as kept only if all its pieces are."""
    long = [text for text in texts(data / "tr-text/laws.jsonl.xz") if len(text) > 2000]
    counts = outcomes((str(number), text) for number, text in enumerate(long)).values()
    show("tr: laws kept whole", sum(count["kept"] == count.total() for count in counts), len(counts))


def abuse(data: Path) -> None:
    """The word lists were tuned on the first 1,000 tweets and on the Korean training sample."""
    tweets = list(read_rows(data / "toxicity/tr-offenseval-train-sample.tsv", header=["id", "text", "label"]))[1000:]
    comments = list(read_rows(data / "toxicity/ko-hate-speech-dev.tsv", ["comments", "hate"]))
    labelled = {
        "tr": [("none" if row.values["label"] == "NOT" else "offensive", row.values["text"]) for row in tweets],
        "ko": [(row.values["hate"], row.values["comments"]) for row in comments],
    }
    for lang, rows in labelled.items():
        articles = [("Wikipedia", text) for text in texts(data / PROSE[lang]["Wikipedia"])]
        if lang == "tr":
            articles += [("passages", text) for text in texts(data / "tr-text/wikipedia-paragraphs.jsonl.xz")]
        counts = outcomes([*rows, *articles], lang=lang, max_chars=10**7, **ONLY_ABUSE)
        bad = counts["offensive"] + counts.get("hate", Counter())
        show(f"{lang}: abuse precision", bad["abuse"], bad["abuse"] + counts["none"]["abuse"])
        show(f"{lang}: abuse recall", bad["abuse"], bad.total())
        for name in counts.keys() & {"hate", "Wikipedia", "passages"}:
            show(f"{lang}: taken as abuse, {name}", counts[name]["abuse"], counts[name].total())


def test_items(data: Path) -> None:
    """Test items set into the middle of the novel's pages."""
    pages = [text[:1500] for text in texts(data / PROSE["tr"]["novel"])]
    plants = {
        "xcopa/test.tr.jsonl": lambda row: f"{row['premise']} Çünkü {row['choice1']}",
        "exams/test.tr.jsonl.xz": lambda row: row["question"]["stem"],
        "turblimp/augmented_binding.csv": lambda row: row["good_sentence"],
    }
    rows = [("none", page) for page in pages]
    for name, plant in plants.items():
        items = [plant(row.values) for row in read_rows(data / "tr-eval" / name)][:300]
        rows += [(name, f"{pages[at % len(pages)]}\n{item}\nSon.") for at, item in enumerate(items)]
    skip = ["language", "gopher", "quality", "abuse", "duplicates"]
    for name, count in outcomes(rows, decontaminate=[str(data / "tr-eval")], skip=skip).items():
        show(f"dropped for a test item: {name}", count["evaluation"], count.total())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for language in PROSE:
        prose_and_plants(Path(sys.argv[1]), language)
    laws(Path(sys.argv[1]))
    abuse(Path(sys.argv[1]))
    test_items(Path(sys.argv[1]))
