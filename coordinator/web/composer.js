// Where a message is written. Its content comes from sources, each of which has:
//   take()          its parts of the message, in OpenAI's form, which it then forgets
//   restore(parts)  takes back those parts that are its own, from a message that got no answer
import { imageSource } from "./attachments.js";

function textSource(field) {
  const fit = () => {
    field.style.height = "auto";
    field.style.height = `${field.scrollHeight}px`;
  };
  field.addEventListener("input", fit);
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
  return {
    take() {
      const text = field.value;
      field.value = "";
      fit();
      return text.trim() ? [{ type: "text", text }] : [];
    },
    restore(parts) {
      field.value ||= parts.find((part) => part.type === "text")?.text ?? "";
      fit();
    },
  };
}

// `send` gets a message's parts, and the request's other fields.
export function createComposer(form, { send, stop }) {
  const controls = form.elements;
  const images = imageSource(form);
  const sources = [images, textSource(controls.text)];
  let isBusy = false;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!await images.ready()) return;
    const parts = isBusy ? [] : sources.flatMap((source) => source.take());
    const thinking = controls.thinking.value;
    const fields = thinking
      ? { chat_template_kwargs: { enable_thinking: thinking === "true" } }
      : {};
    if (parts.length) send(parts, fields);
  });
  form.addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !event.isComposing && stop(),
  );
  controls.stop.addEventListener("click", stop);

  return {
    focus: () => controls.text.focus(),
    allowImages: images.allow,
    restore: (parts) => sources.forEach((source) => source.restore(parts)),
    setBusy(busy) {
      isBusy = busy;
      // The focus would be lost with the button that is hidden.
      if ([controls.send, controls.stop].includes(document.activeElement)) controls.text.focus();
      controls.send.hidden = busy;
      controls.stop.hidden = !busy;
    },
  };
}
