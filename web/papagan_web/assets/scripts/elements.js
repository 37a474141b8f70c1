// Small parts that the tabs share.

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export const fromTemplate = (panel, name) =>
  document.importNode(panel.querySelector(`template.${name}`).content.firstElementChild, true);

// A click on a button with `data-action="name"` calls `actions.name(button)`.
export function onActions(panel, actions) {
  panel.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action]?.(button);
  });
}

export const isEnter = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;

export function fillPicker(picker, models, picked) {
  picker.replaceChildren(...models.map(({ id, label }) => new Option(label, id, false, id === picked)));
}

export function drawFigures(element, figures) {
  const shown = Object.entries(figures).filter(([, text]) => text);
  element.replaceChildren(...shown.map(([name, text]) => make("span", name, text)));
}

// Keeps the end of a growing list in view, unless the reader has scrolled up. The result goes back to the end.
export function follow(scroller) {
  let following = true;
  let lastTop = 0;
  const scroll = () => {
    if (following) scroller.scrollTop = scroller.querySelector(".turn") ? scroller.scrollHeight : 0;
  };
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  const observer = new ResizeObserver(scroll);
  observer.observe(scroller);
  observer.observe(scroller.firstElementChild);
  return () => {
    following = true;
    scroll();
    lastTop = scroller.scrollTop;
  };
}
