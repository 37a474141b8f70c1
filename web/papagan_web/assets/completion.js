// Runs once in the panel of scored tokens. Gradio provides element and trigger.

// Picking an alternative continues from there.
element.addEventListener("click", ({ target }) => {
  const choice = target.closest("button[data-text]");
  if (!choice || document.querySelector("#prompt .stop-button")) return;
  const tokens = [...element.querySelectorAll(".token")];
  const before = tokens.slice(0, tokens.indexOf(choice.closest(".token")));
  choice.blur();
  trigger("submit", { text: before.map((token) => token.dataset.text).join("") + choice.dataset.text });
});

// Keep a token's card on the screen.
for (const type of ["mouseover", "focusin"]) {
  element.addEventListener(type, ({ target }) => {
    const card = target.closest(".token")?.querySelector(".card");
    if (!card) return;
    card.style.translate = "";
    const over = card.getBoundingClientRect().right - element.getBoundingClientRect().right;
    if (over > 0) card.style.translate = `${-over}px`;
  });
}
