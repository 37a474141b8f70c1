"""A spreadsheet cell as text. A workbook does not say where it was made, so it is read as Turkish Excel shows it."""

import datetime
import re
from functools import lru_cache
from typing import Any

from openpyxl.utils.escape import unescape
from xlfmt import format_value

# These codes stand for the computer's own way of writing a date or a time.
_SYSTEM_FORMATS = {
    "mm-dd-yy": "dd.mm.yyyy",
    "m/d/yy h:mm": "dd.mm.yyyy hh:mm",
    "[$-f800]": "d mmmm yyyy dddd",
    "[$-x-sysdate]": "d mmmm yyyy dddd",
    "[$-f400]": "hh:mm:ss",
    "[$-x-systime]": "hh:mm:ss",
}
_LITERAL = r'"[^"]*"|\\.'
_KOREAN = re.compile(r"[₩가-힣]|-412\]")
_OTHER_LANGUAGE = re.compile(r"\[\$-(?!0*41f|tr)", re.IGNORECASE)
_SWAP_SEPARATORS = str.maketrans(".,", ",.")
_MONTHS = "Ocak Şubat Mart Nisan Mayıs Haziran Temmuz Ağustos Eylül Ekim Kasım Aralık".split()  # noqa: SIM905
_DAYS = "Pazartesi Salı Çarşamba Perşembe Cuma Cumartesi Pazar".split()  # noqa: SIM905
_SHORT_DAYS = ("Pzt", "Sal", "Çar", "Per", "Cum", "Cmt", "Paz")


def cell_text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    return _date(value, cell.number_format)


def _number(value: float, code: str) -> str:
    if code.lower() in ("general", "@"):
        # Every digit: Excel would show a long number as 1,23457E+13.
        return str(value) if isinstance(value, int) else f"{value:.15g}".replace(".", ",")
    if _KOREAN.search(code):
        return format_value(value, code).strip()
    return format_value(value, _swap_in_literals(code)).translate(_SWAP_SEPARATORS).strip()


@lru_cache(maxsize=256)
def _swap_in_literals(code: str) -> str:
    """Swapped twice, the points and commas of a format's own text stay as they are."""
    return re.sub(_LITERAL, lambda literal: literal[0].translate(_SWAP_SEPARATORS), code)


def _date(value: Any, code: str) -> str:
    code = next((ours for theirs, ours in _SYSTEM_FORMATS.items() if code.lower().startswith(theirs)), code)
    names = {}
    if isinstance(value, datetime.date) and not _OTHER_LANGUAGE.search(code):
        month, day = _MONTHS[value.month - 1], value.weekday()
        names = {"mmmm": month, "mmm": month[:3], "dddd": _DAYS[day], "ddd": _SHORT_DAYS[day]}
    # The library knows only English names, and takes any bare point for the one before a fraction of a second.
    literals = names | {".": "."}
    parts = rf"{_LITERAL}|\[[^\]]*\]|m+|d+|\.0*"
    code = re.sub(parts, lambda part: _quote(literals.get(part[0].lower())) or part[0], code, flags=re.IGNORECASE)
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    return format_value(value, code).strip()


def _quote(text: str | None) -> str | None:
    return text and f'"{text}"'
