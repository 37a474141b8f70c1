"""The Completion tab: each token coloured by its probability, with the ones that could have stood there."""

import codecs
import math
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr

from papagan_web import controls
from papagan_web.client import Api, ApiError
from papagan_web.view import Words, composed, explain, panel, parts, spelled, token_bytes

ALTERNATIVES = 5


class Completion:
    def __init__(self, api: Api, words: Words) -> None:
        self._api, self._words = api, words
        with gr.Row(elem_id="completion"):
            with gr.Column(scale=3, min_width=300):
                box = gr.Textbox(
                    words["opening"],
                    label=words["prompt"],
                    show_label=False,
                    container=False,
                    max_lines=6,
                    submit_btn=words["continue"],
                    elem_id="prompt",
                )
                template = f"<div class=scored>${{value.join('')}}</div>{parts.legend(words)}"
                tokens = panel("scored", [], template, "completion.js")
                status = panel("completion-notice")
            with gr.Column(scale=1, min_width=260), gr.Accordion(words["settings"], elem_classes="settings"):
                self.sliders = controls.sliders(words, max_tokens=96)
        controls.wire(box, tokens, status, self._run, [box, *self.sliders], words)

    async def _run(self, event: gr.EventData, typed: str, *settings: float) -> AsyncIterator[tuple[Any, ...]]:
        prompt = str(picked["text"]) if (picked := controls.picked(event)) else typed
        yield [], "", prompt
        if not prompt:
            return
        painter = Painter(self._words, prompt)
        body = {"prompt": prompt, "echo": True, "logprobs": ALTERNATIVES} | controls.sampling(settings)
        try:
            async with aclosing(self._api.generate("/v1/completions", body)) as stream:
                async for answer in stream:
                    while answer.scored:
                        painter.add(*answer.scored.pop(0))
                    yield list(painter.html), parts.figures(self._words, answer), gr.skip()
        except ApiError as error:
            yield gr.skip(), explain(error, self._words), gr.skip()


class Painter:
    """Tokens to HTML. Tokens that share a character are drawn as one, with their joint probability."""

    def __init__(self, words: Words, prompt: str) -> None:
        self.html: list[str] = []
        self._words = words
        self._prompt = composed(prompt)
        self._prompt_left = len(self._prompt)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = ""
        self._held: list[tuple[float | None, dict[str, float] | None]] = []

    def add(self, token: str, logprob: float | None, top: dict[str, float] | None) -> None:
        if logprob is None and not self._prompt.encode().startswith(token_bytes(token)):
            return  # BOS
        self._text += self._utf8.decode(token_bytes(token))
        self._held.append((logprob, top))
        if self._utf8.getstate()[0]:
            return
        known = [logprob for logprob, _ in self._held if logprob is not None]
        chance = math.exp(sum(known)) if len(known) == len(self._held) else None
        likeliest = sorted((self._held[0][1] or {}).items(), key=lambda item: -item[1])[:ALTERNATIVES]
        others = [(*spelled(other), math.exp(score)) for other, score in likeliest]
        if self._text:
            self.html.append(parts.scored(self._words, self._text, chance, others, self._prompt_left > 0))
        self._prompt_left -= len(self._text)
        self._text, self._held = "", []
