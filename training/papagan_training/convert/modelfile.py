"""An Ollama Modelfile. Ollama's templates are Go's, so one is worked out from the prompts that ours makes."""

import re
from itertools import groupby

from papagan.errors import RequestError
from papagan.formats.assets import Assets
from papagan.text.messages import Message

_PARAMETERS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
_WORD = "alelil"  # stands for a message's text; no template says it
_MOST_CONTEXT = 8192


def modelfile(gguf_name: str, assets: Assets, context: int, warnings: list[str]) -> str:
    lines = [f'FROM "./{gguf_name}"' if " " in gguf_name else f"FROM ./{gguf_name}"]
    template = _go_template(assets) if assets.template else "{{ .Prompt }}"
    if template is None:
        warnings.append("The chat template has no plain form for Ollama, which will look for one that it knows.")
    else:
        lines.append(f'TEMPLATE """{template}"""')
    lines += [f"PARAMETER {theirs} {getattr(assets.defaults, ours)}" for ours, theirs in _PARAMETERS.items()]
    return "\n".join([*lines, f"PARAMETER num_ctx {min(context, _MOST_CONTEXT)}", ""])


def _go_template(assets: Assets) -> str | None:
    """None unless a prompt is the messages' texts with fixed strings between them."""
    try:
        start, ask = _between(assets, "user")
        _, answer, again, _ = _between(assets, "user", "assistant", "user")
        turns = [answer, again, answer, again, ask]
        if _between(assets, "user", "assistant", "user", "assistant", "user") != [start, *turns]:
            return None
    except (RequestError, ValueError):
        return None
    try:
        before, after, _ = _between(assets, "system", "user")
    except (RequestError, ValueError):  # a template without a system role
        before, after = start, "\n\n"
    start, before, after, answer, again, ask = map(_literal, (start, before, after, answer, again, ask))
    return (
        "{{ if .System }}" + before + "{{ .System }}" + after + "{{ else }}" + start + "{{ end }}"
        '{{ $later := false }}{{ range .Messages }}{{ if eq .Role "user" }}'
        "{{ if $later }}" + again + "{{ end }}{{ $later = true }}{{ .Content }}"
        '{{ else if eq .Role "assistant" }}' + answer + "{{ .Content }}{{ end }}{{ end }}" + ask
    )


def _between(assets: Assets, *roles: str) -> list[str]:
    """The prompt's text before, between and after messages with these roles."""
    tokenizer = assets.tokenizer
    assert assets.template is not None
    ids = assets.template.prompt([Message(role, _WORD) for role in roles])
    if tokenizer.add_bos and ids[0] == tokenizer.bos_id:
        del ids[0]  # Ollama adds it
    markers = {*tokenizer.control.values(), *tokenizer.added.values()}
    return "".join(
        "".join(tokenizer.pieces[token] for token in run) if marker else tokenizer.decode(run)
        for marker, run in groupby(ids, markers.__contains__)
    ).split(_WORD)


def _literal(text: str) -> str:
    """Braces would open an action, and quotes could end the Modelfile's string."""
    return re.sub(r'[{"]', lambda match: '{{ "\\x' + f"{ord(match[0]):02x}" + '" }}', text)
