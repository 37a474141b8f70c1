"""Rows as people have them (messages, ShareGPT, Alpaca, question and answer columns) as conversations. No torch."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile, zip_longest
from operator import eq
from typing import Any, NamedTuple

from papagan.errors import PapaganError, RequestError
from papagan.text.messages import Message, Tool, as_messages, as_tools
from papagan_training.common.readers import BrokenRow, Input, NoHeader, Row, column_key, read_rows
from papagan_training.common.readers.chat_columns import ANSWER, CONTEXT, QUESTION, SYSTEM, TURNS

HISTORY = ("history",)  # Alpaca's earlier turns, as [question, answer] pairs
REASONING = ("reasoning_content", "reasoning", "thinking")
TOOLS = ("tools", "functions")
LABEL = ("label", "kto_tag")  # false on an answer that is not to be learnt
CHOSEN = ("chosen", "chosen_response", "preferred", "seçilen", "iyi", "iyi cevap")
REJECTED = ("rejected", "rejected_response", "dispreferred", "reddedilen", "kötü", "kötü cevap")
_YES = ("true", "yes", "good", "evet", "dogru")
_NO = ("false", "no", "bad", "hayir", "yanlis")
_MARKED_BAD = "the answer is marked as bad"
_MOST_WEIGHT = 1000
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "kullanici", "insan"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "asistan"), "assistant"),
    **dict.fromkeys(("system", "developer", "sistem"), "system"),
    **dict.fromkeys(("functioncall", "toolcall"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "toolresponse", "functionresponse", "ipython"), "tool"),
}

Columns = dict[str, Sequence[str]]


class Conversation(NamedTuple):
    messages: list[Message]
    tools: tuple[Tool, ...] = ()

    @property
    def question(self) -> str:
        """The first one."""
        return next(message.content for message in self.messages if message.role == "user")

    @property
    def uses_tools(self) -> bool:
        return bool(self.tools) or any(message.tool_calls or message.role == "tool" for message in self.messages)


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

    def nothing_usable(self, source: object) -> PapaganError:
        return PapaganError(f"No row of {source} can be used. {'; '.join(self.lines()[:3])}.")


def read_conversations(
    source: Input,
    skipped: Skipped,
    encoding: str = "utf-8",
    question_column: str | None = None,
    answer_column: str | None = None,
) -> Iterator[tuple[Conversation, str]]:
    """Each usable row as a conversation that ends with an answer to learn, and its place in the file."""
    columns = _columns({"answer": ANSWER}, question_column, answer_column)
    try:
        for row in _approved(_rows(source, columns, encoding, skipped), skipped):
            try:
                yield _conversation(_Cells(row, columns)), row.place
            except Unusable as reason:
                skipped.add(str(reason), row.place)
    except NoHeader as error:
        raise PapaganError(f"{error} Name two of those with --question-column and --answer-column.") from None


def read_pairs(source: Input, skipped: Skipped, encoding: str = "utf-8") -> Iterator[tuple[list[Conversation], str]]:
    """Each usable row as a chosen and a rejected conversation, in which only the turns that differ have weight."""
    columns = _columns({"chosen": CHOSEN, "rejected": REJECTED})
    for row in _rows(source, columns, encoding, skipped):
        try:
            yield _pair(_Cells(row, columns)), row.place
        except Unusable as reason:
            skipped.add(str(reason), row.place)


def _columns(answers: Columns, question_column: str | None = None, answer_column: str | None = None) -> Columns:
    """The names that each kind of column may have. One that an option names is of that kind alone."""
    given = {"question": question_column, "answer": answer_column}
    taken = {column_key(name) for name in given.values() if name}
    usual = {"turns": () if all(given.values()) else TURNS, "question": QUESTION, **answers}
    usual |= {"context": CONTEXT, "system": SYSTEM, "reasoning": REASONING, "tools": TOOLS, "history": HISTORY}
    columns = {kind: [name for name in names if column_key(name) not in taken] for kind, names in usual.items()}
    return columns | {kind: [name] for kind, name in given.items() if name}


def _rows(source: Input, columns: Columns, encoding: str, skipped: Skipped) -> Iterator[Row]:
    # The first name of each kind leads, for the message about a table that has none.
    wanted = [*filter(None, chain(*zip_longest(*columns.values()))), *LABEL, "weight"]
    return read_rows(source, wanted, encoding=encoding, on_broken=skipped.add_broken)


def _approved(rows: Iterable[Row], skipped: Skipped) -> Iterator[Row]:
    """Without the rows that are marked as bad. A label of 0 is such a mark, unless the labels are classes."""
    zeros: list[Row] = []
    classes = False
    for row in rows:
        label = next((column_key(str(row.values[name])) for name in LABEL if not _is_empty(row.values.get(name))), "1")
        classes = classes or label not in (*_NO, *_YES, "0", "00", "1", "10")  # 0.0 and 1.0 lose their point
        if label in _NO or row.values.get("weight") in (0, "0"):
            skipped.add(_MARKED_BAD, row.place)
        elif label in ("0", "00") and not classes:
            zeros.append(row)
        else:
            yield row
    if classes:
        yield from zeros
    else:
        for row in zeros:
            skipped.add(_MARKED_BAD, row.place)


@dataclass(frozen=True)
class _Cells:
    """A row's values by the kind of their column."""

    row: Row
    columns: Columns

    def __getitem__(self, kind: str) -> Any:
        values = self.row.values
        filled = [name for name in self.columns[kind] if not _is_empty(values.get(name))]
        if any(values[name] != values[filled[0]] for name in filled):
            fix = f"Choose one with --{kind}-column." if kind in ("question", "answer") else "Rename or remove one."
            raise PapaganError(f"{self.row.place}: the {kind} could be in {' or in '.join(filled)}. {fix}")
        return values[filled[0]] if filled else None

    def has(self, *kinds: str) -> bool:
        return any(name in self.row.values for kind in kinds for name in self.columns[kind])

    def lacks(self, kind: str) -> Unusable:
        fix = f"; name it with --{kind}-column" if "answer" in self.columns else ""
        return Unusable(f"no {kind} column among {', '.join(list(self.row.values)[:12])}{fix}")


def _conversation(cells: _Cells) -> Conversation:
    if cells["turns"] is not None:
        messages = _turns(_list(cells["turns"]))
        if cells.has("answer") and messages[-1].role != "assistant" and cells["answer"] is not None:
            messages += _answer(cells["answer"])
    elif cells.has("turns") and not cells.has("question"):
        raise Unusable("the conversation is empty")
    elif not cells.has("turns") and not (cells.has("question", "context") and cells.has("answer")):
        raise cells.lacks("question" if cells.has("answer") else "answer")
    else:
        messages = [*_question(cells), *_answer(cells["answer"], _text(cells["reasoning"]))]
    return _finished(messages, cells)


def _pair(cells: _Cells) -> list[Conversation]:
    sides = []
    for kind in ("chosen", "rejected"):
        if not cells.has(kind):
            raise cells.lacks(kind)
        messages = _answer(cells[kind])
        if messages[0].role == "assistant":  # or it is the whole conversation
            messages = (_question(cells) if cells["turns"] is None else _turns(_list(cells["turns"]))) + messages
        sides.append(_finished(messages, cells))
    shared = len(list(takewhile(bool, map(eq, sides[0].messages, sides[1].messages))))
    if any(len(side.messages) == shared for side in sides):
        raise Unusable("the chosen and the rejected answer are the same")
    if any(side.messages[shared].role != "assistant" for side in sides):
        raise Unusable("the chosen and the rejected answer follow different questions")
    prompt = [replace(message, weight=0.0) for message in sides[0].messages[:shared]]
    return [Conversation(prompt + side.messages[shared:], side.tools) for side in sides]


def _question(cells: _Cells) -> list[Message]:
    question = _decoded(cells["question"])
    asked = _turns(question) if _are_turns(question) else [Message("user", _paragraphs([question, cells["context"]]))]
    return [*_history(cells["history"]), *asked]


def _answer(value: Any, reasoning: str = "") -> list[Message]:
    turns = [value] if isinstance(value, dict) else _decoded(value)
    return _turns(turns) if _are_turns(turns) else [Message("assistant", _text(value), reasoning)]


def _decoded(value: Any) -> Any:
    """The turns that a table's cell holds as JSON, or else the value itself."""
    if isinstance(value, str) and value.startswith("[{"):
        with suppress(Unusable):
            return _list(value) if _are_turns(_list(value)) else value
    return value


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def _list(value: Any, what: str = "messages", *, single: bool = False) -> list[Any]:
    """In a table, a list is a cell of JSON. With `single`, one object counts as a list of one."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise Unusable(f"the cell of {what} is not valid JSON") from None
    if single and isinstance(value, dict):
        return [value]
    if not isinstance(value, list) or not value:
        raise Unusable(f"the {what} are not a list")
    return value


def _are_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(column_key(key) in ("role", "from", "rol") for key in first)


def _turns(turns: Iterable[Any]) -> list[Message]:
    try:
        return as_messages([_turn(turn) for turn in turns])
    except RequestError as error:
        raise Unusable(str(error).rstrip(".")) from None


def _turn(turn: Any) -> dict[str, Any]:
    """A message in any of the usual spellings, in OpenAI's."""
    fields = {column_key(key): value for key, value in turn.items()} if isinstance(turn, dict) else {}

    def first(*keys: str) -> Any:
        return next((fields[key] for key in keys if not _is_empty(fields.get(key))), None)

    speaker = first("role", "from", "rol")
    if not isinstance(speaker, str):
        raise Unusable("a message has no role")
    if column_key(speaker) not in _ROLES:
        raise Unusable("a message has an unknown role")
    if fields.get("images"):
        raise Unusable("a message holds more than text")
    role, content = _ROLES[column_key(speaker)], first("content", "value", "text", "icerik")
    calls = first("toolcalls", "functioncall")
    if column_key(speaker) in ("functioncall", "toolcall"):  # ShareGPT's: the content is the call
        calls, content = content, None
    if role == "tool" and isinstance(content, dict):
        content = json.dumps(content, ensure_ascii=False)
    return {
        "role": role,
        "content": _text(content),
        "reasoning_content": _text(first("reasoningcontent", "reasoning", "thinking")),
        "tool_calls": None if calls is None else [_call(call) for call in _list(calls, "calls", single=True)],
        "tool_call_id": first("toolcallid"),
        "weight": _weight(first("weight", "train", "training", "loss", "lossmask", "label")),
    }


def _call(call: Any) -> dict[str, Any]:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise Unusable("a tool call is not an object")
    arguments = function.get("arguments") or function.get("parameters") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if not isinstance(arguments, dict):
        raise Unusable("a tool call's arguments are not a JSON object")
    return {
        "id": call.get("id") or "",
        "type": "function",
        "function": {"name": function.get("name"), "arguments": arguments},
    }


def _weight(value: Any) -> float:
    if value is None or column_key(str(value)) in _YES:
        return 1.0
    if column_key(str(value)) in _NO:
        return 0.0
    with suppress(ValueError, TypeError, OverflowError):
        if 0 <= float(value) <= _MOST_WEIGHT:
            return float(value)
    raise Unusable(f"a message's weight is not a number from 0 to {_MOST_WEIGHT}")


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
        return "\n".join(part["text"] for part in value if isinstance(part.get("text"), str)).strip()
    if isinstance(value, list | dict | bytes):
        raise Unusable("a message holds more than text")
    return json.dumps(value) if isinstance(value, bool) else str(value).replace("\r\n", "\n").strip()


def _paragraphs(values: Iterable[Any]) -> str:
    return "\n\n".join(filter(None, map(_text, values)))


def _finished(messages: list[Message], cells: _Cells) -> Conversation:
    """With the row's system text and tools, and without the turns after the last answer, which teach nothing."""
    answers = [n for n, message in enumerate(messages) if message.role == "assistant"]
    if not answers:
        raise Unusable("the conversation has no answer")
    answers = [n for n in answers if messages[n].weight > 0]
    if not answers:
        raise Unusable("every answer has a weight of 0")
    messages = [message for message in messages[: answers[-1] + 1] if message.content or message.role != "system"]
    for message in messages:
        if not (message.content or message.tool_calls or message.role == "tool"):
            raise Unusable(f"the {'question' if message.role == 'user' else 'answer'} is empty")
    if not any(message.role == "user" for message in messages):
        raise Unusable("the conversation has no question")
    system = _text(cells["system"])
    if system:
        own = messages.pop(0).content if messages[0].role == "system" else system
        messages.insert(0, Message("system", _paragraphs(dict.fromkeys([system, own]))))
    return Conversation(messages, _tools(cells["tools"]))


def _tools(value: Any) -> tuple[Tool, ...]:
    try:
        return as_tools(None if value in (None, "[]") else _list(value, "tools", single=True))
    except RequestError as error:
        raise Unusable(str(error).rstrip(".")) from None
