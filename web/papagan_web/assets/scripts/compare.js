// The Compare tab: one question to two models, and a mark on the better answer.
import { copy, drawAnswer, newAnswer, systemMessages, writeAnswer } from "./answer.js";
import { Box } from "./box.js";
import { fillPicker, follow, fromTemplate, onActions } from "./elements.js";
import { server, watchServer } from "./server.js";
import { settings } from "./settings.js";
import { Records, downloadJsonLines, onLeaving, randomId, recall, remember } from "./storage.js";
import { words } from "./words.js";

export const comparisons = new Records("comparison");
const deleted = [];
let panel, box, scrollToEnd, pickers;
let running = null; // the comparison whose answers have begun but not ended

// A preference needs two whole answers that differ.
function canBeMarked({ answers }) {
  const [first, second] = answers.map(({ whole, content }) => whole && content.trim());
  return Boolean(first && second) && first !== second;
}

// As `papagan dpo` takes them.
function pairs() {
  const marked = comparisons.all().filter(({ better }) => better !== null);
  return marked.map(({ prompt, answers, better }) => ({
    prompt,
    chosen: [{ role: "assistant", content: answers[better].content }],
    rejected: [{ role: "assistant", content: answers[1 - better].content }],
  }));
}

function ask() {
  const prompt = [...systemMessages(settings.system), { role: "user", content: box.take() }];
  const answers = pickers.map((picker) => newAnswer(picker.value));
  const comparison = { id: randomId(), time: Date.now(), prompt, answers, better: null };
  const element = fromTemplate(panel, "turn");
  const sides = element.querySelectorAll(".answer");
  draw(element, comparison);
  panel.querySelector(".turns").append(element);
  scrollToEnd();

  async function write(answer, side, signal) {
    drawAnswer(sides[side], answer, true);
    const onGrowth = () => {
      if (!running) {
        running = comparison;
        comparisons.put(comparison);
        box.answered();
      }
      drawAnswer(sides[side], answer, true);
    };
    await writeAnswer(answer, prompt, signal, onGrowth).finally(() => drawAnswer(sides[side], answer));
  }

  box.run(async (signal) => {
    const results = await Promise.allSettled(answers.map((answer, side) => write(answer, side, signal)));
    if (running) comparisons.put(comparison);
    else element.remove();
    running = null;
    draw(element, comparison);
    box.announce(answers.map(({ model, content }) => `${model}: ${content}`).join("\n"));
    const failed = results.findIndex(({ status }) => status === "rejected");
    if (failed >= 0) throw new Error(`${answers[failed].model}: ${results[failed].reason.message}`);
    if (answers[0].content === answers[1].content) box.notify(words.same);
  });
}

function draw(element, comparison) {
  element.dataset.id = comparison.id;
  element.querySelector(".question .text").textContent = comparison.prompt.at(-1).content;
  element.querySelectorAll("section").forEach((section, side) => {
    section.querySelector("h3").textContent = comparison.answers[side].model;
    drawAnswer(section.querySelector(".answer"), comparison.answers[side]);
    const button = section.querySelector("[data-action=better]");
    Object.assign(button, { hidden: !canBeMarked(comparison), ariaPressed: comparison.better === side });
  });
  return element;
}

function drawFooter() {
  const count = pairs().length;
  const button = panel.querySelector("[data-action=export]");
  Object.assign(button, { disabled: !count, textContent: words.export_pairs.replace("{}", count) });
  panel.querySelector("[data-action=undo]").hidden = !deleted.length;
}

function drawAll() {
  const elements = comparisons.all().map((comparison) => draw(fromTemplate(panel, "turn"), comparison));
  panel.querySelector(".turns").replaceChildren(...elements);
  drawFooter();
}

const comparisonOf = (button) => comparisons.get(button.closest(".turn").dataset.id);

const actions = {
  copy,
  export: () => downloadJsonLines("pairs.jsonl", pairs()),
  better(button) {
    const comparison = comparisonOf(button);
    const side = Number(button.dataset.side);
    comparison.better = comparison.better === side ? null : side;
    comparisons.put(comparison);
    draw(button.closest(".turn"), comparison);
    drawFooter();
  },
  delete(button) {
    deleted.push(comparisonOf(button));
    comparisons.remove(deleted.at(-1).id);
    drawAll();
    panel.querySelector("[data-action=undo]").focus();
  },
  undo() {
    comparisons.put(deleted.pop());
    drawAll();
    box.field.focus();
  },
};

// At first an adapter stands beside its base, which shows what tuning did; else the first two models.
function drawPickers() {
  const models = server.models.filter(({ chat }) => chat);
  const adapter = models.find(({ parent }) => models.some(({ id }) => id === parent));
  const usual = adapter ? [adapter.parent, adapter.id] : models.map(({ id }) => id);
  const picked = recall("compared", []);
  const stillServed = picked.length && picked.every((id) => models.some((model) => model.id === id));
  pickers.forEach((picker, side) => fillPicker(picker, models, (stillServed ? picked : usual)[side]));
}

export function start(element) {
  panel = element;
  pickers = [...panel.querySelectorAll("select")];
  box = new Box(panel, "compare draft", ask);
  scrollToEnd = follow(panel.querySelector(".scroller"));
  drawAll();
  onActions(panel, actions);
  watchServer(drawPickers);
  panel.querySelector(".toolbar").addEventListener("change", () => remember("compared", pickers.map(({ value }) => value)));
  onLeaving(() => running && comparisons.put(running));
  comparisons.onChangeInAnotherTab(() => box.busy || drawAll());
}
