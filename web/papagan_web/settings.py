"""The sampling settings: their sliders, and their values as request fields."""

from typing import NamedTuple

import gradio as gr

from papagan_web.view import Words


class Range(NamedTuple):
    least: float
    most: float
    step: float
    start: float  # shown until the model's own default is known


SLIDERS = {
    "temperature": Range(0, 2, 0.05, 0.7),
    "max_tokens": Range(1, 4096, 1, 512),
    "top_k": Range(0, 200, 1, 0),
    "top_p": Range(0.01, 1, 0.01, 1),
    "min_p": Range(0, 1, 0.01, 0),
    "repetition_penalty": Range(0.5, 2, 0.01, 1),
    "dry_multiplier": Range(0, 3, 0.1, 0),
}


def sliders(words: Words) -> list[gr.Slider]:
    return [
        gr.Slider(least, most, start, step=step, buttons=[], interactive=True, elem_id=name, **words[name])
        for name, (least, most, step, start) in SLIDERS.items()
    ]


def request_fields(chosen: dict[str, float]) -> dict[str, float]:
    """Only what the visitor set, and the cap on tokens: for the rest each model keeps its own defaults."""
    chosen = {"max_tokens": SLIDERS["max_tokens"].start} | chosen
    fields = {}
    for name, (least, most, step, _) in SLIDERS.items():
        if name in chosen:
            value = min(max(chosen[name], least), most)
            fields[name] = round(value) if step == 1 else value
    return fields
