"""Removing HTML, Markdown, wiki and forum markup from text. Every pattern here runs in linear time."""

import html
import re
from collections import Counter
from collections.abc import Callable

from papagan_training.common.text import script_digits

_BLOCK_TAGS = (
    "address|article|aside|blockquote|body|br|center|dd|div|dl|dt|figcaption|figure|footer|form|h[1-6]|head|header|hr|"
    "html|li|main|nav|ol|p|pre|section|table|tbody|tfoot|thead|title|tr|ul"
)
_INLINE_TAGS = (
    "a|abbr|b|big|button|cite|code|del|em|font|i|iframe|img|input|ins|kbd|label|link|mark|meta|nobr|noscript|nowiki|"
    "o:p|option|ref|s|script|select|small|source|span|strike|strong|style|sub|sup|svg|tt|u|var|video|wbr"
)
_NEVER_CLOSED = ("br", "hr", "wbr", "p", "li", "td", "th", "tr")
# Known names only, and attributes only with a value: `<dosya>` and `a<b ve c>d` are text. So is a tag that a sentence
# is about: `<br> etiketi`.
_TAG = re.compile(
    rf"<(?P<closing>/?)(?P<name>(?P<block>{_BLOCK_TAGS})|(?P<cell>t[dh])|{_INLINE_TAGS})"
    r"(?P<rest>\s*/?|\s[^<>=]{0,100}+=[^<>]{0,5000}+)>"
    r"(?!(?-i: (?:etiket|öğe|öge|eleman|element|tag\b|tag[ıil'’]|태그|요소)))",
    re.I,
)
_CLOSING_TAG = re.compile(r"</(\w[\w:]{0,12})\s*>")
_HTML = [
    re.compile(r"<(script|style|ref)\b[^<>]{0,500}(?<!/)>(?:[^<]++|<(?!/?(?:script|style|ref)\b))*+</\1\s*>", re.I),
    re.compile(r"<!--(?:[^<-]++|<(?!!--)|-(?!->))*+-->|<(?:!doctype|\?xml)[^<>]{0,300}>", re.I),
    # A tag cut off by the end of the text.
    re.compile(rf"<(?:{_BLOCK_TAGS}|{_INLINE_TAGS})\s+[\w-]+=[\"'][^<>\n]{{0,500}}\Z", re.I),
]
_SCRIPT = re.compile(r"<(su[bp])>([^<>]{1,8})</\1>", re.I)
# Only with the semicolon: `?a=1&copy=2` is part of an address.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z][A-Za-z\d]{1,31});|&nbsp")
_TARGET = r"\((?:[^()\s]|\([^()\s]{0,200}\)){0,2000}+(?: \"[^\"\n]{0,300}\")?\)"
_WIKI_FILE = "(?i:dosya|resim|kategori|file|image|category|파일|분류):"
# A name or a date, where `[[1, 2]]` is a matrix.
_WIKI_LABEL = r"[^\W\d][^\[\]|\n]{0,200}|\d{4}|\d\d? \w{3,10}"
_FORUM_TAGS = "url|img|quote|color|size|font|center"
# Each pattern runs only if its clue is in the text.
_MARKUP = [
    ("![", re.compile(rf"!\[[^\[\]\n]{{0,500}}\]{_TARGET}"), ""),
    ("](", re.compile(rf"(?<!\w)\[([^\[\]\n]{{0,500}})\](?=\([^()\s]{{0,200}}[/.#:]){_TARGET}"), r"\1"),
    ("[[", re.compile(rf"(?<!\w)\[\[(?!{_WIKI_FILE})(?:[^\[\]|\n]{{0,200}}\|)?({_WIKI_LABEL})\]\]"), r"\1"),
    ("[[", re.compile(rf"\[\[{_WIKI_FILE}[^\[\]\n]{{0,1000}}\]\]"), ""),
    # A wiki's template has a capital or a named argument, where Jinja's `{{ad|upper}}` has neither.
    ("{{", re.compile(r"\{\{(?=[A-ZÇĞİÖŞÜ]|[^{}]{0,300}=)[^\W\d][\w\s-]{2,40}\|[^{}]{0,4000}+\}\}"), ""),
    ("__", re.compile(r"__(?:NOTOC|TOC|FORCETOC|NOEDITSECTION)__"), ""),
    ("'''", re.compile(r"(?<!['\w=(])(?<!= )'''([^\s'][^\n]{0,200}?)'''"), r"\1"),
    # Footnote marks after a sentence. `dizi[1]` and `[1] Kaynak` stay.
    ("]", re.compile(r"(?<=[^\W\d][.,;])(?:\[\d{1,3}\])++(?!\S)"), ""),
    ("[/", re.compile(rf"\[/?(?:{_FORUM_TAGS})(?:=[^\[\]\n]{{0,300}})?\]", re.I), ""),
    ("[/", re.compile(r"\[[biu]\](?=[^\[]{0,2000}+(?:\[[biu]\][^\[]{0,2000}+){0,2}\[/[biu]\])|\[/[biu]\]", re.I), ""),
    ("**", re.compile(r"(?<![\w*])(\*{2,3})([^\s*](?:[^*\n]{0,500}[^\s*])?)\1(?![*\d])"), r"\2"),
    # One sign before a small letter is a comment or a prompt.
    ("# ", re.compile(r"^ ?(?:#{2,6} +|# +(?=[^a-zçğıöşü\s])(?![^\n]{0,200}\n[ \t]*[a-z_]))", re.M), ""),
    ("==", re.compile(r"^ ?(={2,6}) ?([^=\n]{1,200}?) ?\1 ?$", re.M), r"\2"),
    ("---", re.compile(r"^[ |:-]{3,}+$", re.M), ""),
    # What is left where a template or a foreign name was cut out.
    ("(,", re.compile(r" ?\(,[ ,;]*+\)"), ""),
]
_CODE = [
    ("```", re.compile(r"^ *```[\w+-]* *\n((?:(?! *```).*\n)*+) *``` *$", re.M)),
    ("`", re.compile(r"(?<![\w`])`{1,2}+([^`\n]{1,200})`{1,2}+(?!`)")),
]
_HTML_CODE = re.compile(r"<(pre|code)\b[^<>]{0,500}>((?:[^<]++|<(?!/\1>|pre\b|(?<!><)code\b)){1,2000}+)</\1>", re.I)
_LONE_FENCE = re.compile(r"^ *```[\w+-]* *$", re.M)
_INDENT = re.compile(r"^[ \t]+", re.M)


def set_code_aside(text: str, stand_in: Callable[[str], str]) -> str:
    """Put `stand_in(code)` in the place of whatever is marked as code."""

    def html_code(match: re.Match[str]) -> str:
        code = unescape(re.sub(r"<[^<>]*+>", lambda tag: "\n" * tag[0].startswith("<br"), match[2])).strip("\n")
        return f"\n{stand_in(code)}\n" if match[1].lower() == "pre" else stand_in(code)

    for clue, pattern in _CODE:
        if clue in text:
            text = pattern.sub(lambda match: stand_in(match[1].strip("\n")), text)
    if "```" in text:
        text = _LONE_FENCE.sub("", text)
    return _HTML_CODE.sub(html_code, text) if "</" in text else text


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text)


def strip_markup(text: str) -> str:
    if "<" in text:
        text = _strip_html(text)
    for clue, pattern, replacement in _MARKUP:
        if clue in text:
            text = pattern.sub(replacement, text)
    return text


def _strip_html(text: str) -> str:
    for pattern in _HTML:
        text = pattern.sub("", text)
    text = _SCRIPT.sub(lambda match: script_digits(match[2], match[1].lower()), text)
    closed = {name.lower() for name in _CLOSING_TAG.findall(text)}
    removed: Counter[str] = Counter()

    def replace(tag: re.Match[str]) -> str:
        name = tag["name"].lower()
        if not (tag["rest"] or name in closed or name in _NEVER_CLOSED):
            return tag[0]  # A placeholder or a type: `cp <source> hedef`, `List<U>`.
        replacement = "\n" if tag["block"] else " " if tag["cell"] else ""
        removed[replacement] += 1
        return replacement

    text = _TAG.sub(replace, text)
    # In a page's source, indentation shows only how the tags nest.
    return _INDENT.sub("", text) if removed["\n"] > 3 else text
