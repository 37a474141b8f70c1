"""The Chat tab. The conversation lives in the browser and comes with every turn: the server remembers no visitor."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr

from papagan_web import controls
from papagan_web.client import Answer, Api, ApiError
from papagan_web.view import Words, explain, panel, parts

MAX_MESSAGES = 1000


class Chat:
    def __init__(self, api: Api, words: Words) -> None:
        self._api, self._words = api, words
        with gr.Row(elem_id="chat"):
            with gr.Column(scale=3, min_width=300):
                template = f"${{value.map(message => message.html).join('')}}{parts.welcome(words)}"
                self.messages = panel("messages", [], template, "chat.js")
                self.notice = panel("chat-notice")
                box = gr.Textbox(
                    label=words["message"],
                    placeholder=words["ask"],
                    show_label=False,
                    container=False,
                    max_lines=6,
                    submit_btn=words["send"],
                    elem_id="question",
                )
                panel("caution", words["caution"])
            with gr.Column(scale=1, min_width=260), gr.Accordion(words["settings"], elem_classes="settings"):
                self.sliders = controls.sliders(words)
                system = gr.Textbox(lines=2, max_lines=6, elem_id="system", **words["system"])
        inputs = [box, self.messages, system, *self.sliders]
        controls.wire(box, self.messages, self.notice, self._turn, inputs, words)

    async def _turn(
        self, event: gr.EventData, draft: str, before: list[dict[str, str]], system: str, *settings: float
    ) -> AsyncIterator[tuple[Any, ...]]:
        words = self._words
        # Retry, edit and an example all say: keep this many messages, then ask this.
        picked = controls.picked(event)
        keep, question = (int(picked["keep"]), str(picked["text"])) if picked else (len(before), draft)
        if not question.strip():
            yield gr.skip(), gr.skip(), gr.skip()
            return
        if keep >= MAX_MESSAGES:
            yield gr.skip(), parts.notice(words["errors"]["long_chat"], "error"), gr.skip()
            return
        shown = [*before[:keep], {"role": "user", "content": question, "html": parts.question(words, question)}]
        messages = [{"role": "system", "content": system}] if system.strip() else []
        # A question that was stopped before its answer began is left out, with the empty answer.
        for asked, answered in zip(shown[::2], shown[1::2], strict=False):
            if answered["content"]:
                messages += [{"role": turn["role"], "content": turn["content"]} for turn in (asked, answered)]
        messages.append({"role": "user", "content": question})

        answer = Answer()
        yield [*shown, self._reply(answer)], "", gr.skip() if picked else ""
        body = {"messages": messages, "truncate_history": True} | controls.sampling(settings)
        try:
            async with aclosing(self._api.generate("/v1/chat/completions", body)) as stream:
                async for answer in stream:
                    notice = parts.notice(words["dropped"].format(answer.dropped)) if answer.dropped else ""
                    yield [*shown, self._reply(answer)], notice, gr.skip()
        except ApiError as error:
            if answer.text or picked:
                yield [*shown, self._reply(answer)], explain(error, words), gr.skip()
            else:
                yield before, explain(error, words), draft

    def _reply(self, answer: Answer) -> dict[str, str]:
        return {"role": "assistant", "content": answer.text, "html": parts.reply(self._words, answer)}
