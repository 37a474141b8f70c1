"""From settings to tasks, with their data read."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from papagan.errors import PapaganError
from papagan.tokenizer import clean_text
from papagan_training.common.readers import expand_inputs
from papagan_training.common.sources import read_texts
from papagan_training.evaluate.benchmarks import BENCHMARKS
from papagan_training.evaluate.card import CardTask, load_passages, load_questions
from papagan_training.evaluate.choices import ChoiceTask
from papagan_training.evaluate.data import Data
from papagan_training.evaluate.own_tests import own_task
from papagan_training.evaluate.perplexity import PerplexityTask
from papagan_training.evaluate.questions import Question, QuestionTask, ReadingTask
from papagan_training.evaluate.settings import EvalSettings

Task = ChoiceTask | PerplexityTask | CardTask | QuestionTask
# The text is held in memory. Even a GPU needs hours for this much.
MAX_CHARACTERS = 200_000_000


def build_tasks(settings: EvalSettings, out: Path | None = None) -> list[Task]:
    tasks: list[Task] = []
    documents = _documents(settings, out) if {"perplexity", "card"} & set(settings.tasks) else []
    for name in settings.tasks:
        if name == "perplexity":
            if not documents:
                raise PapaganError("The perplexity task needs text. Name it with --text FILE.")
            tasks.append(PerplexityTask(documents))
        elif name == "card":
            passages = load_passages()[: settings.limit]
            text = PerplexityTask(documents or [("passages", " ".join(sentences)) for sentences in passages])
            tasks.append(CardTask(load_questions()[: settings.limit], passages, text, settings.seed))
        elif name in BENCHMARKS:
            tasks += _benchmark_tasks(name, settings)
        else:
            tasks.append(own_task(name, settings.encoding, settings.limit))
    if any(settings.shots) and not any(task.shots for task in tasks):
        raise PapaganError(f"--shots has no meaning for {', '.join(settings.tasks)}.")
    return tasks


def _benchmark_tasks(name: str, settings: EvalSettings) -> list[Task]:
    benchmark, data = BENCHMARKS[name], Data(settings.data, settings.encoding)
    items = data.items(benchmark, settings.limit)
    if isinstance(items[0], Question):
        return [ReadingTask(name, items, data.unusable)]
    task = ChoiceTask(name, items, benchmark.metrics, unusable=data.unusable, first_shots=benchmark.first_shots)
    counts = sorted(set(settings.shots or benchmark.shots)) if benchmark.example_split else [0]
    examples = data.examples(benchmark) if any(counts) else []
    drawn = replace(task, examples=examples, same_shots=settings.same_shots, seed=settings.seed)
    return [replace(drawn, shots=shots) if shots else task for shots in counts]


def _documents(settings: EvalSettings, out: Path | None) -> list[tuple[str, str]]:
    """`--data` is the text only where no benchmark needs it."""
    benchmarks = any(name in BENCHMARKS for name in settings.tasks)
    arguments = settings.text or (settings.data if "perplexity" in settings.tasks and not benchmarks else [])
    if not arguments:
        return []
    documents, size = [], 0
    texts = read_texts(expand_inputs(arguments, out=out), settings.text_field, settings.encoding)
    with closing(texts):
        for source, text in islice(texts, settings.limit):
            documents.append((source, clean_text(text)))
            size += len(text)
            if size > MAX_CHARACTERS:
                raise PapaganError(f"The text has more than {MAX_CHARACTERS:,} characters. Take a part with --limit.")
    if not documents:
        raise PapaganError(f"{', '.join(arguments)} holds only blank text.")
    return documents
