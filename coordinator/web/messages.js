// How the messages of a chat look.
import { thumbnail } from "./attachments.js";
import { element, setChildren } from "./dom.js";
import { count, counted, duration, rate } from "./format.js";
import { blocks } from "./markdown.js";

const PART_VIEWS = { text: (part) => element("div", "", part.text), image_url: thumbnail };

export function userMessage(parts) {
  return element("article", "message user", ...parts.map((part) => PART_VIEWS[part.type](part)));
}

function describe({ usage, ending, sentMs, firstMs, lastMs, isOver }) {
  if (!isOver) return firstMs ? "Writing…" : "Reading the prompt…";
  const facts = ending ? [ending] : [];
  if (usage && firstMs) {
    const tokens = usage.completion_tokens;
    // The first token's time is the prompt's.
    if (tokens > 1 && lastMs > firstMs) facts.push(rate(tokens - 1, (lastMs - firstMs) / 1000));
    facts.push(
      counted(tokens, "token"),
      `first in ${duration((firstMs - sentMs) / 1000)}`,
      `${count(usage.prompt_tokens_details.cached_tokens)} of ${count(usage.prompt_tokens)} cached`,
    );
  }
  return facts.join(" · ");
}

// Returns the element, and a function that brings it up to date with the answer.
export function assistantMessage(answer) {
  const thoughts = element("div", "");
  const reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), thoughts);
  const text = element("div", "answer");
  const error = element("p", "error");
  const note = element("p", "note");
  const node = element("article", "message assistant", reasoning, text, error, note);
  error.setAttribute("role", "alert");

  // The reasoning is open until the answer begins, unless the reader has chosen.
  let isChosen = false;
  reasoning.firstChild.addEventListener("click", () => isChosen = true);

  function draw() {
    node.setAttribute("aria-busy", !answer.isOver);
    reasoning.hidden = !answer.reasoning.trim();
    if (!isChosen) reasoning.open = !answer.content.trim();
    setChildren(thoughts, answer.reasoning.trim());
    setChildren(text, ...blocks(answer.content));
    error.hidden = !answer.error;
    setChildren(error, answer.error ?? "");
    setChildren(note, describe(answer));
  }
  draw();
  return { node, draw };
}
