"""What a chat template can show and how, found by rendering made-up conversations."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from papagan.errors import RequestError
from papagan.text.messages import Message, Tool, ToolCall
from papagan.text.tools import CALL_ID, TAG, CallFormat, ReasoningFormat
from papagan.tokenizer import common_prefix
from papagan.tokenizer.base import Markers

# Renders messages and tools, as dicts, with or without the generation prompt.
Render = Callable[[list[dict[str, Any]], list[dict[str, Any]] | None, bool], str]

QUESTION, ANSWER = Message("user", "PapaganQuestion"), Message("assistant", "PapaganAnswer")
_SYSTEMS = [Message("system", "PapaganFirstRule"), Message("system", "PapaganSecondRule")]
_THOUGHT = "PapaganThought"
_ARGUMENTS = {"papagan_key": "PapaganValue"}
_SCHEMA = {"type": "object", "properties": {"papagan_key": {"type": "string", "description": "A key."}}}
_TOOLS = [Tool(f"papagan_{name}", "PapaganTool", _SCHEMA | {"required": list(_ARGUMENTS)}) for name in ("one", "two")]
_CALLS = [ToolCall(tool.name, json.dumps(_ARGUMENTS), f"call_PapaganId{n}") for n, tool in enumerate(_TOOLS)]
_RESULT = Message("tool", "PapaganResult", tool_call_id=_CALLS[0].id)
_THINK_END = re.compile(r"</[\w:]*think\w*>|\[/THINK\]")
_UNFINISHED_TAG = re.compile(r"(?:<[^<>\s]*|\[/?[A-Za-z_]*)\Z")


@dataclass(frozen=True)
class CallFields:
    """Templates disagree on how calls are handed to them."""

    arguments_as_text: bool = False
    null_content: bool = False  # beside calls, where there is no text
    short_ids: bool = False  # nine letters and digits

    def id(self, given: str) -> str:
        if not self.short_ids or (len(given) == 9 and given.isalnum()):
            return given
        return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]

    def dicts(self, messages: Iterable[Message]) -> list[dict[str, Any]]:
        dicts = []
        unanswered: list[ToolCall] = []
        for message in messages:
            fields: dict[str, Any] = {"role": message.role, "content": message.content}
            if message.reasoning:
                fields |= {"reasoning_content": message.reasoning, "thinking": message.reasoning}
            if message.tool_calls:
                unanswered = list(message.tool_calls)
                fields["tool_calls"] = [self._call(call) for call in message.tool_calls]
                if self.null_content and not message.content:
                    fields["content"] = None
            if message.role == "tool":
                fields["tool_call_id"] = self.id(message.tool_call_id)
                answered = next((call for call in unanswered if message.tool_call_id in (call.id, "")), None)
                if answered:
                    unanswered.remove(answered)
                    fields["name"] = answered.name
            dicts.append(fields)
        return dicts

    def _call(self, call: ToolCall) -> dict[str, Any]:
        try:
            arguments = json.loads(call.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            arguments = call.arguments  # as another server's model, or an answer that was cut off, wrote them
        if self.arguments_as_text and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return {"id": self.id(call.id), "type": "function", "function": {"name": call.name, "arguments": arguments}}


def tool_dicts(tools: Sequence[Tool]) -> list[dict[str, Any]] | None:
    functions = [{"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in tools]
    return [{"type": "function", "function": function} for function in functions] or None


def after_head(head: str, text: str) -> str:
    """`text` from where it parts from `head`, or from the start of the marker in which it does."""
    shared = len(head) if text.startswith(head) else common_prefix(head, text)
    unfinished = _UNFINISHED_TAG.search(text, max(0, shared - 64), shared) if shared < len(head) else None
    return text[unfinished.start() if unfinished else shared :]


class Dialect:
    def __init__(self, source: str, render: Render, markers: Markers, end_ids: Collection[int]) -> None:
        self._source, self._render, self._markers, self._model_ends = source, render, markers, end_ids

    def _try(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        fields: CallFields | None = None,
        ask: bool = False,
    ) -> str:
        """Empty where the template refuses."""
        try:
            return self._render((fields or CallFields()).dicts(messages), tool_dicts(tools), ask)
        except RequestError:
            return ""

    def _shows(self, *messages: Message) -> bool:
        text = self._try(messages, ask=True)
        return all(message.content in text for message in messages if message.role == "system")

    @cached_property
    def system_messages(self) -> str:
        """Where they may stand: `anywhere`, `opening` the conversation, as the `first` message, or `nowhere`."""
        if not self._shows(_SYSTEMS[0], QUESTION):
            return "nowhere" if self._try([QUESTION], ask=True) else "anywhere"
        if not self._shows(*_SYSTEMS, QUESTION):
            return "first"
        return "anywhere" if self._shows(_SYSTEMS[0], QUESTION, ANSWER, _SYSTEMS[1], QUESTION) else "opening"

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        """With the system texts joined and moved to where the template shows them."""
        systems = [message for message in messages if message.role == "system"]
        at_start = list(messages[: len(systems)]) == systems
        allowed = {"anywhere": True, "opening": at_start, "first": at_start and len(systems) == 1}
        if not systems or allowed.get(self.system_messages):
            return list(messages)
        texts = [message.content for message in systems if message.content]
        others = [message for message in messages if message.role != "system"]
        if self.system_messages != "nowhere":
            return [Message("system", "\n\n".join(texts)), *others]
        if others and others[0].role == "user":
            texts.append(others.pop(0).content)
        return [Message("user", "\n\n".join(texts)), *others]

    @cached_property
    def closing(self) -> str | None:
        """The marker that ends an answer, which a base model may not list among its end tokens."""
        text = self._try([QUESTION, ANSWER, QUESTION], ask=True)
        gap = text.partition(ANSWER.content)[2].partition(QUESTION.content)[0]
        found = self._markers.pattern.findall(gap)
        known = [marker for marker in found if self._markers.ids[marker] in self._model_ends]
        if known:
            return known[0]
        if not found or not gap.lstrip().startswith(found[0]):
            return None
        # Some templates close the reasoning with it too, and a model must not be stopped there.
        return None if found[0] in self._thinking.partition(_THOUGHT)[2].partition(ANSWER.content)[0] else found[0]

    def up_to_end(self, answer: str) -> tuple[str, str | None]:
        """A rendered answer without what closes the turn, and the end token among that."""
        for marker in self._markers.pattern.finditer(answer):
            if marker[0] == self.closing or self._markers.ids[marker[0]] in self._model_ends:
                return answer[: marker.start()], marker[0]
        return answer.removesuffix(self._tail), None

    @cached_property
    def _tail(self) -> str:
        return self._try([QUESTION, ANSWER]).partition(ANSWER.content)[2]

    @cached_property
    def _thinking(self) -> str:
        return self._try([QUESTION, replace(ANSWER, reasoning=_THOUGHT)])

    @cached_property
    def reasoning(self) -> ReasoningFormat | None:
        around = re.search(rf"({TAG.pattern})\s*{_THOUGHT}\s*({TAG.pattern})", self._thinking)
        if around and around[1] not in self._try([QUESTION]):
            return ReasoningFormat(around[1], around[2])
        end = _THINK_END.search(self._source)  # of a template that only cuts reasoning out
        return ReasoningFormat(end[0].replace("/", ""), end[0]) if end else None

    @cached_property
    def shows_tools(self) -> bool:
        return _TOOLS[0].description in self._try([QUESTION], _TOOLS, ask=True)

    @cached_property
    def call_fields(self) -> CallFields | None:
        """None if the template does not show calls and their results."""
        history = [QUESTION, Message("assistant", "", tool_calls=(_CALLS[0],)), _RESULT]
        showing = {}
        for short_ids, as_text, null_content in product((False, True), repeat=3):
            fields = CallFields(as_text, null_content, short_ids)
            text = self._try(history, _TOOLS, fields, ask=True)
            if _ARGUMENTS["papagan_key"] in text and _RESULT.content in text:
                # Best is no Python dict, then arguments that the template lays out, then no empty answer beside them.
                showing[fields] = (str(_ARGUMENTS) in text, as_text, short_ids, len(text))
        return min(showing, key=showing.__getitem__, default=None)

    @cached_property
    def calls(self) -> CallFormat | None:
        """None unless a call is its name and then its arguments as JSON."""
        one = self._written(_CALLS[:1])
        if len(one) != 3 or not one[0]:
            return None
        start, middle, end = one
        two = self._written(_CALLS)
        parallel = len(two) == 5 and (two[0], two[1], two[3], two[4]) == (start, middle, middle, end)
        return CallFormat(start, middle, two[2] if parallel else None, end)

    def _written(self, calls: Sequence[ToolCall]) -> list[str]:
        """The texts around the names and arguments in an answer that makes these calls."""
        if self.call_fields is None:
            return []
        head = self._try([QUESTION, ANSWER], _TOOLS).partition(ANSWER.content)[0]
        whole = self._try([QUESTION, Message("assistant", "", tool_calls=tuple(calls))], _TOOLS, self.call_fields)
        text = self.up_to_end(after_head(head, whole))[0]
        if self.reasoning:
            text = text.rpartition(self.reasoning.end)[2]
        for call in calls:
            text = text.replace(self.call_fields.id(call.id), CALL_ID)
        arguments = r'\{\s*"papagan_key":\s*"PapaganValue"\s*\}'
        found = re.fullmatch("(.*)" + "".join(f"{call.name}(.*){arguments}(.*)" for call in calls), text.strip(), re.S)
        parts = list(found.groups()) if found else []
        return [] if any("papagan" in part.lower() for part in parts) else parts


def check_kwargs(kwargs: Mapping[str, Any]) -> None:
    for name in kwargs:
        if name in ("messages", "tools", "add_generation_prompt", "continue_final_message", "chat_template"):
            raise RequestError(f"{name} cannot be set among the chat template's arguments.", "chat_template_kwargs")
