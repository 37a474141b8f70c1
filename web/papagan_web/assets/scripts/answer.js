// A model's answer, in Chat and in Compare.
import { drawFigures, make } from "./elements.js";
import { stream } from "./server.js";
import { requestFields } from "./settings.js";
import { words } from "./words.js";

export const newAnswer = (model) => ({ model, content: "", reasoning: "", figures: {}, whole: false });

export const systemMessages = (text) => (text.trim() ? [{ role: "system", content: text }] : []);

// Fills `answer` from the server, calling `onGrowth` with the server's notice each time that it has grown.
export async function writeAnswer(answer, messages, signal, onGrowth) {
  await stream("chat", { ...requestFields(answer.model), messages }, signal, (frames) => {
    for (const frame of frames) {
      answer.content += frame.content;
      answer.reasoning += frame.reasoning;
    }
    answer.figures = frames.at(-1).figures;
    onGrowth(frames.at(-1).notice);
  });
  answer.whole = true;
}

// Markdown is highlighted, not rendered: rendering renumbers "19. yüzyıl" and eats the stars of 2*3*4.
const HIGHLIGHTS = [
  ["code", "block", /^ *```[^]*?(?:^ *``` *$|(?![^]))/],
  ["code", "block", /^\|.*\| *(?:\n\|.*)+/],
  ["code", "", /`[^`\n]+`/],
  ["strong", "", /^#{1,6} .+/],
  ["strong", "", /(?<![\w*])\*\*[^\s*][^*\n]*\*\*(?![\d*])/],
];
const HIGHLIGHTED = new RegExp(HIGHLIGHTS.map(([, , pattern]) => `(${pattern.source})`).join("|"), "gm");
const MARKS = /(^ *`{1,3}|`{1,3} *$|^\*\*|\*\*$|^#+)/;

function highlight(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(HIGHLIGHTED)) {
    const [tag, className] = HIGHLIGHTS[match.slice(1).findIndex(Boolean)];
    const parts = match[0].split(MARKS).map((part, index) => (index % 2 ? make("span", "mark", part) : part));
    nodes.push(text.slice(end, match.index), make(tag, className, ...parts));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

export function drawAnswer(element, answer, writing = false) {
  element.classList.toggle("writing", writing);
  element.querySelector(".text").replaceChildren(...highlight(answer.content));
  element.querySelector(".reasoning").hidden = !answer.reasoning.trim();
  element.querySelector(".reasoning div").textContent = answer.reasoning.trim();
  const unfinished = writing || answer.whole ? "" : words.unfinished;
  drawFigures(element.querySelector(".figures"), { ...answer.figures, unfinished });
  // Browsers give the clipboard only to HTTPS and localhost.
  element.querySelector("[data-action=copy]").hidden = !navigator.clipboard;
}

export async function copy(button) {
  await navigator.clipboard.writeText(button.closest(".answer").querySelector(".text").textContent);
  button.classList.add("done");
  setTimeout(() => button.classList.remove("done"), 1200);
}
