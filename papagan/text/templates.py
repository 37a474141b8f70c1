"""Messages to token ids and a loss mask: the only place that knows what a conversation looks like to a model."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from papagan.errors import PapaganError, RequestError
from papagan.text.messages import Message
from papagan.tokenizer import Tokenizer, clean_text, common_prefix

USER_ID = 17
ASSISTANT_ID = 18


class ChatTemplate(ABC):
    source: str  # Jinja that gives other programs the same prompt

    @abstractmethod
    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """The ids after which the model writes its next answer."""

    @abstractmethod
    def example(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        """A whole conversation for training. The mask is true on the answers' tokens and their end tokens."""


def template_from_source(source: str, tokenizer: Tokenizer, end_ids: Iterable[int] = ()) -> ChatTemplate:
    if source.startswith(PapaganTemplate.SIGNATURE):
        return PapaganTemplate(tokenizer)
    return JinjaTemplate(source, tokenizer, end_ids)


class PapaganTemplate(ChatTemplate):
    """`bos`, then `17 question 18 answer eos` for each turn. System text opens the first question."""

    SIGNATURE = "{#- papagan turn template, version 1 -#}"

    def __init__(self, tokenizer: Tokenizer) -> None:
        if tokenizer.bos_id is None or tokenizer.eos_id is None or tokenizer.vocab_size <= ASSISTANT_ID:
            raise PapaganError("Papağan's template needs a tokenizer with BOS, EOS and role pieces at ids 17 and 18.")
        self._tokenizer, self._bos, self._eos = tokenizer, tokenizer.bos_id, tokenizer.eos_id
        self._roles = {tokenizer.pieces[token]: token for token in (USER_ID, ASSISTANT_ID)}
        if any(piece not in tokenizer.control and piece not in tokenizer.added for piece in self._roles):
            raise PapaganError(
                f"Papağan's template needs role pieces at ids 17 and 18, but here they are text: {list(self._roles)}."
            )
        user, assistant = (json.dumps(piece, ensure_ascii=False) for piece in self._roles)
        self.source = self.SIGNATURE + (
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

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        return [*self.example(messages)[0], ASSISTANT_ID]

    def example(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        ids, mask = [self._bos], [False]
        for role, text in self._turns(messages):
            answer = role == "assistant"
            body = self._encode(text) + [self._eos] * answer
            ids += [ASSISTANT_ID if answer else USER_ID, *body]
            mask += [False] + [answer] * len(body)
        return ids, mask

    @staticmethod
    def _turns(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
        """Questions in a row become one, parted by blank lines."""
        if not any(message.role == "user" for message in messages):
            raise RequestError("This model's template needs at least one user message.", "messages")
        system = [message.content for message in messages if message.role == "system" and message.content]
        question: list[str] = []
        for message in messages:
            if message.role == "user":
                question += [*system, message.content]
                system = []
            elif message.role == "assistant":
                if question:
                    yield "user", "\n\n".join(question)
                yield "assistant", message.content
                question = []
        if question:
            yield "user", "\n\n".join(question)

    def _encode(self, text: str) -> list[int]:
        """A tokenizer may match its role pieces in text; a cut after their first character prevents that."""
        matched = [piece for piece in self._roles if piece in self._tokenizer.added]
        cuts = "|".join(f"(?<={re.escape(piece[0])})(?={re.escape(piece[1:])})" for piece in matched)
        return self._tokenizer.encode_parts(re.split(cuts, clean_text(text)) if matched else [text])


class JinjaTemplate(ChatTemplate):
    """A model's own template, sandboxed. Only the markers that the template itself writes become control tokens."""

    # Lone surrogates: cleaned text never holds one, so they can mark places in it.
    _TYPED = "\ud800"
    _ANSWER = "\ud801"

    def __init__(self, source: str, tokenizer: Tokenizer, end_ids: Iterable[int] = ()) -> None:
        self.source = source
        self._tokenizer = tokenizer
        self._end_ids = {*end_ids, tokenizer.eos_id}
        self._matched = {piece for piece in tokenizer.added if len(piece.strip()) > 1 and piece in source}
        self._markers = tokenizer.control | {piece: tokenizer.added[piece] for piece in self._matched}
        spellings = "|".join(map(re.escape, sorted(self._markers, key=len, reverse=True))) or "(?!)"
        self._marker = re.compile(f"({spellings})")
        self._marker_start = re.compile(f"(?=(?:{spellings}))(?s:.)")
        self._beginnings = {marker[:n] for marker in self._markers for n in range(1, len(marker))}
        self._longest = max(map(len, self._markers), default=0)
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        variables: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
        for name, token in (("bos_token", tokenizer.bos_id), ("eos_token", tokenizer.eos_id)):
            variables[name] = "" if token is None else tokenizer.pieces[token]
        try:
            self._template = environment.from_string(source, variables)
        except jinja2.TemplateError as error:
            raise PapaganError(f"The chat template is not valid Jinja: {error}") from None

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        return self._encode(self._render(self._guarded(messages), add_generation_prompt=True))

    def example(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        marked = [self._mark_answer(message) for message in self._guarded(messages)]
        stretches = self._render(marked, add_generation_prompt=False).split(self._ANSWER)
        ids = self._encode("".join(stretches))
        mask = [False] * len(ids)
        for count in range(1, len(stretches)):
            before = self._encode("".join(stretches[:count]))
            start = common_prefix(before, ids)
            end = next((i for i in range(start, len(ids)) if ids[i] in self._end_ids), None)
            if end is None:
                raise RequestError("The chat template puts no end token after an answer.", "messages")
            mask[start : end + 1] = [True] * (end + 1 - start)
        return ids, mask

    def _mark_answer(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        text = message.content.lstrip()  # after the white space, which a template may trim
        return replace(message, content=message.content.removesuffix(text) + self._ANSWER + text)

    def _guarded(self, messages: Sequence[Message]) -> list[Message]:
        """Break every marker that a message spells, and one that its end begins and the next text could finish."""
        guarded = []
        for message in messages:
            text = self._marker_start.sub(rf"\g<0>{self._TYPED}", clean_text(message.content))
            end = len(text.rstrip())
            for start in reversed(range(max(0, end - self._longest), end)):
                if text[start:end] in self._beginnings:
                    text = text[:end] + self._TYPED + text[end:]
                    break
            guarded.append(replace(message, content=text))
        return guarded

    def _render(self, messages: Sequence[Message], *, add_generation_prompt: bool) -> str:
        plain = [{"role": message.role, "content": message.content} for message in messages]
        try:
            return self._template.render(messages=plain, add_generation_prompt=add_generation_prompt)
        except (jinja2.TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise RequestError(f"The model's chat template refused these messages: {error}", "messages") from None

    def _encode(self, text: str) -> list[int]:
        parts: list[str | int] = []
        for n, piece in enumerate(self._marker.split(text)):
            if n % 2:
                parts.append(self._markers[piece])
            elif any(marker in piece.replace(self._TYPED, "") for marker in self._matched):
                parts += piece.split(self._TYPED)  # the tokenizer would match these by itself
            elif plain := piece.replace(self._TYPED, ""):
                parts.append(plain)
        return self._tokenizer.encode_parts(parts)


class _GenerationTag(Extension):
    """transformers lets templates wrap answers in `{% generation %}`; it changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
