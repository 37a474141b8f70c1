// The Completion tab: each token coloured by its probability, with the ones that could have stood there.
import { Box } from "./box.js";
import { drawFigures, make, onActions } from "./elements.js";
import { server, stream } from "./server.js";
import { requestFields } from "./settings.js";
import { onLeaving, read, write } from "./storage.js";
import { words } from "./words.js";

const MAX_UNDO = 20;
const earlier = [];
let panel, box, scored, card;
let tokens = []; // from completion.py
let shown = null; // the token element whose card is open
let hoverTimer;

const textOf = (list) => list.map(({ text, kind }) => (kind === "text" ? text : "")).join("");
const visible = (text) => text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→") || "∅";

function percent(share) {
  const digits = share >= 0.001 ? 1 : 3;
  return share.toLocaleString(words.language, { style: "percent", minimumFractionDigits: digits });
}

// Only new tokens are drawn, and all share one card, so a long text costs no more for each token than a short one.
function append(added) {
  for (const token of added) {
    const element = make("span", `token ${token.kind}${token.given ? " given" : ""}`, token.text.replaceAll("\n", "↵\n"));
    element.dataset.index = tokens.length;
    if (token.chance !== null) {
      // The hue runs from red to green; the root spreads out the low probabilities, where most tokens are.
      element.style.setProperty("--hue", Math.round(140 * Math.sqrt(token.chance)));
      // The text is one stop for the Tab key. Arrow keys move within it.
      element.tabIndex = tokens.some(({ chance }) => chance !== null) ? -1 : 0;
      element.role = "button";
    }
    tokens.push(token);
    scored.append(element);
  }
}

function show(list) {
  showCard(null);
  tokens = [];
  scored.replaceChildren();
  append(list);
  drawFigures(panel.querySelector(".figures"), {});
  panel.querySelector("[data-action=undo]").hidden = !earlier.length;
}

function replace(list, prompt) {
  if (tokens.length) earlier.push({ tokens, prompt: box.field.value });
  if (earlier.length > MAX_UNDO) earlier.shift();
  if (prompt !== undefined) box.set(prompt);
  show(list);
}

const save = () => write("sessionStorage", "completion", tokens);

// The text on the screen stays until the new one has begun.
function complete(prompt, intoBox) {
  let begun = false;
  box.run(async (signal) => {
    await stream("completion", { ...requestFields(server.model?.id), prompt }, signal, (frames) => {
      if (!begun) replace([], intoBox ? prompt : undefined);
      begun = true;
      append(frames.flatMap((frame) => frame.tokens));
      drawFigures(panel.querySelector(".figures"), frames.at(-1).figures);
    }).finally(save);
    box.announce(textOf(tokens.filter(({ given }) => !given)));
  });
}

async function pick(index, other) {
  await box.stop();
  const before = tokens.slice(0, index);
  if (other.kind === "text") complete(textOf(before) + other.text, true);
  else replace([...before, { ...tokens[index], ...other, given: false }], textOf(before));
  showCard(null);
  box.field.focus({ preventScroll: true });
}

function showCard(element, pointer) {
  clearTimeout(hoverTimer);
  shown?.classList.remove("shown");
  shown = element;
  card.hidden = !element;
  if (!element) return;
  element.classList.add("shown");
  const index = Number(element.dataset.index);
  const token = tokens[index];
  const buttons = token.others.map((other) => {
    const label = make("code", "", other.kind === "text" ? visible(other.text) : other.text);
    const button = make("button", "", label, other.kind === "control" ? make("i", "", words.ends) : "", percent(other.chance));
    button.style.setProperty("--share", `${100 * other.chance}%`);
    button.addEventListener("click", () => pick(index, other));
    return Object.assign(button, { tabIndex: -1, disabled: other.kind === "bytes" || !other.text });
  });
  card.replaceChildren(make("b", "", make("code", "", visible(token.text)), percent(token.chance)), ...buttons);
  element.ariaLabel = `${visible(token.text)} ${percent(token.chance)}`;

  // A line's first word has two boxes: its space is at the end of the line above. The card goes under the word.
  const boxes = [...element.getClientRects()];
  const pointedAt = boxes.findLast(({ top, bottom }) => pointer && top <= pointer.clientY && pointer.clientY <= bottom);
  const anchor = pointedAt ?? boxes.findLast(({ width }) => width > 2) ?? boxes[0];
  const sheet = card.offsetParent.getBoundingClientRect();
  const fitsBelow = anchor.bottom + card.offsetHeight < innerHeight || anchor.top < card.offsetHeight;
  card.style.left = `${Math.max(0, Math.min(anchor.left - sheet.left, sheet.width - card.offsetWidth))}px`;
  card.style.top = `${(fitsBelow ? anchor.bottom : anchor.top - card.offsetHeight) - sheet.top}px`;
}

function onKey(event) {
  if (!shown && !event.target.matches(".token")) return;
  const current = shown ?? event.target;
  const scoredTokens = [...scored.querySelectorAll("[tabindex]")];
  const at = scoredTokens.indexOf(current);
  if (!shown && event.key === "ArrowDown") showCard(current);
  const choices = [current, ...card.querySelectorAll("button:enabled")];
  const choice = choices.indexOf(event.target);
  const targets = {
    ArrowLeft: scoredTokens[at - 1],
    ArrowRight: scoredTokens[at + 1],
    Home: scoredTokens[0],
    End: scoredTokens.at(-1),
    ArrowDown: choices[choice + 1],
    ArrowUp: choices[choice - 1],
    Escape: current,
    ...(choice === 0 && { Enter: choices[1] }),
  };
  if (!(event.key in targets)) return;
  event.preventDefault();
  targets[event.key]?.focus();
  if (event.key === "Escape") showCard(null);
}

export function start(element) {
  panel = element;
  scored = panel.querySelector(".scored");
  card = panel.querySelector(".card");
  box = new Box(panel, "prompt", () => complete(box.field.value, false));
  show(read("sessionStorage", "completion") ?? []);
  onLeaving(save);
  onActions(panel, {
    undo() {
      const last = earlier.pop();
      box.set(last.prompt);
      show(last.tokens);
      box.field.focus();
    },
  });

  // Pointing opens a card, after a moment so that the way to it may cross other tokens. Focus holds it open.
  const sheet = panel.querySelector(".sheet");
  const hover = (token, pointer) => {
    clearTimeout(hoverTimer);
    if (!sheet.contains(document.activeElement)) hoverTimer = setTimeout(() => showCard(token, pointer), 150);
  };
  sheet.addEventListener("mouseover", (event) => {
    if (card.contains(event.target)) clearTimeout(hoverTimer);
    else hover(event.target.closest(".token[tabindex]"), event);
  });
  sheet.addEventListener("mouseleave", () => hover(null));
  scored.addEventListener("focusin", ({ target }) => {
    scored.querySelector("[tabindex='0']").tabIndex = -1;
    target.tabIndex = 0;
    if (target !== shown) showCard(target);
  });
  sheet.addEventListener("focusout", ({ relatedTarget }) => sheet.contains(relatedTarget) || showCard(null));
  card.addEventListener("mousedown", (event) => event.preventDefault()); // Safari's buttons take no focus
  sheet.addEventListener("keydown", onKey);
}
