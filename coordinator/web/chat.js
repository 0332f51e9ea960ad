// The conversation: its history, and the one answer that may be under way.
import { Refusal, streamChat } from "./api.js";
import { createComposer } from "./composer.js";
import { byId } from "./dom.js";
import { assistantMessage, userMessage } from "./messages.js";

const NEAR_END_PX = 48;

function take(answer, chunk) {
  answer.usage = chunk.usage ?? answer.usage;
  const choice = chunk.choices[0];
  if (!choice) return;
  const { content, reasoning_content: reasoning } = choice.delta;
  answer.content += content ?? "";
  answer.reasoning += reasoning ?? "";
  answer.lastMs = performance.now();
  if (content || reasoning) answer.firstMs ??= answer.lastMs;
  if (choice.finish_reason === "length") answer.ending = "Cut off at the length limit";
}

export function startChat() {
  const log = byId("messages");
  let history = [];
  let running = null;
  const stop = () => running?.abort();
  const composer = createComposer(byId("composer"), { send, stop });

  // Follows the end of the log, unless the reader has scrolled away from it.
  function following(change) {
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
    change();
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
  }

  async function send(parts, fields) {
    const own = history;
    const question = { role: "user", content: parts };
    const answer = { content: "", reasoning: "", sentMs: performance.now() };
    const view = assistantMessage(answer);
    log.append(userMessage(parts), view.node);
    log.scrollTop = log.scrollHeight;
    running = new AbortController();
    composer.setBusy(true);

    let frame = 0;
    try {
      const request = { ...fields, messages: [...own, question] };
      for await (const chunk of streamChat(request, running.signal)) {
        take(answer, chunk);
        frame ||= requestAnimationFrame(() => {
          frame = 0;
          following(view.draw);
        });
      }
    } catch (error) {
      if (running.signal.aborted) answer.ending = "Stopped";
      else if (error instanceof Refusal) answer.error = `Error: ${error.message}`;
      else answer.error = "The connection to the server was lost.";
    }
    answer.isOver = true;
    following(view.draw);
    running = null;
    composer.setBusy(false);

    // Many templates refuse two user turns in a row, so a question is kept only with its answer.
    if (answer.content || answer.reasoning) {
      const reasoning = answer.reasoning && { reasoning_content: answer.reasoning };
      own.push(question, { role: "assistant", content: answer.content, ...reasoning });
    } else if (own === history) {
      composer.restore(parts);
    }
  }

  byId("new-chat").addEventListener("click", () => {
    stop();
    history = [];
    log.replaceChildren();
    composer.focus();
  });
  return { allowImages: composer.allowImages };
}
