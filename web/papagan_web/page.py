"""The page, once in each language.

Nothing that a visitor or a model writes goes into a Gradio value: Chatbot and Markdown parse HTML whatever their
settings. Each tab is an HTML component, with a module from `assets/scripts` that fills it with text.
"""

import gradio as gr

from papagan_web import settings
from papagan_web.view import SCRIPTS, WORDS, Words, parts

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


def build(can_sign_out: bool) -> gr.Blocks:
    with gr.Blocks(title="Papağan", analytics_enabled=False) as demo:
        _page(demo, WORDS["tr"], can_sign_out)
    with demo.route("English", "en", show_in_navbar=False):
        _page(demo, WORDS["en"], can_sign_out)
    return demo


def _page(demo: gr.Blocks, words: Words, can_sign_out: bool) -> None:
    # Fetched at once: a tab that fetched its module when first opened would stay blank if the server was away then.
    preloads = "".join(f'<link rel="modulepreload" href="{_url(words, module)}">' for module in SCRIPTS)
    header = _panel(words, "header", parts.header(words, can_sign_out), preloads)
    with gr.Row(elem_id="page"):
        with gr.Column(scale=1, min_width=480), gr.Tabs(overflow_behavior="wrap") as tabs:
            chat = _tab(words, "chat", parts.chat(words))
            compare = _tab(words, "compare", parts.compare(words), visible=False)
            _tab(words, "completion", parts.completion(words))
            _tab(words, "tokenizer", parts.tokenizer(words))
            _tab(words, "about", "<div class=about></div>")
        with gr.Column(scale=0, min_width=264, elem_id="settings"), gr.Accordion(words["settings"]):
            system = gr.Textbox(lines=2, max_lines=6, interactive=True, elem_id="system", **words["system"])
            sliders = settings.sliders(words)
            gr.Button(words["reset"], size="sm", elem_id="reset")

    # These run in the browser alone. The header triggers `change` for the models and `input` for the settings.
    changes = [demo.load, header.change]
    gr.on([*changes, header.input], None, outputs=[system, *sliders], js=_function(words, "settings", "shownValues"))
    gr.on(changes, None, outputs=[chat, compare, tabs], js=_function(words, "header", "tabUpdates"))
    demo.load(None, js=_function(words, "settings", "nameSliders"))


def _tab(words: Words, name: str, html: str, visible: bool = True) -> gr.Tab:
    with gr.Tab(words[name], id=name, elem_id=f"{name}-tab", visible=visible) as tab:
        _panel(words, name, html)
    return tab


def _panel(words: Words, name: str, html: str, head: str | None = None) -> gr.HTML:
    """Gradio gives the script its `element` and `trigger`. The panel stays hidden until its module has started."""
    script = f"{_import(words, name)}.then((panel) => {{ panel.start(element, trigger); element.dataset.started = 1 }})"
    return gr.HTML(str(html), js_on_load=script, head=head, apply_default_css=False, elem_id=name, elem_classes="panel")


def _function(words: Words, module: str, name: str) -> str:
    return f"async () => (await {_import(words, module)}).{name}()"


def _import(words: Words, module: str) -> str:
    return f"import(new URL('{_url(words, module)}', document.baseURI))"


def _url(words: Words, module: str) -> str:
    return f"demo/{words['language']}/{module}.js"
