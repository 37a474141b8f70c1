// The Tokenizer tab: the pieces of any text.
import { server, stream, watchServer } from "./server.js";
import { recall, remember } from "./storage.js";

export function start(panel) {
  const [field, notice, result] = ["textarea", ".notice", ".result"].map((selector) => panel.querySelector(selector));
  let controller, timer;

  async function split() {
    controller?.abort();
    controller = new AbortController();
    const { signal } = controller;
    notice.textContent = "";
    if (!field.value) return result.replaceChildren();
    try {
      await stream("pieces", { model: server.model?.id, text: field.value }, signal, ([{ html }]) => {
        result.innerHTML = html;
      });
    } catch (error) {
      if (signal.aborted) return;
      notice.textContent = error.message;
      result.replaceChildren();
    }
  }

  field.value = recall("tokenizer text", field.value);
  field.addEventListener("input", () => {
    remember("tokenizer text", field.value);
    clearTimeout(timer);
    timer = setTimeout(split, 100);
  });
  watchServer(() => server.status === "ready" && split());
}
