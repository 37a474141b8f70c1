"""One turn of a served conversation: the prompt, and how the answer is constrained and read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

from papagan.errors import RequestError
from papagan.text.dialect import QUESTION
from papagan.text.messages import Message, Tool, as_tools
from papagan.text.parser import ReplyParser
from papagan.text.templates import ChatTemplate, Kwargs
from papagan.text.tools import ReplyFormat, Schema
from papagan.tokenizer import common_prefix

ToolChoice = Literal["auto", "none", "required"] | tuple[Literal["function"], str]


class Turn:
    def __init__(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        tool_choice: ToolChoice = "auto",
        parallel_calls: bool = True,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        kwargs: Kwargs = None,
        context: int | None = None,
    ) -> None:
        callable_tools = _callable_tools(as_tools(tools), tool_choice, template)
        if callable_tools and tool_choice == "auto" and context and _crowds_out(template, tools, context):
            callable_tools = ()
        self._tools = tools if callable_tools else ()
        self._template = template = template.for_conversation(messages, self._tools)
        self._messages, self._kwargs = messages, kwargs
        if continue_final_message:
            text = template.render_open(messages, self._tools, kwargs)
        else:
            text = template.render(messages, self._tools, kwargs, add_generation_prompt)
        self.prompt = template.encode(text)

        reasoning = template.dialect.reasoning
        state = reasoning.state_after(text) if reasoning else "closed"
        begun = messages[-1].content if continue_final_message else ""
        if reasoning and begun.strip():
            state = "open" if begun.rfind(reasoning.start) > begun.rfind(reasoning.end) else "closed"
        self._reply = ReplyFormat(None if state == "closed" else reasoning, reasoning_open=state == "open")
        if callable_tools:
            if template.dialect.calls is None:
                raise RequestError("The model's chat template leaves answers out, so it cannot call tools.", "tools")
            self._reply = replace(
                self._reply,
                calls=template.dialect.calls,
                tools=callable_tools,
                call_required=tool_choice != "auto",
                parallel_calls=parallel_calls and isinstance(tool_choice, str),
            )

    @property
    def calls_possible(self) -> bool:
        return self._reply.calls is not None

    @cached_property
    def shared_prefix(self) -> int:
        """How many of the prompt's tokens are the same in any conversation with this system text and these tools."""
        systems = takewhile(lambda message: message.role == "system", self._messages)
        try:
            text = self._template.render([*systems, QUESTION], self._tools, self._kwargs, True)
        except RequestError:
            return 0
        return common_prefix(self._template.encode(text.partition(QUESTION.content)[0]), self.prompt)

    def grammar(self, answer: str | None = None, adapt: Callable[[Schema], Schema] = dict) -> str | None:
        """For llguidance. `answer` is the grammar of the answer's text, and `adapt` prepares each tool's schema."""
        return self._reply.grammar(answer, adapt)

    def parser(self) -> ReplyParser:
        return ReplyParser(self._reply)


def _callable_tools(tools: tuple[Tool, ...], choice: ToolChoice, template: ChatTemplate) -> tuple[Tool, ...]:
    if choice == "none":
        return ()
    if choice == "auto":
        # Clients send tools unasked, and their description only confuses a model that has never seen one.
        return tools if template.may_know_tools else ()
    if choice == "required":
        if not tools:
            raise RequestError("tool_choice is 'required', but there are no tools.", "tool_choice")
        return tools
    if not isinstance(choice, tuple):
        raise RequestError(f"tool_choice is auto, none, required or a function, not {choice!r:.50}.", "tool_choice")
    named = tuple(tool for tool in tools if tool.name == choice[1])
    if not named:
        raise RequestError(f"tool_choice names {choice[1]!r:.150}, which is not among the tools.", "tool_choice")
    return named


def _crowds_out(template: ChatTemplate, tools: Sequence[Tool], context: int) -> bool:
    """Whether tools that the model's template does not ask for would leave it no room to chat."""
    if template.with_tools() is template:
        return False
    return len(template.prompt([QUESTION], tools=tools)) > context * 3 // 4
