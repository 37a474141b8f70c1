// The system message and the sliders. A slider follows the model's default until the visitor sets it.
import { server } from "./server.js";
import { randomId, read, recall, remember, write } from "./storage.js";
import { sliders, words } from "./words.js";

export const settings = recall("settings", { system: "", chosen: {} });

// The server keeps cached prompts apart by this.
const visitor = read("sessionStorage", "visitor") ?? randomId();
write("sessionStorage", "visitor", visitor);

export const requestFields = (model) => ({ model, visitor, settings: settings.chosen });

// For the Gradio components, in the order of page.py. The one being typed in is left alone.
export function shownValues() {
  const values = { system: settings.system };
  for (const [name, { least, most, step, start }] of Object.entries(sliders)) {
    const value = Math.min(Math.max(settings.chosen[name] ?? server.model?.defaults[name] ?? start, least), most);
    values[name] = step === 1 ? Math.round(value) : value;
  }
  const typing = ([name]) => document.activeElement.matches(`#${name} :is(textarea, [type=number])`);
  return Object.entries(values).map((entry) => (typing(entry) ? { __type__: "update" } : entry[1]));
}

const sliderOf = (target) => Object.keys(sliders).find((name) => target.closest(`#${name}`));

export function watchSettings(redraw) {
  document.addEventListener("input", ({ target }) => {
    const name = sliderOf(target);
    if (target.closest("#system")) settings.system = target.value;
    else if (name && target.value === "") delete settings.chosen[name];
    else if (name) settings.chosen[name] = target.valueAsNumber;
    else return;
    remember("settings", settings);
  });
  document.addEventListener("click", ({ target }) => {
    if (!target.closest("#reset")) return;
    settings.chosen = {};
    remember("settings", settings);
    redraw();
  });
  document.addEventListener("focusout", ({ target }) => target.closest("#settings") && redraw());

  // A number box drops a comma, so 0,2 would be 2. In a whole number, both marks only group the digits.
  document.addEventListener("beforeinput", (event) => {
    const name = sliderOf(event.target);
    const whole = name && sliders[name].step === 1;
    const text = event.data?.replace(/[.,]/g, whole ? "" : ".");
    if (!name || !event.data || text === event.data) return;
    event.preventDefault();
    if (text) document.execCommand("insertText", false, text);
  });
}

// Gradio names them in English for screen readers: "number input for ...".
export function nameSliders() {
  for (const name of Object.keys(sliders)) {
    for (const input of document.querySelectorAll(`#${name} input`)) input.ariaLabel = words[name].label;
  }
}
