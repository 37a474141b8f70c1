// A tab's text box, with Send, Stop and its notices. It runs one request at a time.
import { isEnter } from "./elements.js";
import { recall, remember } from "./storage.js";

export class Box {
  #panel;
  #name;
  #sent = ""; // taken from the box, but not answered yet
  #running = null;

  constructor(panel, name, submit) {
    this.#panel = panel;
    this.#name = name;
    this.field = panel.querySelector(".box textarea");
    this.field.value = recall(name, this.field.value);
    const send = () => {
      if (!this.busy && this.field.value.trim()) submit();
      this.field.focus();
    };
    this.field.addEventListener("input", () => this.#remember());
    this.field.addEventListener("keydown", (event) => {
      if (!isEnter(event)) return;
      event.preventDefault();
      send();
    });
    panel.querySelector(".send").addEventListener("click", send);
    panel.querySelector(".stop").addEventListener("click", () => {
      this.stop();
      this.field.focus();
    });
  }

  get busy() {
    return this.#running !== null;
  }

  set(text) {
    this.field.value = text;
    this.#remember();
  }

  // Empties the box at once. Its text comes back, also after a reload, unless `answered` is called.
  take() {
    this.#sent = this.field.value;
    this.set("");
    return this.#sent;
  }

  answered() {
    this.#sent = "";
    this.#remember();
  }

  notify(text, isError = false) {
    const notice = this.#panel.querySelector(".notice");
    if (notice.textContent !== text) notice.textContent = text;
    notice.classList.toggle("error", isError);
  }

  // For screen readers: a whole answer once, not each token.
  announce(text) {
    this.#panel.querySelector(".announcer").textContent = text;
  }

  // `work` gets the signal that Stop aborts.
  run(work) {
    const controller = new AbortController();
    this.notify("");
    this.announce("");
    const ended = work(controller.signal)
      .catch((error) => controller.signal.aborted || this.notify(error.message, true))
      .finally(() => {
        if (this.#sent) this.field.value = this.#draft();
        this.#sent = "";
        this.#setRunning(null);
      });
    this.#setRunning({ controller, ended });
  }

  async stop() {
    this.#running?.controller.abort();
    await this.#running?.ended;
  }

  #setRunning(running) {
    this.#running = running;
    this.#panel.classList.toggle("busy", this.busy);
    this.#panel.querySelector(".send").disabled = this.busy;
  }

  #draft() {
    return [this.#sent, this.field.value].filter(Boolean).join("\n");
  }

  #remember() {
    remember(this.#name, this.#draft());
  }
}
