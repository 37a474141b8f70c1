() => {
  // Gradio sets the browser's language; screen readers and upper case (i, İ) need the page's.
  document.documentElement.lang = document.querySelector("#header header").lang;
  if (innerWidth < 720) document.querySelector("#chat .settings > button.open")?.click();
  return [JSON.parse(sessionStorage.getItem("papagan-chat") ?? "[]")];
}
