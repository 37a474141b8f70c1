"""Small inputs, and the settings that turn any recipe down to seconds."""

import csv

from tests.corpus.prose import prose

SMALL = [
    "clean.workers=1",
    "tokenizer.vocab_size=400",
    "tokenizer.allow_smaller=true",
    "pretrain.model={layers: 1, width: 32, heads: 2, mlp_width: 64}",
    "pretrain.context=256",
    "pretrain.batch_tokens=256",
    "pretrain.steps=4",
    "pretrain.schedule.warmup=1",
    "pretrain.compile=false",
    "sft.epochs=1",
    "sft.compare=false",
]
ANSWERS = {"Merhaba!": "Merhaba, hoş geldin.", "Sen kimsin?": "Ben küçük bir modelim.", "Işık nerede?": "Bahçede."}


def write_inputs(folder):
    """A folder of notes, and questions as a Turkish Excel saves them."""
    (folder / "notes").mkdir()
    for n in range(24):
        (folder / "notes" / f"not {n}.txt").write_text(prose(n), encoding="utf-8")
    with (folder / "questions.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("Soru", "Cevap"), *list(ANSWERS.items()) * 8])
    return folder


def ran(result):
    return [name for name, stage in result["stages"].items() if stage["ran"]]
