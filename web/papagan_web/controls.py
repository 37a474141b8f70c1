"""What the chat and the completion share: sampling sliders, and a text box whose button turns into Stop."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from papagan_web.view import Words, parts

# API field: (least, most, step, value until the model's own default is known)
_SLIDERS = {
    "temperature": (0, 2, 0.05, 0.7),
    "max_tokens": (8, 4096, 8, 512),
    "top_k": (0, 200, 1, 40),
    "top_p": (0.05, 1, 0.01, 1),
    "min_p": (0, 1, 0.01, 0),
    "repetition_penalty": (0.5, 2, 0.01, 1),
    "dry_multiplier": (0, 3, 0.1, 0),
}
# Gradio's own spinner would cover the text being written.
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


def sliders(words: Words, **values: float) -> list[gr.Slider]:
    return [
        gr.Slider(least, most, values.get(name, value), step=step, buttons=[], elem_classes=name, **words[name])
        for name, (least, most, step, value) in _SLIDERS.items()
    ]


def sampling(values: Sequence[float]) -> dict[str, float]:
    """The sliders' values as request fields."""
    named = dict(zip(_SLIDERS, values, strict=True))
    return named | {"top_k": int(named["top_k"]), "max_tokens": int(named["max_tokens"])}


def model_defaults(defaults: dict[str, Any]) -> list[Any]:
    """Updates that move the sliders to the model's own settings."""
    return [
        gr.skip() if defaults.get(name) is None else min(max(defaults[name], least), most)
        for name, (least, most, _, _) in _SLIDERS.items()
    ]


def picked(event: gr.EventData) -> dict[str, Any] | None:
    """What the panel's script sent, or None if the event came from the text box."""
    return event._data or None


def explain_refusals(event: Any, notice: gr.HTML, words: Words) -> None:
    """Say why an event never started. Stop also counts as a failure, but leaves no status behind."""
    causes = {401: "401", 413: "413", 503: "429", "other": "0"}  # Gradio's 503 is a full queue
    notices = json.dumps({status: parts.notice(words["errors"][key], "error") for status, key in causes.items()})
    choose = "return window.refusal ? notices[refusal] ?? notices.other : {__type__: 'update'}"
    event.failure(None, outputs=notice, js=f"() => {{ const notices = {notices}; {choose} }}", **QUIET)


def wire(
    box: gr.Textbox, panel: gr.HTML, notice: gr.HTML, run: Callable[..., Any], inputs: list[Any], words: Words
) -> None:
    """Start `run` from the box or the panel, one at a time, with a Stop button while it lasts.

    `run` yields the panel, the notice and the box.
    """

    def show(submit: str | bool, stop: str | bool) -> dict[str, Any]:
        update = {"__type__": "update", "submit_btn": submit, "stop_btn": stop}
        return {"fn": None, "js": f"() => ({json.dumps(update)})", "outputs": box, **QUIET}

    # The buttons change in the browser, without a trip to the server.
    idle = show(box.submit_btn, False)
    triggers = [box.submit, panel.submit]
    gr.on(triggers, **show(False, words["stop"]))
    running = gr.on(triggers, run, inputs, [panel, notice, box], trigger_mode="once", **QUIET)
    running.success(**idle)
    running.failure(**idle)
    explain_refusals(running, notice, words)
    box.stop(cancels=running, **idle)
