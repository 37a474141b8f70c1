"""Tools for a template that does not show them: Jinja that goes before it and writes them into plain messages.

As Jinja it can be saved with a tuned model, and then gives other programs the same prompt.
"""

import json

from papagan.text.dialect import Dialect
from papagan.text.tools import CALL_ID, CallFormat

SIGNATURE = "{#- papagan tool prompt, version 1 -#}"
BUILT_IN = CallFormat('<tool_call>[{"name": "', '", "arguments": ', '}, {"name": "', "}]</tool_call>")
# What a template asks for when it names <tool_call> in its own instructions.
_HERMES_START = '<tool_call>\n{"name": "'
_HERMES = CallFormat(_HERMES_START, BUILT_IN.middle, "}\n</tool_call>\n" + _HERMES_START, "}\n</tool_call>")

_INSTRUCTIONS = {
    "en": (
        "You have access to the following tools:\n<tools>",
        "</tools>\n\nTo use a tool, answer in this format and write nothing else:\n{example}\n"
        "If no tool is needed, or a tool has already given the result, answer in plain text.",
        ("tool_name", '{"argument": "value"}'),
    ),
    "tr": (
        "Şu araçları kullanabilirsin:\n<tools>",
        "</tools>\n\nBir aracı kullanmak için yalnızca şu biçimde yaz:\n{example}\n"
        "Araç gerekmiyorsa ya da sonuç geldiyse düz metinle yanıt ver.",
        ("araç_adı", '{"parametre": "değer"}'),
    ),
}

# Calls become the assistant's text, and results the user's.
_HISTORY = """
{%- set plain = namespace(messages=[], text='') -%}
{%- for m in messages -%}
  {%- if m.role == 'tool' -%}
    {%- set plain.text = plain.text + '<tool_response>' + m.content + '</tool_response>' -%}
    {%- if loop.last or messages[loop.index].role not in ['tool', 'user'] -%}
      {%- set plain.messages = plain.messages + [{'role': 'user', 'content': plain.text}] -%}
      {%- set plain.text = '' -%}
    {%- else -%}
      {%- set plain.text = plain.text + '\\n' -%}
    {%- endif -%}
  {%- elif m.tool_calls or plain.text -%}
    {%- set plain.text = plain.text + (m.content or '') + ('\\n' if m.content and m.tool_calls else '') -%}
    {%- for call in m.tool_calls or [] -%}
      {%- set arguments = call.function.arguments -%}
      {%- set plain.text = plain.text + (START if loop.first else BETWEEN) + call.function.name + MIDDLE
        + (arguments if arguments is string else arguments | tojson) + (END if loop.last else '') -%}
    {%- endfor -%}
    {%- set thought = {'role': m.role, 'content': plain.text, 'reasoning_content': m.reasoning_content} -%}
    {%- set plain.messages = plain.messages
      + [thought if m.reasoning_content else {'role': m.role, 'content': plain.text}] -%}
    {%- set plain.text = '' -%}
  {%- else -%}
    {%- set plain.messages = plain.messages + [m] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = plain.messages -%}"""

_TOOLS = """
{%- if tools -%}
  {%- set offer = BEFORE + (tools | tojson) + AFTER -%}
  {%- if messages[0].role == ROLE -%}
    {%- set messages = [{'role': ROLE, 'content': JOINED}] + messages[1:] -%}
  {%- else -%}
    {%- set messages = [{'role': ROLE, 'content': offer}] + messages -%}
  {%- endif -%}
{%- endif -%}
{%- set tools = none -%}"""


def tool_preamble(source: str, dialect: Dialect, language: str) -> str:
    """Adds only what the template lacks: the calls and results, the offer of tools, or both."""
    keeps_offer = dialect.shows_tools and dialect.call_fields is None and "<tool_call>" in source
    calls = dialect.calls or (_HERMES if keeps_offer else BUILT_IN)
    preamble = SIGNATURE
    if dialect.calls is None:
        preamble += _fill(_HISTORY, START=calls.start, MIDDLE=calls.middle, BETWEEN=calls.between, END=calls.end)
    if not keeps_offer:
        before, after, (name, arguments) = _INSTRUCTIONS[language]
        example = (calls.start + name + calls.middle + arguments + calls.end).replace(CALL_ID, "a1b2c3d4e")
        role = "user" if dialect.system_messages == "nowhere" else "system"
        joined = ["messages[0].content", "'\\n\\n'", "offer"]
        offer = _TOOLS.replace("JOINED", " + ".join(joined if role == "system" else reversed(joined)))
        preamble += _fill(offer, ROLE=role, BEFORE=before, AFTER=after.replace("{example}", example))
    # Jinja drops this line break, which a template that opens with one of its own would otherwise lose.
    return preamble.removesuffix("-%}") + "%}\n"


def _fill(jinja: str, **texts: str | None) -> str:
    for name, text in texts.items():
        jinja = jinja.replace(name, json.dumps(text, ensure_ascii=False))
    return jinja
