() => {
  // Gradio sets the browser's language; screen readers and upper case (i, İ) need the page's.
  document.documentElement.lang = document.querySelector("#header header").lang;
  if (innerWidth < 720) document.querySelector("#chat .settings > button.open")?.click();
  // Gradio says nothing when an event is refused, so note the status for controls.explain_refusals.
  const plainFetch = fetch;
  window.fetch = async (...request) => {
    const response = await plainFetch(...request);
    if (response.url.includes("/queue/join")) window.refusal = response.ok ? null : response.status;
    return response;
  };
  return [JSON.parse(sessionStorage.getItem("papagan-chat") ?? "[]")];
}
