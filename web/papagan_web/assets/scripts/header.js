// The server's status and the picker of models, and what follows from them for the whole page.
import { comparisons } from "./compare.js";
import { fillPicker } from "./elements.js";
import { checkServer, pickModel, server, watchServer } from "./server.js";
import { watchSettings } from "./settings.js";
import { recall, remember } from "./storage.js";
import { words } from "./words.js";

let wanted = recall("tab", "chat"); // the tab that the visitor last opened

// For the Chat tab, the Compare tab and the selection, as in page.py.
export function tabUpdates() {
  const chat = server.model?.chat ?? true;
  const compare = server.models.filter((model) => model.chat).length > 1 || comparisons.all().length > 0;
  let selected = wanted;
  if (selected === "compare" && !compare) selected = "chat";
  if (selected === "chat" && !chat) selected = "completion";
  return [{ interactive: chat }, { visible: compare }, { selected }].map((update) => ({ __type__: "update", ...update }));
}

export function start(element, trigger) {
  // Gradio sets the browser's language; screen readers and upper case (i, İ) need the page's.
  document.documentElement.lang = words.language;
  const [status, name, picker, banner] = [".status", ".name", "select", ".banner"].map((s) => element.querySelector(s));

  watchServer(() => {
    const ready = server.status === "ready";
    element.querySelector(".served").dataset.status = server.status;
    if (server.status !== "unknown") status.innerHTML = server.html;
    name.textContent = server.model?.label ?? "";
    name.hidden = !ready || server.models.length > 1;
    picker.hidden = !ready || server.models.length < 2;
    fillPicker(picker, server.models, server.model?.id);
    banner.innerHTML = server.model?.banner ?? "";
    trigger("change");
  });
  picker.addEventListener("change", () => pickModel(picker.value));
  watchSettings(() => trigger("input"));
  checkServer();
  for (const type of ["focus", "online"]) addEventListener(type, checkServer);

  document.addEventListener("click", ({ target }) => {
    const tab = target.closest("[role=tab]");
    if (!tab) return;
    wanted = tab.dataset.tabId;
    remember("tab", wanted);
  });

  // The chat takes the height that the header, its banners and the tabs leave, so its box is always on the screen.
  new ResizeObserver(() => {
    const bottom = document.querySelector("[role=tablist]")?.getBoundingClientRect().bottom ?? 0;
    document.body.style.setProperty("--above", `${bottom + scrollY}px`);
  }).observe(element.closest("main"));
}
