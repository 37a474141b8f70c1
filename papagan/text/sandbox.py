"""Jinja in transformers' dialect, rendered so that typed text can be told from the template's own.

In typed text, each character that opens or closes a marker is swapped for a lone surrogate, which cleaned text never
holds. So only what the template wrote can spell a marker. The template still sees the true text: lengths are
unchanged, and comparisons and string methods look through the swap.
"""

import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from papagan.errors import PapaganError, RequestError
from papagan.tokenizer import clean_text

_SURROGATES = range(0xD800, 0xE000)
_SIGN = re.compile(r"[^\w\s]")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda left, right: left in right,
    "notin": lambda left, right: left not in right,
}
_QUERIES = {"startswith", "endswith", "find", "rfind", "index", "rindex", "count"}
_CUTS = {"split", "rsplit", "partition", "rpartition", "replace"}
_TRIMS = {"strip", "lstrip", "rstrip", "removeprefix", "removesuffix"}
_RENDER_ERRORS = (jinja2.TemplateError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError)


class Guard:
    def __init__(self, markers: Iterable[str]) -> None:
        signs = {marker: _SIGN.findall(marker) for marker in markers}
        edges = {found[place] for found in signs.values() if found for place in (0, -1)}
        # A marker that is a plain word is hidden only where it is spelt: swapped letters would hide the keys of dicts.
        words = [marker for marker, found in signs.items() if not found]
        self._word_start = re.compile(f"(?={'|'.join(map(re.escape, words))})(?s:.)") if words else None
        self._swaps = dict(zip(sorted(edges | {word[0] for word in words}), map(chr, _SURROGATES), strict=False))
        self._hide = str.maketrans({edge: self._swaps[edge] for edge in edges})
        self._reveal = str.maketrans({hidden: plain for plain, hidden in self._swaps.items()})

    def hide(self, text: str) -> str:
        hidden = text.translate(self._hide)
        if self._word_start:
            hidden = self._word_start.sub(lambda letter: self._swaps[letter[0]], hidden)
        return text if hidden == text else _Typed(hidden, self)

    def reveal(self, text: str) -> str:
        return text if text.isascii() else text.translate(self._reveal)

    def hide_all(self, value: Any) -> Any:
        """JSON data, with every text in it cleaned and hidden."""
        return _map_texts(lambda text: self.hide(clean_text(text)), value)

    def reveal_all(self, value: Any) -> Any:
        return _map_texts(self.reveal, value)


class _Typed(str):
    """Hidden text that stays so when a template prints the dict that holds it."""

    _guard: Guard

    def __new__(cls, hidden: str, guard: Guard) -> "_Typed":
        text = super().__new__(cls, hidden)
        text._guard = guard
        return text

    def __repr__(self) -> str:
        return self._guard.hide(repr(self._guard.reveal(self)))


def _map_texts(function: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str):
        return function(value)
    if isinstance(value, Mapping):
        return {_map_texts(function, key): _map_texts(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_texts(function, item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


class Sandbox(ImmutableSandboxedEnvironment):
    """One compiled template."""

    def __init__(self, source: str, guard: Guard, variables: Mapping[str, str]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
        self._guard = guard
        self.filters |= {"tojson": self._to_json, "replace": self._replace, "compare_revealed": self._compare}
        functions = {"raise_exception": _refuse, "strftime_now": lambda layout: datetime.now().strftime(layout)}
        try:
            tree = _RevealComparisons().visit(self.parse(source))
            self._template = self.from_string(tree.set_environment(self), {**variables, **functions})
        except jinja2.TemplateError as error:
            raise PapaganError(f"The chat template is not valid Jinja: {error}") from None

    def render(self, variables: Mapping[str, Any]) -> str:
        """Typed text in `variables` has been through the guard, and is still hidden in the result."""
        try:
            return self._template.render(variables)
        except (*_RENDER_ERRORS, RecursionError) as error:
            reason = self._guard.reveal(str(error))[:500]
            raise RequestError(f"The model's chat template refused these messages: {reason}", "messages") from None

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        text, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if isinstance(text, str) and arguments and arguments[0] and name in _QUERIES | _CUTS | _TRIMS:
            named = [value for key, value in options.items() if not key.startswith("_")]  # Jinja adds its own
            return self._string_method(text, name, *arguments, *named)
        return super().call(context, function, *arguments, **options)

    def _string_method(self, text: str, name: str, sought: Any, *rest: Any) -> Any:
        """Run it on the true text, and cut the hidden text at the same places."""
        if name == "replace":
            return rest[0].join(self._string_method(text, "split", sought, *rest[1:]))
        plain, sought = self._guard.reveal(text), self._guard.reveal_all(sought)
        result = getattr(plain, name)(sought, *rest)
        if name in _QUERIES:
            return result
        if name in _TRIMS:
            trims_left = {"strip": plain.lstrip(sought), "lstrip": result, "removeprefix": result}
            start = len(plain) - len(trims_left.get(name, plain))
            return text[start : start + len(result)]
        parts, start = [], 0
        for part in result:
            parts.append(text[start : start + len(part)])
            start += len(part) + (len(sought) if name.endswith("split") else 0)
        return parts

    def _replace(self, text: Any, old: Any, new: Any, count: int | None = None) -> str:
        return self._string_method(str(text), "replace", str(old), str(new), -1 if count is None else count)

    def _compare(self, left: Any, name: str, right: Any) -> bool:
        if isinstance(left, str) and isinstance(right, str):
            left, right = self._guard.reveal(left), self._guard.reveal(right)
        return _COMPARISONS[name](left, right)

    def _to_json(self, value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
        text = json.dumps(self._guard.reveal_all(value), ensure_ascii=ensure_ascii, indent=indent, **options)
        return self._guard.hide(text)


class _RevealComparisons(NodeTransformer):
    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1 or node.ops[0].op not in _COMPARISONS:
            return node
        arguments = [nodes.Const(node.ops[0].op), node.ops[0].expr]
        return nodes.Filter(node.expr, "compare_revealed", arguments, [], None, None).set_lineno(node.lineno)


class _GenerationTag(Extension):
    """transformers lets templates wrap answers in `{% generation %}`; it changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
