// Requests to routes.py, and what the server last said of its models.
import { recall, remember } from "./storage.js";
import { words } from "./words.js";

export const server = { status: "unknown", html: "", models: [], model: null };
const listeners = [];
let picked = recall("model");
let timer;

// Calls `listener` now, and whenever the status, the models or the picked model change.
export function watchServer(listener) {
  listeners.push(listener);
  listener();
}

export function pickModel(id) {
  picked = id;
  remember("model", id);
  update({});
}

function update(changes) {
  const before = JSON.stringify(server);
  Object.assign(server, changes);
  const { models } = server;
  server.model = models.find(({ id }) => id === picked) ?? models.find(({ chat }) => chat) ?? models[0] ?? null;
  if (JSON.stringify(server) !== before) listeners.forEach((listener) => listener());
}

export async function checkServer() {
  let state;
  try {
    const response = await fetch(new URL("status", import.meta.url), { signal: AbortSignal.timeout(10_000) });
    if (response.status === 401) state = { status: "signed_out", html: words.errors[401] };
    else if (response.ok) state = await response.json();
  } catch {
    // Told below.
  }
  state ??= unreachable();
  // While the server is away, the page stays as it was for the models that it had.
  if (state.status !== "ready") delete state.models;
  update(state);
  clearTimeout(timer);
  timer = setTimeout(checkServer, state.status === "ready" ? 30_000 : 1500);
}

// A server whose model fails exits, and that failure is what the visitor should go on seeing.
function unreachable() {
  if (server.status === "failed") return {};
  if (server.status === "loading") return { status: "failed", html: words.status.gone_while_loading };
  return { status: "offline", html: words.status.offline };
}

function failure({ status, code, message = "" }) {
  checkServer();
  const other = words.errors.other.replace("{status}", status).replace("{message}", () => message);
  return new Error(words.errors[code] ?? words.errors[status] ?? other);
}

// Calls `onFrames` with each batch that arrives, so drawing keeps up with any speed. Throws in the page's language.
export async function stream(route, body, signal, onFrames) {
  const broken = () => {
    signal.throwIfAborted();
    throw failure({ status: 0 });
  };
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  const response = await fetch(new URL(route, import.meta.url), request).catch(broken);
  if (!response.ok) throw failure({ status: [502, 504].includes(response.status) ? 0 : response.status });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(broken);
    if (done || signal.aborted) broken();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    const frames = lines.map((line) => JSON.parse(line));
    const last = frames.at(-1)?.done || frames.at(-1)?.error ? frames.pop() : null;
    if (frames.length) onFrames(frames);
    if (last?.error) throw failure(last.error);
    if (last) return;
  }
}
