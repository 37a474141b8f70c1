// Runs once in the conversation's panel. Gradio provides element, props, trigger and watch.
const busy = () => document.querySelector("#question .stop-button");
const ask = (keep, text) => {
  if (!busy() && text.trim()) trigger("submit", { keep, text });
};

const actions = {
  example: (button) => ask(0, button.textContent),
  retry: (button, message, index) => ask(index - 1, props.value[index - 1].content),
  edit(button, message, index) {
    const field = message.querySelector("textarea");
    field.value = props.value[index].content;
    message.classList.add("editing");
    field.focus();
  },
  cancel: (button, message) => message.classList.remove("editing"),
  save(button, message, index) {
    message.classList.remove("editing");
    ask(index, message.querySelector("textarea").value);
  },
  async copy(button, message, index) {
    await navigator.clipboard.writeText(props.value[index].content);
    button.classList.add("done");
    setTimeout(() => button.classList.remove("done"), 1200);
  },
  clear() {
    props.value = [];
    document.querySelector("#chat-notice .notice")?.setAttribute("hidden", "");
  },
};

const act = (action, target) => {
  const message = target.closest(".message");
  actions[action](target, message, [...element.querySelectorAll(".message")].indexOf(message));
};
element.addEventListener("click", ({ target }) => target.dataset.action && act(target.dataset.action, target));
element.addEventListener("keydown", (event) => {
  if (event.target.tagName !== "TEXTAREA" || event.isComposing || event.shiftKey) return;
  const action = { Enter: "save", Escape: "cancel" }[event.key];
  if (action) {
    event.preventDefault();
    act(action, event.target);
  }
});

// Gradio reloads the page after any break in the connection, so the tab keeps its conversation for page.js.
for (const type of ["pagehide", "visibilitychange"]) {
  addEventListener(type, () => sessionStorage.setItem("papagan-chat", JSON.stringify(props.value)));
}

// Browsers give the clipboard only to HTTPS and localhost.
element.closest("#messages").classList.toggle("no-clipboard", !navigator.clipboard);

// Follow the answer, unless the reader has scrolled up since it began.
const scroller = element.closest("#messages");
let following = true;
let lastTop = 0;
let count = 0;
scroller.addEventListener("scroll", () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  following = atEnd || (following && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
new ResizeObserver(() => {
  following ||= props.value.length !== count;
  count = props.value.length;
  if (following && count) scroller.scrollTop = scroller.scrollHeight;
}).observe(element);
