// The Chat tab. A chat changes only once an answer has begun, so a request that fails costs nothing.
import { copy, drawAnswer, newAnswer, systemMessages, writeAnswer } from "./answer.js";
import { Box } from "./box.js";
import { follow, fromTemplate, isEnter, onActions } from "./elements.js";
import { server } from "./server.js";
import { settings } from "./settings.js";
import { Records, downloadJsonLines, onLeaving, randomId, recall, remember } from "./storage.js";
import { words } from "./words.js";

const chats = new Records("chat");
const deleted = [];
let panel, box, scrollToEnd, chat;

// A turn is a question, its answer, and `edit`, the text of its editor while that is open.
const newChat = () => ({ id: randomId(), revision: null, time: 0, title: "", system: "", turns: [] });

// As the API and `papagan sft` take them. A turn whose answer has no text is left out.
function messagesOf({ system, turns }) {
  const messages = systemMessages(system);
  for (const { question, answer } of turns) {
    if (answer.content) messages.push({ role: "user", content: question }, { role: "assistant", content: answer.content });
  }
  return messages;
}

function save() {
  // If another tab has written to this chat meanwhile, both versions are kept.
  if ((chats.get(chat.id) ?? chat).revision !== chat.revision) chat.id = randomId();
  chat.revision = randomId();
  chats.put(chat);
  remember("chat", chat.id);
}

// Keeps the first `kept` turns and asks `question` after them.
function ask(kept, question) {
  if (box.busy || !question.trim()) return;
  const answer = newAnswer(server.model?.id);
  const turns = [...chat.turns.slice(0, kept), { question, answer }];
  const system = settings.system;
  const messages = [...messagesOf({ system, turns }), { role: "user", content: question }];
  let earlier = null;

  function begin() {
    // What an edit or a retry replaces stays in the list as a chat of its own.
    if (kept < chat.turns.length) {
      delete chat.turns[kept].edit;
      earlier = { ...structuredClone(chat), id: randomId(), title: words.earlier.replace("{}", () => chat.title) };
      chats.put(earlier);
    }
    Object.assign(chat, { system, turns, time: Date.now(), title: chat.title || question.trim().slice(0, 80) });
    save();
    box.answered();
    drawList();
  }

  // A tab sees another's writes a moment late. Two that ask in one chat find out from this, before either writes.
  if (chat.turns.length) save();
  drawTurns(turns);
  const element = panel.querySelector(".turn:last-child .answer");
  drawAnswer(element, answer, true);
  scrollToEnd();
  box.field.focus();
  box.run(async (signal) => {
    try {
      await writeAnswer(answer, messages, signal, (notice) => {
        if (chat.turns !== turns) begin();
        drawAnswer(element, answer, true);
        box.notify(notice);
      });
      // A whole new answer in place of the last one is what was asked for, and needs no copy.
      if (answer.content && earlier?.turns.length === turns.length) chats.remove(earlier.id);
    } finally {
      if (chat.turns === turns) save();
      else drawTurns(chat.turns);
      drawAnswer(element, answer);
      drawList();
      box.announce(answer.content);
    }
  });
}

function drawTurns(turns) {
  const elements = turns.map((turn, index) => {
    const element = fromTemplate(panel, "turn");
    element.dataset.index = index;
    element.classList.toggle("editing", "edit" in turn);
    element.querySelector(".question .text").textContent = turn.question;
    element.querySelector("textarea").value = turn.edit ?? "";
    drawAnswer(element.querySelector(".answer"), turn.answer);
    return element;
  });
  panel.querySelector(".turns").replaceChildren(...elements);
}

function drawList() {
  if (document.activeElement.matches("#chat nav input")) return;
  const entries = chats.all().reverse().map(({ id, title }) => {
    const entry = fromTemplate(panel, "entry");
    Object.assign(entry.firstElementChild, { value: id, title, textContent: title, ariaCurrent: id === chat.id });
    return entry;
  });
  panel.querySelector("nav ul").replaceChildren(...entries);
  panel.querySelector("[data-action=exportAll]").hidden = !entries.length;
  panel.querySelector("[data-action=undo]").hidden = !deleted.length;
}

function show(shown) {
  chat = shown ?? newChat();
  remember("chat", chat.id);
  box.notify("");
  drawTurns(chat.turns);
  drawList();
  scrollToEnd();
}

async function open(id) {
  await box.stop();
  show(chats.get(id));
  panel.querySelector("[data-action=list]").ariaExpanded = false;
  box.field.focus();
}

function exportChats(list) {
  const rows = list.map((each) => ({ messages: messagesOf(each) }));
  downloadJsonLines("chats.jsonl", rows.filter(({ messages }) => messages.at(-1)?.role === "assistant"));
}

const indexOf = (target) => Number(target.closest(".turn").dataset.index);

// Opens a question's editor with `text`, or closes it when there is none.
function setEditor(target, text) {
  const element = target.closest(".turn");
  const turn = chat.turns[indexOf(target)];
  if (text === undefined) delete turn.edit;
  else turn.edit = text;
  save();
  element.classList.toggle("editing", "edit" in turn);
  element.querySelector("textarea").value = text ?? "";
  ("edit" in turn ? element.querySelector("textarea") : box.field).focus();
}

function rename(button) {
  const [title, field] = button.closest("li").children;
  const showField = (shown) => {
    field.hidden = !shown;
    title.hidden = shown;
    title.textContent = chat.title;
  };
  const before = chat.title;
  const setTitle = (text) => {
    chat.title = text.trim() || before;
    save();
  };
  field.value = before;
  field.oninput = () => setTitle(field.value);
  field.onblur = () => showField(false);
  field.onkeydown = (event) => {
    if (event.key === "Escape") setTitle(before);
    else if (!isEnter(event)) return;
    event.preventDefault();
    button.focus();
  };
  showField(true);
  field.select();
}

const actions = {
  copy,
  rename,
  example: (button) => ask(0, button.textContent),
  retry: (button) => ask(indexOf(button), chat.turns[indexOf(button)].question),
  edit: (button) => setEditor(button, chat.turns[indexOf(button)].question),
  cancel: (button) => setEditor(button),
  save: (button) => ask(indexOf(button), chat.turns[indexOf(button)].edit),
  new: () => open(null),
  open: (button) => open(button.value),
  export: () => exportChats([chat]),
  exportAll: () => exportChats(chats.all()),
  list(button) {
    button.ariaExpanded = button.ariaExpanded !== "true";
  },
  async delete() {
    await box.stop();
    deleted.push(chat);
    chats.remove(chat.id);
    show(null);
    panel.querySelector("[data-action=undo]").focus();
  },
  undo() {
    const restored = deleted.pop();
    chats.put(restored);
    open(restored.id);
  },
};

export function start(element) {
  panel = element;
  box = new Box(panel, "chat draft", () => ask(chat.turns.length, box.take()));
  scrollToEnd = follow(panel.querySelector(".scroller"));
  show(chats.get(recall("chat")));
  onActions(panel, actions);

  const turns = panel.querySelector(".turns");
  turns.addEventListener("input", ({ target }) => {
    chat.turns[indexOf(target)].edit = target.value;
    save();
  });
  turns.addEventListener("keydown", (event) => {
    if (!event.target.matches("textarea")) return;
    if (event.key === "Escape") actions.cancel(event.target);
    if (!isEnter(event)) return;
    event.preventDefault();
    actions.save(event.target);
  });

  onLeaving(() => box.busy && chat.turns.length && save());
  chats.onChangeInAnotherTab(() => {
    const stored = chats.get(chat.id);
    if (!box.busy && (stored?.revision ?? null) !== chat.revision) show(stored);
    else drawList();
  });
}
