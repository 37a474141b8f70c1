"""The page, once in each language."""

from typing import Any

import gradio as gr

from papagan_web import controls, tokenizer
from papagan_web.chat import Chat
from papagan_web.client import Api
from papagan_web.completion import Completion
from papagan_web.view import WORDS, Words, asset, panel, parts

# System fonts: nothing to fetch, and every Turkish letter is in them.
THEME = gr.themes.Base(
    primary_hue="emerald",
    secondary_hue="emerald",
    neutral_hue="stone",
    radius_size="lg",
    font=[gr.themes.Font(name) for name in ("Segoe UI", "Roboto", "Helvetica Neue", "Arial", "sans-serif")],
    font_mono=[gr.themes.Font(name) for name in ("ui-monospace", "Consolas", "monospace")],
).set(
    body_background_fill="#f8f7f3",
    body_text_color_subdued="*neutral_500",
    input_background_fill="*block_background_fill",
    input_background_fill_dark="*block_background_fill",
    input_placeholder_color_dark="*neutral_400",
)


def build(api: Api) -> gr.Blocks:
    with gr.Blocks(title="Papağan", analytics_enabled=False) as demo:
        _page(demo, api, WORDS["tr"])
    with demo.route("English", "en", show_in_navbar=False):
        _page(demo, api, WORDS["en"])
    return demo


def _page(demo: gr.Blocks, api: Api, words: Words) -> None:
    header = panel("header", parts.header(words, None))
    with gr.Tabs(overflow_behavior="wrap") as tabs:
        with gr.Tab(words["chat"], id="chat"):
            chat = Chat(api, words)
        with gr.Tab(words["completion"], id="completion"):
            completion = Completion(api, words)
        with gr.Tab(words["tokenizer"], id="tokenizer") as tab:
            tokenizer.build(api, words, tab)
        with gr.Tab(words["about"], id="about"):
            about = panel("about", parts.about(words, None))
    timer = gr.Timer(2, active=False)

    async def look() -> dict[Any, Any]:
        """Runs when the page opens, and again until the model is ready."""
        model = await api.model()
        ready = model["status"] == "ready"
        updates = {header: parts.header(words, model), timer: gr.Timer(active=not ready)}
        if ready:
            updates |= {about: parts.about(words, model), chat.notice: ""}
            for sliders in (chat.sliders, completion.sliders):
                updates |= zip(sliders, controls.model_defaults(model["defaults"]), strict=True)
            if not model["chat"]:
                updates |= {chat.notice: parts.notice(words["base_model"]), tabs: gr.Tabs(selected="completion")}
        return updates

    outputs = [header, timer, about, tabs, chat.notice, *chat.sliders, *completion.sliders]
    gr.on([demo.load, timer.tick], look, None, outputs, **controls.QUIET)
    demo.load(None, outputs=chat.messages, js=asset("page.js"), **controls.QUIET)
