// Requests to the server. Paths are relative, so the page also works under a proxy's prefix.
import { byId } from "./dom.js";

const KEY_NAME = "shimmer-key";
const PATIENCE_MS = 8000;

// The server answered, and said why it would not do it.
export class Refusal extends Error {}

let key = "";
let asking = null;
try {
  key = sessionStorage.getItem(KEY_NAME) ?? "";
} catch {
  // Where storage is blocked, the key lasts until the page is left.
}

// Every request that was refused waits for the one dialog.
function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-error").hidden = !key;
    // Nothing works without the key, so Esc does not dismiss this.
    dialog.onclose = () => asking && !dialog.open && dialog.showModal();
    dialog.onsubmit = (event) => {
      event.preventDefault();
      key = byId("key").value.trim();
      event.target.reset();
      asking = null;
      dialog.close();
      resolve();
      try {
        sessionStorage.setItem(KEY_NAME, key);
      } catch {
        // As above.
      }
    };
    dialog.showModal();
  });
  return asking;
}

// `options` is called for each try, since a deadline must not run while the key is being typed.
async function request(path, options) {
  for (;;) {
    const sent = key;
    // Authorization is left to a proxy that has a password of its own.
    const headers = { "Content-Type": "application/json", ...(sent && { "x-api-key": sent }) };
    const response = await fetch(path, { ...options(), headers });
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    if (response.status !== 401) {
      throw new Refusal(body?.error?.message ?? `the reply had status ${response.status}`);
    }
    if (sent === key) await askForKey();
  }
}

export async function getJson(path) {
  const response = await request(path, () => ({ signal: AbortSignal.timeout(PATIENCE_MS) }));
  return response.json();
}

// Yields the chunks of a streamed chat completion, and throws unless the stream is whole.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const response = await request("v1/chat/completions", () => ({ method: "POST", body, signal }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("the stream was cut");
}
