"""Messages to token ids, for serving and for training: the only place that knows how a model reads a conversation."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from papagan.errors import PapaganError, RequestError
from papagan.text import tool_prompt
from papagan.text.dialect import ANSWER, CallFields, Dialect, after_head, check_kwargs, tool_dicts
from papagan.text.messages import Message, Tool
from papagan.text.sandbox import Guard, Sandbox
from papagan.tokenizer import Tokenizer
from papagan.tokenizer.base import Markers

USER_ID = 17
ASSISTANT_ID = 18
MOST_MESSAGES = 10_000  # templates can take time that grows with the square of their number
_CONTINUE = "PapaganContinuesHere "

Kwargs = Mapping[str, Any] | None


@dataclass
class Example:
    """A conversation to learn from, up to the end token of its last learnt answer."""

    ids: list[int]
    weights: list[float]  # of the answer that each token belongs to; 0 outside answers
    answers: int = 0
    lost_reasoning: int = 0  # how many of the answers had reasoning that the template has no place for


def template_from_source(
    source: str, tokenizer: Tokenizer, end_ids: Iterable[int] = (), tool_source: str | None = None
) -> "ChatTemplate":
    if source.startswith(PapaganTemplate.SIGNATURE):
        ours = PapaganTemplate(tokenizer, tools=tool_prompt.SIGNATURE in source)
        if source.strip() in (PapaganTemplate.SIGNATURE, ours.source):  # and not a copy that someone has edited
            return ours
    return ChatTemplate(source, tokenizer, end_ids, tool_source)


class ChatTemplate:
    """A Jinja template, sandboxed. Only the markers that the template itself writes become tokens.

    `tool_source` is the template that a model has for conversations with tools, if it has a second one.
    """

    may_know_tools = True

    def __init__(
        self, source: str, tokenizer: Tokenizer, end_ids: Iterable[int] = (), tool_source: str | None = None
    ) -> None:
        self.source = source
        self.tokenizer = tokenizer
        self._tool_source = tool_source
        self._model_ends = {token for token in (*end_ids, tokenizer.eos_id) if token is not None}
        # The tokenizer finds added tokens in any text, so those that the template uses need care when they are typed.
        named = tokenizer.special_tokens.values()
        used = (piece for piece in tokenizer.added if piece in named or _can_spell(source, piece))
        self._added = Markers({piece: tokenizer.added[piece] for piece in used if self._is_marker(piece)})
        self._markers = Markers(tokenizer.control | self._added.ids)
        self._typed_added = re.compile(f"(?={self._added.pattern.pattern})")
        self._guard = Guard(self._markers.ids)
        self._sandbox = Sandbox(source, self._guard, {"bos_token": "", "eos_token": ""} | tokenizer.special_tokens)
        self.dialect = Dialect(source, self._probe, self._markers, self._model_ends)

    def prompt(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        kwargs: Kwargs = None,
    ) -> list[int]:
        """The ids after which the model writes its next answer."""
        template = self.for_conversation(messages, tools)
        if continue_final_message:
            return template.encode(template.render_open(messages, tools, kwargs))
        return template.encode(template.render(messages, tools, kwargs, add_generation_prompt))

    def examples(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        kwargs: Kwargs = None,
        limit: int | None = None,
    ) -> list[Example]:
        """Each answer with a weight, after the very prompt that would be served for it.

        Answers share an example as long as the template leaves the earlier turns as they were written. Those that
        would end past `limit` tokens are left out.
        """
        examples: list[Example] = []
        text = end = ""  # of the last example, if a later prompt can go on from its ids
        for n, message in enumerate(messages):
            if message.role != "assistant" or not message.weight:
                continue
            template = self.for_conversation(messages[: n + 1], tools)
            try:
                prompt = template.render(messages[:n], tools, kwargs, True)
            except RequestError:
                if any(earlier.role == "user" for earlier in messages[:n]):
                    raise
                continue  # a greeting before the first question, which this model could never be asked for
            example, known = Example([], []), 0
            if text and prompt.startswith(text):
                example, known = examples[-1], len(text) - len(end)
            answer, end, lost = template._answer(prompt, messages[:n], message, tools, kwargs)
            text = prompt + answer + end
            prompt_ids, ids = template.encode(prompt[known:]), template.encode(text[known:])
            answer_ids = ids[len(prompt_ids) :]
            if ids[: len(prompt_ids)] != prompt_ids:  # in the history, a token spans the joint
                text, answer_ids = "", template._encode_parts(["", *template._parts(answer + end)])
            prompt_ids = prompt_ids[1:] if example.ids else prompt_ids  # the last answer's end token is there already
            if limit is not None and len(example.ids) + len(prompt_ids) + len(answer_ids) > limit:
                break
            if not example.ids:
                examples.append(example)
            example.ids += prompt_ids + answer_ids
            example.weights += [0.0] * len(prompt_ids) + [float(message.weight)] * len(answer_ids)
            example.answers += 1
            example.lost_reasoning += lost
        return examples

    @property
    def end_ids(self) -> frozenset[int]:
        """The token with which the template ends an answer, if it has one."""
        closing = self.dialect.closing
        return frozenset() if closing is None else frozenset([self._markers.ids[closing]])

    @cached_property
    def reply_control_tokens(self) -> list[str]:
        """The control tokens by which the model marks its reasoning and calls."""
        calls = self._with_tools.dialect.calls if self._tool_source else self.dialect.calls
        text = "".join(self._reasoning_markers) + (calls or tool_prompt.BUILT_IN).text
        return [piece for piece in self._markers.pattern.findall(text) if piece in self.tokenizer.control]

    def with_tools(self) -> "ChatTemplate":
        """The template to save with a model that is tuned on tools: this one if it shows them, else one that does."""
        return self if self._tool_source else self._with_tools

    def for_conversation(self, messages: Sequence[Message], tools: Sequence[Tool]) -> "ChatTemplate":
        """The template that shows all of this conversation."""
        has_calls = any(message.tool_calls or message.role == "tool" for message in messages)
        if tools:
            return self._with_tools
        return self._with_preamble if has_calls and self.dialect.call_fields is None else self

    @cached_property
    def _with_tools(self) -> "ChatTemplate":
        if self._tool_source:
            return ChatTemplate(self._tool_source, self.tokenizer, self._model_ends)._with_tools
        return self if self.dialect.shows_tools and self.dialect.calls else self._with_preamble

    @cached_property
    def _with_preamble(self) -> "ChatTemplate":
        preamble = tool_prompt.tool_preamble(self.source, self.dialect, "en")
        return ChatTemplate(preamble + self.source, self.tokenizer, self._model_ends)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool], kwargs: Kwargs, ask: bool) -> str:
        """The conversation as text for `encode`, with typed markers hidden. `ask` adds the generation prompt."""
        check_kwargs(kwargs or {})
        if len(messages) > MOST_MESSAGES:
            raise RequestError(f"A conversation has {MOST_MESSAGES:,} messages at most.", "messages")
        has_calls = any(message.tool_calls for message in messages)
        fields = (self.dialect.call_fields if has_calls else None) or CallFields()
        try:
            variables = self._guard.hide_all({"documents": None, **(kwargs or {}), "tools": tool_dicts(tools)})
            variables["messages"] = [self._hide(message) for message in fields.dicts(self.dialect.arrange(messages))]
        except RecursionError:
            raise RequestError("The tools, calls or template arguments are nested too deeply.", "messages") from None
        return self._sandbox.render(variables | {"add_generation_prompt": ask})

    def _hide(self, message: dict[str, Any]) -> dict[str, Any]:
        hidden = {key: value if key == "role" else self._guard.hide_all(value) for key, value in message.items()}
        if message["role"] == "assistant" and message["content"]:
            for marker in self._answer_markers:  # what the model wrote as markers, it reads as markers
                hidden["content"] = hidden["content"].replace(self._guard.hide(marker), marker)
        return hidden

    def render_open(self, messages: Sequence[Message], tools: Sequence[Tool], kwargs: Kwargs) -> str:
        """As `render`, up to the end of the last message's text."""
        if not messages or messages[-1].tool_calls:
            raise RequestError("There is no final text to continue.", "continue_final_message")
        last = replace(messages[-1], content=messages[-1].content + _CONTINUE)
        text, found, rest = self.render([*messages[:-1], last], tools, kwargs, False).rpartition(_CONTINUE.strip())
        if not found:
            raise RequestError("The model's chat template leaves the final message out.", "continue_final_message")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims

    def encode(self, text: str) -> list[int]:
        return self._encode_parts(list(self._parts(text)))

    def _encode_parts(self, parts: list[str | int]) -> list[int]:
        return self.tokenizer.encode_parts(parts)

    def _parts(self, text: str) -> Iterator[str | int]:
        for part in self._markers.split(text):
            if isinstance(part, int):
                yield part
                continue
            # A cut after its first character keeps the tokenizer from matching a typed marker.
            plain = self._guard.reveal(part)
            cuts = [0, *(typed.start() + 1 for typed in self._typed_added.finditer(plain)), len(plain)]
            yield from (plain[start:end] for start, end in pairwise(cuts))

    def _answer(
        self, prompt: str, before: Sequence[Message], message: Message, tools: Sequence[Tool], kwargs: Kwargs
    ) -> tuple[str, str, bool]:
        """What the model is to write after `prompt`, its end token, and whether its reasoning is lost."""
        reasoning, thought, content = self.dialect.reasoning, message.reasoning.strip(), message.content
        if reasoning and not thought and reasoning.end in content:
            thought, _, content = content.partition(reasoning.end)
            thought, content = thought.replace(reasoning.start, "").strip(), content.lstrip()
        thought = self._guard.hide_all(thought)
        state = reasoning.state_after(prompt) if reasoning else "closed"
        whole = self.render([*before, message], tools, kwargs, False)
        answer, lost = whole[len(prompt) :], False
        if not whole.startswith(prompt) or (thought and answer.count(thought) <= content.count(thought)):
            # The template writes a past answer otherwise than the model is asked for it.
            head = self.render([*before, ANSWER], tools, kwargs, False).rpartition(ANSWER.content)[0]
            bare = replace(message, content=content, reasoning="")
            answer = after_head(head, self.render([*before, bare], tools, kwargs, False))
            if reasoning and (state == "open" or (state == "possible" and thought)):
                opening = "" if state == "open" else f"{reasoning.start}\n"
                answer = f"{opening}{thought}\n{reasoning.end}\n\n{answer.lstrip()}"
            lost = bool(thought) and state == "closed"
        answer, end = self.dialect.up_to_end(answer)
        if content.strip() and not answer.strip():
            raise RequestError("The chat template leaves the answers out.", "messages")
        end = end or self.dialect.closing or self.tokenizer.special_tokens.get("eos_token")
        if end not in self._markers.ids:
            raise RequestError("Neither the chat template nor the tokenizer has a token to end an answer.", "messages")
        return answer, end, lost

    @property
    def _reasoning_markers(self) -> list[str]:
        reasoning = self.dialect.reasoning
        return [reasoning.start, reasoning.end] if reasoning else []

    @cached_property
    def _answer_markers(self) -> list[str]:
        calls = self.dialect.calls
        return self._reasoning_markers + (self._added.pattern.findall(calls.text) if calls else [])

    def _is_marker(self, added_piece: str) -> bool:
        """Vocabularies also add runs of spaces and plain words."""
        return len(added_piece.strip()) > 1 and not added_piece.strip().isalnum()

    def _probe(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None, ask: bool) -> str:
        variables = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": ask}
        return self._guard.reveal(self._sandbox.render(variables))


def _can_spell(source: str, piece: str) -> bool:
    """A template may put a marker together around a message's role."""
    return all(part in source for part in re.split("(?i)system|user|assistant|tool", piece))


class PapaganTemplate(ChatTemplate):
    """`bos`, then `17 question 18 answer eos` for each turn. System text opens the first question."""

    SIGNATURE = "{#- papagan turn template, version 1 -#}"

    def __init__(self, tokenizer: Tokenizer, *, tools: bool = False) -> None:
        if tokenizer.bos_id is None or tokenizer.eos_id is None or tokenizer.vocab_size <= ASSISTANT_ID:
            raise PapaganError("Papağan's template needs a tokenizer with BOS, EOS and role pieces at ids 17 and 18.")
        roles = [tokenizer.pieces[USER_ID], tokenizer.pieces[ASSISTANT_ID]]
        if any(piece not in tokenizer.control and piece not in tokenizer.added for piece in roles):
            raise PapaganError(
                f"Papağan's template needs role pieces at ids 17 and 18, but here they are text: {roles}."
            )
        user, assistant = (json.dumps(piece, ensure_ascii=False) for piece in roles)
        turns = (
            "{%- set ns = namespace(system='', open=false) -%}"
            "{%- for m in messages if m.role in ['system', 'developer'] and m.content -%}"
            "{%- set ns.system = ns.system + m.content + '\\n\\n' -%}"
            "{%- endfor -%}"
            "{{- bos_token -}}"
            "{%- for m in messages if m.role in ['user', 'assistant'] -%}"
            "{%- if m.role == 'user' -%}"
            "{{- ('\\n\\n' if ns.open else " + user + ") + ns.system + m.content -}}"
            "{%- set ns.system = '' -%}"
            "{%- else -%}"
            "{{- " + assistant + " + m.content + eos_token -}}"
            "{%- endif -%}"
            "{%- set ns.open = m.role == 'user' -%}"
            "{%- endfor -%}"
            "{%- if add_generation_prompt -%}{{- " + assistant + " -}}{%- endif -%}"
        )
        preamble = tool_prompt.tool_preamble(turns, PapaganTemplate(tokenizer).dialect, "tr") if tools else ""
        super().__init__(self.SIGNATURE + preamble + turns, tokenizer)
        # We made these models, so we know: only one that was tuned on tools has them in its template.
        self.may_know_tools = tools

    @cached_property
    def _with_preamble(self) -> ChatTemplate:
        return PapaganTemplate(self.tokenizer, tools=True)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool], kwargs: Kwargs, ask: bool) -> str:
        if not any(message.role == "user" for message in messages):
            raise RequestError("This model's template needs at least one user message.", "messages")
        return super().render(messages, tools, kwargs, ask)

    def _is_marker(self, added_piece: str) -> bool:
        return self.tokenizer.added[added_piece] in (USER_ID, ASSISTANT_ID) or super()._is_marker(added_piece)

    def _encode_parts(self, parts: list[str | int]) -> list[int]:
        """Each question and answer is encoded as a text of its own."""
        runs = groupby(parts, lambda part: isinstance(part, int))
        return [token for _, run in runs for token in self.tokenizer.encode_parts(list(run))]
