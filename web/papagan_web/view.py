"""The page's words, and HTML made from text that nobody vouches for.

Gradio's Chatbot and Markdown parse HTML in their text whatever their settings. So all that users and models write
is drawn by the escaping macros of `assets/parts.html`, into `panel`s.
"""

import re
import tomllib
import unicodedata
from importlib.resources import files
from typing import Any

import gradio as gr
import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.requests import Request

from papagan_web.client import ApiError

Words = dict[str, Any]
_BYTES = "bytes:\\x"
_BLOCK = re.compile(r"(?s).{1,64}\S{0,64}")  # ends between words where it can


def asset(name: str) -> str:
    return (files("papagan_web") / "assets" / name).read_text("utf-8")


WORDS: dict[str, Words] = {language: tomllib.loads(asset(f"{language}.toml")) for language in ("tr", "en")}

_markdown = MarkdownIt("js-default", {"html": False, "breaks": True}).disable(
    ["image", "link", "autolink", "reference", "entity"]
)


def number(value: float, words: Words, digits: int = 0) -> str:
    text = f"{value:,.{digits}f}"
    return text.translate(str.maketrans(",.", ".,")) if words["language"] == "tr" else text


def percent(share: float, words: Words) -> str:
    return words["percent"].format(number(100 * share, words, 1 if share >= 0.001 else 3))


_jinja = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
_jinja.filters |= {"markdown": lambda text: Markup(_markdown.render(text)), "number": number, "percent": percent}
parts: Any = _jinja.from_string(asset("parts.html")).module


def panel(name: str, value: Any = "", template: str = "${value}", script: str | None = None) -> gr.HTML:
    return gr.HTML(
        value, html_template=template, js_on_load=script and asset(script), apply_default_css=False, elem_id=name
    )


def explain(error: ApiError, words: Words) -> str:
    """A notice in the visitor's language, or the server's own message where we have none."""
    known = words["errors"]
    return parts.notice(known.get(error.code) or known.get(str(error.status)) or str(error), "error")


def composed(text: str) -> str:
    """NFC, as the server reads text. In blocks, as a long run of combining marks takes quadratic time."""
    return "".join(unicodedata.normalize("NFC", block) for block in _BLOCK.findall(text))


def token_bytes(token: str) -> bytes:
    """The API spells a token that is only part of a character as `bytes:\\xe2\\x80`."""
    if token.startswith(_BYTES):
        return token.removeprefix("bytes:").encode().decode("unicode_escape").encode("latin-1")
    return token.encode()


def spelled(token: str) -> tuple[str, bool]:
    """The token's text and True, or for part of a character its bytes in hex and False."""
    return (token_bytes(token).hex(" ").upper(), False) if token.startswith(_BYTES) else (token, True)


def language_of(request: Request) -> str:
    """Turkish, unless the browser lists its languages and Turkish is not among them."""
    wanted = request.query_params.get("lang") or request.headers.get("accept-language", "tr")
    return "tr" if any(tag.strip().lower()[:2] in ("tr", "*") for tag in wanted.split(",")) else "en"
