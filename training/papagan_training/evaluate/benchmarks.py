"""The benchmarks: where they are on the hub, and how a row becomes an item.

Each takes the hub's column names and those of its authors' own files.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from papagan_training.common.text import fold
from papagan_training.evaluate.choices import Item
from papagan_training.evaluate.questions import Question

Values = Mapping[str, Any]


class Unusable(Exception):
    """A row that cannot become an item. The message says why."""


class MissingColumn(Unusable):
    pass


@dataclass(frozen=True)
class Benchmark:
    folder: str  # what its folder is called under --data
    repo: str
    config: str
    columns: Sequence[str]
    item: Callable[[Values], Item | Question | None]  # None: the row is in another language
    example_split: str | None = "train"  # None: it takes no shots
    metrics: Sequence[str] = ("accuracy",)
    shots: Sequence[int] = (0,)
    published: Mapping[int, float] | None = None  # Polyglot-Ko 1.3B's macro F1, by shots
    test_split: str = "test"
    test_file: str = "test"  # a pattern for the name of a local file of test items
    subjects: Sequence[str] = ()  # its configurations on the hub, where each subject has one
    first_shots: bool = False
    flatten: Callable[[Values], Iterable[Values]] = lambda row: [row]


def _text(row: Values, *names: str) -> str:
    """The first of these columns that the row has. Its spaces stay, because they are part of lm-eval's prompts."""
    name = next((name for name in names if name in row), None)
    if name is None:
        raise MissingColumn(f"no column named {' or '.join(names)}")
    if row[name] is None or not str(row[name]).strip():
        raise Unusable(f"{name} is empty")
    return str(row[name])


def _one_of(row: Values, options: Mapping[str, Any], *names: str) -> Any:
    value = _text(row, *names).strip()
    for spelling in (value.lower().removesuffix(".0"), fold(value)):
        if spelling in options:
            return options[spelling]
    raise Unusable(f"{' or '.join(names)} is {value[:20]!r}, not one of {', '.join(options)}")


def _numbered(count: int, first: int = 0) -> dict[str, int]:
    return {str(first + n): n for n in range(count)}


_YES_NO = _numbered(2) | {"false": 0, "true": 1, "yanlış": 0, "doğru": 1}


def _xcopa(row: Values, lower: Callable[[str], str] = str.lower) -> Item:
    connector = _one_of(row, {"cause": "çünkü", "effect": "bu yüzden"}, "question")
    choices = tuple(lower(text[0]) + text[1:] for text in (_text(row, "choice1"), _text(row, "choice2")))
    premise = _text(row, "premise").strip()
    premise = premise if premise[-1].isalnum() else premise[:-1]
    return Item(f"{premise} {connector}", choices, _one_of(row, _numbered(2), "label"))


def _turblimp(row: Values) -> Item:
    return Item("", (_text(row, "good_sentence", "sentence_good"), _text(row, "bad_sentence", "sentence_bad")), 0)


def _exams(row: Values) -> Item | None:
    _text(row, "question")
    try:
        info, question = row.get("info") or {}, row["question"]
        if info.get("language", "Turkish") != "Turkish":
            return None
        choices = question["choices"]
        if isinstance(choices, dict):  # the hub keeps a list for each field
            choices = [{"text": t, "label": label} for t, label in zip(choices["text"], choices["label"], strict=True)]
        labels = {choice["label"].lower(): n for n, choice in enumerate(choices)}
        texts = tuple(_text(choice, "text").strip() for choice in choices)
        prompt = f"Soru: {_text(question, 'stem').strip()}\nCevap:"
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Unusable("question is not a stem with labelled choices") from None
    return Item(prompt, texts, _one_of(row, labels, "answerKey"), str(info.get("subject") or ""))


def _belebele(row: Values) -> Item:
    choices = "".join(f"{letter}: {_text(row, f'mc_answer{n}')}\n" for n, letter in enumerate("ABCD", 1))
    prompt = f"P: {_text(row, 'flores_passage')}\nQ: {_text(row, 'question').strip()}\n{choices}Answer:"
    return Item(prompt, tuple("ABCD"), _one_of(row, _numbered(4, first=1), "correct_answer_num"))


def _turkish_mmlu(row: Values) -> Item:
    question = _text(row, "question").strip()
    if not isinstance(row.get("choices"), list) or len(row["choices"]) != 5:
        raise Unusable("choices is not a list of five")
    choices = "".join(f"{letter}. {text}\n" for letter, text in zip("ABCDE", row["choices"], strict=True))
    answer = _one_of(row, {letter: n for n, letter in enumerate("abcde")}, "answer")
    return Item(f"Soru: {question}\n{choices}Cevap:", tuple("ABCDE"), answer)


def _squad_rows(row: Values) -> Iterator[Values]:
    """The authors' file has an article to a row, and the hub a question."""
    if "paragraphs" not in row:
        yield row
    for paragraph in row.get("paragraphs") or ():
        for each in paragraph.get("qas", ()):
            answers = [answer.get("text") for answer in each.get("answers", ())]
            yield each | {"context": paragraph.get("context"), "answers": {"text": answers}}


def _xquad(row: Values) -> Question:
    prompt = f"Bağlam: {_text(row, 'context')}\n\nSoru: {_text(row, 'question')}\n\nCevap:"
    answers = row.get("answers")
    if not isinstance(answers, dict) or not answers.get("text"):
        raise Unusable("answers holds no text")
    return Question(prompt, tuple(answers["text"]))


def _boolq(row: Values) -> Item:
    prompt = f"{_text(row, 'paragraph', 'text')} 질문: {_text(row, 'question')} 답변: "
    return Item(prompt, ("아니오", "예"), _one_of(row, _YES_NO, "label", "answer"))


def _copa(row: Values) -> Item:
    connector = _one_of(row, {"원인": "왜냐하면", "결과": "그래서"}, "question")
    choices = (_text(row, "alternative_1", "1"), _text(row, "alternative_2", "2"))
    # The hub counts from 0, the authors' files from 1.
    answer = _one_of(row, _numbered(2, first="label" not in row), "label", "answer")
    return Item(f"{_text(row, 'premise', 'sentence')}  {connector}", choices, answer)


def _hellaswag(row: Values) -> Item:
    choices = tuple(_text(row, f"ending_{n}", f"choice{n}") for n in range(1, 5))
    return Item(f"문장: {_text(row, 'context')}", choices, _one_of(row, _numbered(4), "label"))


def _sentineg(row: Values) -> Item:
    prompt = f"문장: {_text(row, 'sentence', 'text')} 긍부정:"
    return Item(prompt, ("부정", "긍정"), _one_of(row, _numbered(2), "label"))


def _wic(row: Values) -> Item:
    first, second = _text(row, "context_1", "sentence1"), _text(row, "context_2", "sentence2")
    prompt = f"문장1: {first} 문장2: {second} 두 문장에서 {_text(row, 'word', 'target')}가 같은 뜻으로 쓰였나?"
    return Item(prompt, ("아니오", "예"), _one_of(row, _YES_NO, "label", "answer"))


def _kobest(name: str, item: Callable[[Values], Item], columns: str, *published: float) -> Benchmark:
    shots = (0, 5, 10, 50)
    return Benchmark(
        name,
        "skt/kobest_v1",
        name,
        [*columns.split(), "label", "answer"],
        item,
        metrics=("macro_f1", "accuracy"),
        shots=shots,
        published=dict(zip(shots, published, strict=True)),
    )


PHENOMENA = (
    *("anaphor_agreement", "argument_structure_ditransitive", "argument_structure_transitive", "binding"),
    *("determiners", "ellipsis", "irregular_forms", "island_effects", "nominalization", "npi_licensing", "passives"),
    *("quantifiers", "relative_clauses", "scrambling", "subject_agreement", "suspended_affixation"),
)
SCHOOL_SUBJECTS = (
    *("Biology", "Chemistry", "Geography", "History", "Mathematics", "Philosophy", "Physics"),
    *("Religion_and_Ethics", "Turkish_Language_and_Literature"),
)
_XCOPA = partial(
    Benchmark,
    "xcopa",
    "cambridgeltl/xcopa",
    "tr",
    ("premise", "choice1", "choice2", "question", "label"),
    example_split="validation",
)
_ENDINGS = " ".join(f"ending_{n} choice{n}" for n in range(1, 5))
BENCHMARKS = {
    "turblimp": Benchmark(
        "turblimp",
        "juletxara/turblimp",
        "",
        ("good_sentence", "bad_sentence", "sentence_good", "sentence_bad"),
        _turblimp,
        example_split=None,
        test_split="train",
        subjects=PHENOMENA,
        metrics=("accuracy", "accuracy_by_length"),
    ),
    # Published scores come from lm-eval, which lowers a choice's first letter by English rules: Işık becomes işık.
    "xcopa": _XCOPA(_xcopa),
    "xcopa-turkish-case": _XCOPA(partial(_xcopa, lower=fold)),
    "exams": Benchmark(
        "exams",
        "mhardalov/exams",
        "multilingual",
        ("question", "answerKey", "info"),
        _exams,
        metrics=("accuracy", "accuracy_by_length"),
    ),
    "xquad": Benchmark(
        "xquad",
        "google/xquad",
        "xquad.tr",
        ("paragraphs", "context", "question", "answers"),
        _xquad,
        example_split=None,
        test_split="validation",
        test_file=r"xquad\.tr|validation",
        flatten=_squad_rows,
    ),
    "belebele": Benchmark(
        "belebele",
        "facebook/belebele",
        "tur_Latn",
        ("flores_passage", "question", "correct_answer_num", *(f"mc_answer{n}" for n in range(1, 5))),
        _belebele,
        example_split="test",
        test_file="tur_latn|test",
        first_shots=True,
    ),
    "turkishmmlu": Benchmark(
        "turkishmmlu",
        "AYueksel/TurkishMMLU",
        "",
        ("question", "choices", "answer"),
        _turkish_mmlu,
        example_split="dev",
        subjects=SCHOOL_SUBJECTS,
        first_shots=True,
    ),
    "kobest-boolq": _kobest("boolq", _boolq, "paragraph text question", 0.3552, 0.4751, 0.4109, 0.4038),
    "kobest-copa": _kobest(
        "copa", _copa, "premise sentence question alternative_1 alternative_2 1 2", 0.7196, 0.7193, 0.7204, 0.7206
    ),
    "kobest-hellaswag": _kobest("hellaswag", _hellaswag, f"context {_ENDINGS}", 0.5247, 0.5260, 0.5278, 0.5427),
    "kobest-sentineg": _kobest("sentineg", _sentineg, "sentence text", 0.6790, 0.6257, 0.5514, 0.7851),
    "kobest-wic": _kobest(
        "wic", _wic, "word target context_1 context_2 sentence1 sentence2", 0.3297, 0.4850, 0.4650, 0.3290
    ),
}
