// The images of a message that is being written: a source for the composer. They come by button,
// paste or drop, and are sent as the files are, so the model gets every pixel.
import { byId, element, setChildren } from "./dom.js";

// By their first two bytes. A file's own type comes from its name, which may be wrong.
const TYPES = new Map([[0x8950, "image/png"], [0xffd8, "image/jpeg"]]);
// In base64, a larger file would be over the server's limit on a request.
const MAX_MIB = 47;
const THUMBNAIL_PX = 480;

// What the page knows of each image part, and does not send.
const previews = new WeakMap();

// A canvas needs no URL, so the page's policy can go on refusing images from anywhere else.
export function thumbnail(part) {
  const { name, bitmap } = previews.get(part);
  const canvas = element("canvas", "thumbnail");
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height, title: name });
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", name);
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas;
}

async function shrink(file) {
  const whole = await createImageBitmap(file);
  const scale = Math.min(1, THUMBNAIL_PX / Math.max(whole.width, whole.height));
  return createImageBitmap(whole, {
    resizeWidth: Math.ceil(whole.width * scale),
    resizeHeight: Math.ceil(whole.height * scale),
    resizeQuality: "high",
  }).finally(() => whole.close());
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function refuseUnreadable() {
  throw new Error("it cannot be read as an image.");
}

// Throws what the reader is to be told after the file's name.
async function readPart(file) {
  const head = new Uint8Array(await file.slice(0, 2).arrayBuffer().catch(refuseUnreadable));
  const type = TYPES.get(head[0] << 8 | head[1]);
  if (!type) throw new Error("only PNG and JPEG images can be attached.");
  if (file.size > MAX_MIB * 2 ** 20) throw new Error(`it is over the limit of ${MAX_MIB} MiB.`);
  const typed = new Blob([file], { type });
  const [bitmap, url] = await Promise.all([shrink(typed), dataUrl(typed)]).catch(refuseUnreadable);
  const part = { type: "image_url", image_url: { url } };
  previews.set(part, { name: file.name, bitmap });
  return part;
}

// Calls `add` with the files that are chosen, pasted or dropped.
function listen(form, add) {
  const { attach, files: picker, text } = form.elements;
  picker.accept = [...TYPES.values()].join();
  attach.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    add([...picker.files]);
    picker.value = ""; // Or choosing the same file again would be no change.
  });
  text.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Office programs put a picture of the copied text beside it.
    if (!files.length || types.includes("text/plain") && types.includes("text/html")) return;
    event.preventDefault();
    add([...files]);
  });
  // The whole page takes a drop, since the browser would otherwise leave the chat for the file.
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      form.classList.toggle("target", kind === "dragover" && !attach.hidden);
      if (kind === "drop") add([...event.dataTransfer.files]);
    });
  }
}

export function imageSource(form) {
  const [list, trouble, news] = ["attachments", "attach-error", "attach-news"].map(byId);
  const { attach, text } = form.elements;
  let parts = [];
  let reading = Promise.resolve();
  let nRefused = 0;

  function complain(lines) {
    trouble.hidden = !lines.length;
    setChildren(trouble, lines.join("\n"));
  }

  function item(part) {
    const { name } = previews.get(part);
    const remove = element("button", "", "×");
    Object.assign(remove, { type: "button", title: "Remove" });
    remove.setAttribute("aria-label", `Remove ${name}`);
    remove.addEventListener("click", () => {
      show(parts.filter((other) => other !== part), `Removed ${name}`);
      text.focus();
    });
    return element("li", "", thumbnail(part), remove);
  }

  function show(wanted, announcement = "") {
    parts = wanted;
    list.hidden = !parts.length;
    list.replaceChildren(...parts.map(item));
    setChildren(news, announcement);
    complain([]);
  }

  async function add(files) {
    if (attach.hidden) return complain(["This model cannot see images. It takes only text."]);
    const [added, refused] = [[], []];
    for (const file of files) {
      await readPart(file).then(
        (part) => added.push(part),
        (error) => refused.push(`${file.name} was not attached: ${error.message}`),
      );
    }
    const names = added.map((part) => previews.get(part).name).join(", ");
    show([...parts, ...added], names && `Attached ${names}`);
    complain(refused);
    nRefused += refused.length;
  }
  listen(form, (files) => reading = reading.then(() => add(files)));

  return {
    take() {
      const taken = parts;
      show([]);
      return taken;
    },
    restore: (sent) => show([...sent.filter((part) => previews.has(part)), ...parts]),
    // Waits until the files given so far have been read. False if one was refused meanwhile.
    async ready() {
      const before = nRefused;
      await reading;
      return nRefused === before;
    },
    allow: (sees) => attach.hidden = !sees,
  };
}
