"""Rows as people have them (messages, ShareGPT, Alpaca, question and answer columns) as conversations. No torch."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from papagan.errors import PapaganError
from papagan.text.messages import Message
from papagan_training.common.readers import BrokenRow, Input, Row, column_key, read_rows
from papagan_training.common.readers.tables import NoHeader

# The readers match these in any letter case, with or without accents.
TURNS = ("messages", "conversations", "conversation", "mesajlar")
QUESTION = (
    *("question", "questions", "instruction", "prompt", "query", "inputs", "user", "human"),
    *("soru", "sorular", "talimat", "istem", "kullanıcı"),
)
ANSWER = (
    *("answer", "answers", "output", "response", "completion", "targets", "target", "assistant"),
    *("cevap", "cevaplar", "yanıt", "yanıtlar", "çıktı", "asistan"),
)
CONTEXT = ("input", "context", "girdi", "giriş", "bağlam")  # follows the question, or is the question if there is none
SYSTEM = ("system", "system_prompt", "sistem")
HISTORY = ("history",)  # Alpaca's earlier turns, as [question, answer] pairs
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "kullanici", "insan"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "asistan"), "assistant"),
    **dict.fromkeys(("system", "developer", "sistem"), "system"),
}


class Unusable(Exception):
    """A row cannot be trained on. The message is the reason, and never quotes the row."""


@dataclass
class Skipped:
    """The rows that were left out, by reason, with the place of the first."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, place: str) -> None:
        self.counts[reason] += 1
        self.first.setdefault(reason, place)

    def add_broken(self, row: BrokenRow) -> None:
        self.add(row.reason.partition(" (")[0], row.place)  # what is in brackets differs from row to row

    def lines(self) -> list[str]:
        return [f"{count:,} left out: {why} (first: {self.first[why]})" for why, count in self.counts.most_common()]


def read_conversations(
    source: Input,
    skipped: Skipped,
    encoding: str = "utf-8",
    question_column: str | None = None,
    answer_column: str | None = None,
) -> Iterator[tuple[list[Message], str]]:
    """Each usable row as messages that end with an answer, and its place in the file."""
    chosen = {column_key(name) for name in (question_column, answer_column) if name}

    def unless_chosen(names: Sequence[str]) -> list[str]:
        return [name for name in names if column_key(name) not in chosen]

    columns = {
        "turns": [] if question_column and answer_column else unless_chosen(TURNS),
        "question": [question_column] if question_column else unless_chosen(QUESTION),
        "answer": [answer_column] if answer_column else unless_chosen(ANSWER),
        "context": unless_chosen(CONTEXT),
        "system": unless_chosen(SYSTEM),
    }
    # The first name of each kind leads, for the message about a table that has none.
    wanted = [*filter(None, chain(*zip_longest(*columns.values()))), *HISTORY]
    try:
        for row in read_rows(source, wanted, encoding=encoding, on_broken=skipped.add_broken):
            try:
                yield _finished(_messages(row, columns)), row.place
            except Unusable as reason:
                skipped.add(str(reason), row.place)
    except NoHeader as error:
        raise PapaganError(f"{error} Name two of those with --question-column and --answer-column.") from None


def _messages(row: Row, columns: Mapping[str, Sequence[str]]) -> list[Message]:
    def cell(kind: str) -> Any:
        filled = [name for name in columns[kind] if not _is_empty(row.values.get(name))]
        if any(row.values[name] != row.values[filled[0]] for name in filled):
            fix = f"Choose one with --{kind}-column." if kind in ("question", "answer") else "Rename or remove one."
            raise PapaganError(f"{row.place}: the {kind} could be in {' or in '.join(filled)}. {fix}")
        return row.values[filled[0]] if filled else None

    def present(*kinds: str) -> bool:
        return any(name in row.values for kind in kinds for name in columns[kind])

    if (turns := cell("turns")) is not None:
        messages = _turns(_list(turns))
    elif not present("turns") and not (present("question", "context") and present("answer")):
        kind = "question" if present("answer") else "answer"
        raise Unusable(f"no {kind} column among {', '.join(list(row.values)[:12])}; name it with --{kind}-column")
    else:
        question, answer = cell("question"), cell("answer")
        asked = (
            _turns(question) if _are_turns(question) else [Message("user", _paragraphs([question, cell("context")]))]
        )
        answered = _turns(answer) if _are_turns(answer) else [Message("assistant", _text(answer))]
        if not present("question") and present("turns"):
            raise Unusable("the conversation is empty")
        messages = [*_history(row.values.get("history")), *asked, *answered]
    system = _text(cell("system"))
    return [Message("system", system), *messages] if system and messages[0].role != "system" else messages


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def _list(value: Any) -> list[Any]:
    """In a table, a list is a cell of JSON."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise Unusable("the cell of messages is not valid JSON") from None
    if not isinstance(value, list) or not value:
        raise Unusable("the messages are not a list")
    return value


def _are_turns(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict) and ("role" in value[0] or "from" in value[0])


def _turns(turns: Iterable[Any]) -> list[Message]:
    messages = []
    for turn in turns:
        fields = {column_key(key): value for key, value in turn.items()} if isinstance(turn, dict) else {}
        speaker = next((fields[key] for key in ("role", "from", "rol") if fields.get(key)), None)
        if not isinstance(speaker, str):
            raise Unusable("a message has no role")
        if (role := _ROLES.get(column_key(speaker))) is None or fields.get("toolcalls") or fields.get("functioncall"):
            raise Unusable("a message is a tool's call or result, or has an unknown role")
        if fields.get("images"):
            raise Unusable("a message holds more than text")
        content = next((fields[key] for key in ("content", "value", "text", "icerik") if key in fields), None)
        messages.append(Message(role, _text(content)))
    return messages


def _history(value: Any) -> list[Message]:
    pairs = [] if _is_empty(value) or value == "[]" else _list(value)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise Unusable("the history is not a list of [question, answer] pairs")
    return [
        Message(role, _text(text)) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _text(value: Any) -> str:
    if _is_empty(value):
        return ""
    if isinstance(value, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in value):
        return "\n".join(text for part in value if isinstance(text := part.get("text"), str)).strip()
    if isinstance(value, list | dict | bytes):
        raise Unusable("a message holds more than text")
    return json.dumps(value) if isinstance(value, bool) else str(value).replace("\r\n", "\n").strip()


def _paragraphs(values: Iterable[Any]) -> str:
    return "\n\n".join(filter(None, map(_text, values)))


def _finished(messages: list[Message]) -> list[Message]:
    """Without the turns after the last answer, which teach nothing."""
    answers = [n for n, message in enumerate(messages) if message.role == "assistant"]
    if not answers:
        raise Unusable("the conversation has no answer")
    messages = [message for message in messages[: answers[-1] + 1] if message.content or message.role != "system"]
    for message in messages:
        if not message.content:
            raise Unusable(f"the {'question' if message.role == 'user' else 'answer'} is empty")
    if not any(message.role == "user" for message in messages):
        raise Unusable("the conversation has no question")
    return messages
