// What the browser keeps. Servers under different root paths of one site keep theirs apart.
import { words } from "./words.js";

const PREFIX = `papagan:${new URL("../..", import.meta.url).pathname}:`;

export function randomId() {
  // crypto.randomUUID needs HTTPS.
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// Storage throws when it is full, and even on being named where the browser has it off.
function attempt(use, otherwise) {
  try {
    return use();
  } catch {
    return otherwise;
  }
}

// `area` is "localStorage" or "sessionStorage".
export const read = (area, name) => attempt(() => JSON.parse(window[area].getItem(PREFIX + name)), null);

export function write(area, name, value) {
  return attempt(() => {
    window[area].setItem(PREFIX + name, JSON.stringify(value));
    return true;
  }, false);
}

// Drafts and settings: each tab has its own, and a new tab starts from the last that were written.
export const recall = (name, otherwise) => read("sessionStorage", name) ?? read("localStorage", name) ?? otherwise;

export function remember(name, value) {
  write("sessionStorage", name, value);
  write("localStorage", name, value);
}

// Chats or comparisons. Each has a key of its own, so that tabs do not write over one another's.
export class Records {
  #kind;
  #unsaved = new Map(); // what did not fit stays here, where it can still be opened and exported

  constructor(kind) {
    this.#kind = `${kind}:`;
  }

  get(id) {
    return this.#unsaved.get(id) ?? read("localStorage", this.#kind + id);
  }

  // Oldest first.
  all() {
    const prefix = PREFIX + this.#kind;
    const stored = attempt(() => Object.keys(localStorage), []).filter((key) => key.startsWith(prefix));
    const ids = new Set([...stored.map((key) => key.slice(prefix.length)), ...this.#unsaved.keys()]);
    return [...ids].map((id) => this.get(id)).filter(Boolean).sort((a, b) => a.time - b.time);
  }

  put(record) {
    if (write("localStorage", this.#kind + record.id, record)) this.#unsaved.delete(record.id);
    else this.#unsaved.set(record.id, record);
    document.querySelector("#header .storage").textContent = this.#unsaved.size ? words.storage_full : "";
  }

  remove(id) {
    this.#unsaved.delete(id);
    attempt(() => localStorage.removeItem(PREFIX + this.#kind + id));
    for (const record of this.#unsaved.values()) this.put(record);
  }

  onChangeInAnotherTab(listener) {
    addEventListener("storage", ({ key }) => key?.startsWith(PREFIX + this.#kind) && listener());
  }
}

// An answer that is still being written is saved when the visitor leaves or looks away.
export function onLeaving(listener) {
  for (const type of ["pagehide", "visibilitychange"]) addEventListener(type, listener);
}

export function downloadJsonLines(name, rows) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(rows.map((row) => `${JSON.stringify(row)}\n`)));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
