"""The page's words and numbers, and its HTML, which the escaping macros of `assets/parts.html` make."""

import re
import tomllib
import unicodedata
from importlib.resources import files
from typing import Any

import jinja2
from starlette.requests import Request

from papagan_web.client import Progress

Words = dict[str, Any]
_ASSETS = files("papagan_web") / "assets"
_BYTES = "bytes:\\x"
_BLOCK = re.compile(r"(?s).{1,64}\S{0,64}")  # ends between words where it can


def asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


WORDS: dict[str, Words] = {language: tomllib.loads(asset(f"{language}.toml")) for language in ("tr", "en")}
SCRIPTS = {file.name.removesuffix(".js"): file.read_text("utf-8") for file in (_ASSETS / "scripts").iterdir()}


def number(value: float, words: Words, digits: int = 0) -> str:
    text = f"{value:,.{digits}f}"
    return text.translate(str.maketrans(",.", ".,")) if words["language"] == "tr" else text


_jinja = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
_jinja.filters["number"] = number
parts: Any = _jinja.from_string(asset("parts.html")).module


def figures(progress: Progress, words: Words) -> dict[str, str]:
    """The small print under an answer."""
    return {
        "speed": words["speed"].format(number(progress.speed, words, 1)) if progress.speed else "",
        "count": words["count"].format(number(progress.tokens, words)) if progress.tokens else "",
        "wait": words["wait"].format(number(progress.wait, words, 2)) if progress.wait else "",
        "end": words["cut"] if progress.finish == "length" else "",
    }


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
