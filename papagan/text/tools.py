"""How a model writes its reasoning and its tool calls, and the grammar that holds it to that."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from papagan.text.messages import Tool

# With free white space, a weak model can write nothing else until it runs out of tokens.
JSON_LAYOUT = {"whitespace_flexible": False, "whitespace_pattern": None, "item_separator": ", ", "key_separator": ": "}
# What looks like a marker, whether or not the vocabulary has it as one token.
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Za-z_]+\]")
CALL_ID = "\0"  # in a format, where the model writes an id of its own choice
CALL_ID_PATTERN = "[A-Za-z0-9_-]{1,64}"
_ANY = "/(?s:.*)/"
_SPACE = r"/[ \n]{0,4}/"

Schema = Mapping[str, Any]


@dataclass(frozen=True)
class CallFormat:
    """`start` name `middle` arguments, then `between` name `middle` arguments for each further call, then `end`."""

    start: str
    middle: str
    between: str | None  # None where a turn holds one call
    end: str

    @property
    def trigger(self) -> str:
        """The text by which calls are known to begin."""
        tag = TAG.match(self.start)
        return tag[0] if tag else self.start.partition(CALL_ID)[0]

    @property
    def bare(self) -> bool:
        """Whether calls are plain JSON, and so can only be the whole answer."""
        return self.start.startswith(("{", "[")) and not TAG.match(self.start)

    @property
    def text(self) -> str:
        return self.start + self.middle + (self.between or "") + self.end


@dataclass(frozen=True)
class ReasoningFormat:
    start: str
    end: str

    def state_after(self, prompt: str) -> Literal["open", "closed", "possible"]:
        """A prompt may begin the reasoning for the model, or end it so that there is none."""
        prompt = prompt.rstrip()
        return "open" if prompt.endswith(self.start) else "closed" if prompt.endswith(self.end) else "possible"


@dataclass(frozen=True)
class ReplyFormat:
    """What one answer may hold."""

    reasoning: ReasoningFormat | None = None
    reasoning_open: bool = False  # the prompt has begun it
    calls: CallFormat | None = None
    tools: Sequence[Tool] = ()
    call_required: bool = False
    parallel_calls: bool = True

    def grammar(self, answer: str | None = None, adapt: Callable[[Schema], Schema] = dict) -> str | None:
        """For llguidance. `answer` is the grammar of the answer's text, and `adapt` prepares each tool's schema."""
        if self.calls is None and (answer is None or self.reasoning is None):
            return answer
        rules = {"start": "body", **self._body(answer is not None)}
        if self.reasoning is not None:
            opening = "" if self.reasoning_open else f"{_SPACE} {_quote(self.reasoning.start)} "
            rules["start"] = "reasoning body" if self.reasoning_open else "reasoning? body"
            rules["reasoning[lazy]"] = f"{opening}{_ANY} {_quote(self.reasoning.end)}"
            if answer is not None or self.call_required:
                rules["start"] = r"reasoning /\n{1,2}/? body" + ("" if self.reasoning_open else " | body")
        if self.calls is not None:
            rules |= self._calls(self.calls, adapt)
        lines = [f"{name}: {rule}" for name, rule in rules.items()]
        grammars = [{"name": "reply", "lark_grammar": "\n".join(lines)}]
        if answer is not None and not self.call_required:
            first, *others = json.loads(answer)["grammars"] if answer.startswith("{") else [{"lark_grammar": answer}]
            grammars += [first | {"name": "answer"}, *others]
        return json.dumps({"grammars": grammars})

    def _body(self, constrained: bool) -> dict[str, str]:
        """The rules for what follows the reasoning, up to the end of the calls' trigger."""
        if self.calls is None:
            return {"body": "@answer"}
        trigger = _quote(self.calls.trigger)
        if self.call_required:
            return {"body": f"{trigger} calls"}
        if constrained:
            # The lexer cannot go back, so a bare call's bracket must be read as it is in any other JSON.
            bracket, rest = self.calls.trigger[:1], self.calls.trigger[1:]
            opening = f"{_quote(bracket)} {_literal(rest)}" if self.calls.bare else trigger
            return {"body": f"{opening} calls | @answer"}
        # A marker inside the reasoning is only text, so the answer's text must not match what the reasoning does.
        no_reasoning = f" & ~(/\\s*/ {_quote(self.reasoning.start)} {_ANY})" if self.reasoning else ""
        if self.calls.bare:
            text = f"{_ANY} & ~(/\\s*/ {trigger} {_ANY})"
            return {"body": "TEXT | head calls", "TEXT": text + no_reasoning, "head[lazy]": f"{_SPACE} {trigger}"}
        return {"body": "TEXT | head calls", "TEXT": _ANY + no_reasoning, "head[lazy]": f"TEXT {trigger}"}

    def _calls(self, calls: CallFormat, adapt: Callable[[Schema], Schema]) -> dict[str, str]:
        more = f"({_literal(calls.between)} call)*" if self.parallel_calls and calls.between else ""
        rules = {"calls": f"{_literal(calls.start.removeprefix(calls.trigger))} call {more} {_literal(calls.end)}"}
        heads = [_literal(tool.name + calls.middle) for tool in self.tools]
        rules["call"] = " | ".join(f"{head} arguments_{n}" for n, head in enumerate(heads))
        for n, tool in enumerate(self.tools):
            options = JSON_LAYOUT | {"lenient": not tool.strict}
            rules[f"arguments_{n}"] = "%json " + json.dumps({**adapt(_arguments_schema(tool)), "x-guidance": options})
        return rules


def _arguments_schema(tool: Tool) -> Schema:
    """A function takes no arguments but those that it declares, unless its schema says so."""
    schema = {"type": "object", **tool.parameters}
    declared, required = schema.get("properties", {}), schema.get("required", [])
    composed = any(key in schema for key in ("$ref", "allOf", "anyOf", "oneOf", "patternProperties"))
    if composed or not isinstance(declared, Mapping) or not isinstance(required, list):
        return schema
    if all(isinstance(name, str) and name in declared for name in required):
        schema.setdefault("additionalProperties", False)
    return schema


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _literal(text: str) -> str:
    return f" /{CALL_ID_PATTERN}/ ".join(_quote(part) if part else "" for part in text.split(CALL_ID))
