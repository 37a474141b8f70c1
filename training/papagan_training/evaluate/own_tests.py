"""A user's own test: a sheet of multiple-choice questions, or of questions and answers."""

import logging
import re
from itertools import islice

from papagan.errors import PapaganError, RequestError
from papagan.text.messages import Message, as_messages
from papagan_training.common.readers import ROW_FORMATS, BrokenRow, Row, expand_inputs, read_rows
from papagan_training.common.readers.chat_columns import ANSWER, CONTEXT, QUESTION, SYSTEM, TURNS
from papagan_training.common.text import fold, words
from papagan_training.evaluate.benchmarks import Unusable, Values
from papagan_training.evaluate.choices import ChoiceTask, Item
from papagan_training.evaluate.questions import Question, QuestionTask

logger = logging.getLogger(__name__)

_LETTERS = "ABCDEFGH"
_CHOICE_COLUMNS = {
    letter: [
        form.format(letter)
        for form in ("{}", "{} şıkkı", "şık {}", "{} seçeneği", "seçenek {}", "option {}", "choice {}")
    ]
    for letter in _LETTERS
}
_CHOICE_LIST = ("choices", "options", "seçenekler", "şıklar")
_QUESTION = ("soru", *QUESTION, "soru metni")
# A sheet may have both: the right answer, and a column for the one that was given.
_ANSWER = (
    "doğru cevap",
    "doğru yanıt",
    "doğru şık",
    "doğru seçenek",
    "cevap anahtarı",
    "correct answer",
    "answer key",
    *ANSWER,
)
_SUBJECT = ("konu", "kategori", "ders", "subject", "category")
_COLUMNS = ["soru", "cevap", *_QUESTION, *_ANSWER, *CONTEXT, *SYSTEM, *TURNS, *_SUBJECT, *_CHOICE_LIST]
_COLUMNS += [name for names in _CHOICE_COLUMNS.values() for name in names]
# `B`, `b)`, `(B)`, `B şıkkı`, or `B) Ankara`.
_LETTER = re.compile(r"\(?([a-h])(?:[).:-]\s*(.*)| şıkkı| seçeneği)?", re.DOTALL)


def own_task(name: str, encoding: str, limit: int | None) -> ChoiceTask | QuestionTask:
    """The columns tell which kind it is."""
    faults: list[BrokenRow] = []
    sources = expand_inputs([name], formats=ROW_FORMATS)
    if len(sources) > 1:
        raise PapaganError(f"--task {name} means {len(sources)} files. Name each with a --task of its own.")
    rows = list(islice(read_rows(sources[0], _COLUMNS, encoding=encoding, on_broken=faults.append), limit))
    has_choices = any(len(_choices(row.values)) > 1 for row in rows)
    items = []
    for row in rows:
        try:
            items.append(_choice_item(row) if has_choices else _question(row))
        except Unusable as error:
            faults.append(BrokenRow(str(error), row.file, row.line, row.sheet))
    faults.sort(key=lambda fault: (fault.sheet or "", fault.line))
    if not items:
        raise PapaganError(f"{name} holds no usable question. {faults[0]}.")
    if faults:
        logger.warning("Rows passed over: %d. The first is %s.", len(faults), faults[0])
    questions = [item for item in items if isinstance(item, Question)]
    if questions:
        return QuestionTask(name, questions, unusable=len(faults))
    choices = [item for item in items if isinstance(item, Item)]
    return ChoiceTask(name, choices, ("accuracy", "accuracy_by_length"), unusable=len(faults), as_served=True)


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _cell(values: Values, names: tuple[str, ...] | list[str]) -> object:
    """The first of these columns that is filled."""
    return next((values[name] for name in names if _text(values.get(name))), None)


def _required(values: Values, names: tuple[str, ...], what: str) -> object:
    value = _cell(values, names)
    if value is None and not any(name in values for name in names):
        raise Unusable(f"there is no {what} column (Soru, Cevap) among {', '.join(list(values)[:12])}")
    if value is None:
        raise Unusable(f"the {what} is empty")
    return value


def _place(row: Row) -> str:
    return row.place.removeprefix(f"{row.file}, ")


def _asked(values: Values) -> str:
    """A context follows its question, as in fine-tuning."""
    return f"{_text(_required(values, _QUESTION, 'question'))}\n\n{_text(_cell(values, CONTEXT))}".strip()


def _choices(values: Values) -> dict[str, str]:
    listed = _cell(values, _CHOICE_LIST)
    cells = listed if isinstance(listed, list) else [_cell(values, names) for names in _CHOICE_COLUMNS.values()]
    return {letter: _text(cell) for letter, cell in zip(_LETTERS.lower(), cells, strict=False) if _text(cell)}


def _choice_item(row: Row) -> Item:
    asked, choices = _asked(row.values), _choices(row.values)
    if len(choices) < 2:
        raise Unusable("it has fewer than two choices")
    answer = list(choices).index(_right_letter(_required(row.values, _ANSWER, "answer"), choices))
    return Item(asked, tuple(choices.values()), answer, _text(_cell(row.values, _SUBJECT)), _place(row))


def _right_letter(answer: object, choices: dict[str, str]) -> str:
    """A number is taken only as a choice's own text: as a position it could count from 0 or from 1."""
    said = fold(_text(answer))
    match = _LETTER.fullmatch(said)
    if match and match[1] in choices and (not match[2] or match[2] == fold(choices[match[1]])):
        return match[1]
    letters = [letter for letter, text in choices.items() if fold(text) == said]
    if len(letters) != 1:
        raise Unusable(f"the answer is neither one of the letters {', '.join(choices).upper()} nor one choice's text")
    return letters[0]


def _question(row: Row) -> Question:
    turns = _cell(row.values, TURNS)
    if isinstance(turns, list):
        earlier, asked, answer = _last_exchange(turns)
    else:
        earlier, asked, answer = [], _asked(row.values), _required(row.values, _ANSWER, "answer")
    system = _text(_cell(row.values, SYSTEM))
    answer = answer.get("text") if isinstance(answer, dict) else answer  # SQuAD's layout
    accepted = tuple(text for text in map(_text, answer if isinstance(answer, list) else [answer]) if words(text))
    if not accepted:
        raise Unusable("the answer has no word or number")
    before = (*[Message("system", system)] * bool(system), *earlier)
    return Question(asked, accepted, _text(_cell(row.values, _SUBJECT)), before, _place(row))


def _last_exchange(turns: list[Values]) -> tuple[list[Message], str, object]:
    try:
        messages = as_messages(turns)
    except RequestError:
        raise Unusable("its messages are not a list of roles with their content") from None
    if [message.role for message in messages[-2:]] != ["user", "assistant"]:
        raise Unusable("its messages do not end with a question and an answer")
    return messages[:-2], messages[-2].content, messages[-1].content
