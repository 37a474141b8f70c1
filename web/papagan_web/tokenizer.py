"""The Tokenizer tab: the pieces of any text."""

import gradio as gr

from papagan_web.client import Api, ApiError
from papagan_web.controls import QUIET, explain_refusals
from papagan_web.view import Words, composed, explain, panel, parts, spelled

MAX_DRAWN = 2000  # pieces; all are counted


def build(api: Api, words: Words, tab: gr.Tab) -> None:
    async def split(text: str) -> str:
        if not text:
            return ""
        try:
            tokens = await api.tokenize(text)
        except ApiError as error:
            return explain(error, words)
        pieces = [(token, *spelled(piece)) for token, piece in tokens[:MAX_DRAWN]]
        return parts.pieces(words, pieces, len(tokens), len(composed(text)), len(text.split()))

    box = gr.Textbox(
        words["sample"], label=words["text"], show_label=False, container=False, lines=3, max_lines=10, elem_id="text"
    )
    result = panel("pieces")
    splitting = gr.on([tab.select, box.change], split, box, result, trigger_mode="always_last", **QUIET)
    explain_refusals(splitting, result, words)
