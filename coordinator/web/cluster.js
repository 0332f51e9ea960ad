// The load, the workers and a token's time, from /dashboard/status.
import { byId, element, onSwitch, setChildren } from "./dom.js";
import { count, counted, duration, NONE, percent, rate, size } from "./format.js";
import { spans } from "./markdown.js";

const capital = (text) => text[0].toUpperCase() + text.slice(1);

function tile(title, value, ...notes) {
  return element(
    "div",
    "card",
    element("dt", "note", title),
    element("dd", "value", value),
    ...notes.map((note) => element("dd", "note", note)),
  );
}

function drawTiles({ recent, requests, slots, tokens, prefix_cache: cache }) {
  const speed = (phase) => phase ? rate(phase.tokens, phase.seconds) : NONE;
  const prompts = tokens.reused + tokens.prefilled;
  const reused = prompts ? `${percent(tokens.reused / prompts)} reused` : NONE;
  setChildren(
    byId("tiles"),
    tile(
      "Answers",
      speed(recent.decode),
      `Prompts ${speed(recent.prefill)}`,
      `Drafts right: ${count(tokens.accepted)} of ${count(tokens.drafted)}`,
    ),
    tile(
      "Slots in use",
      `${requests.running} of ${slots}`,
      `${count(requests.waiting)} in the queue`,
    ),
    tile(
      "Requests",
      count(requests.finished),
      `${count(requests.failed)} failed, ${count(requests.refused)} refused`,
    ),
    tile("Prefix cache", reused, `${size(cache.memory_bytes)} RAM, ${size(cache.disk_bytes)} disk`),
  );
}

function workerRows(worker, rates) {
  const shown = worker.up && rates;
  const name = element("th", "", worker.address);
  name.scope = "row";
  const state = element("span", worker.up ? "pill good" : "pill bad", worker.up ? "Up" : "Down");
  const figures = Object.entries({
    Drive: shown ? `${size(rates.read_bytes_per_s)}/s` : NONE,
    "Hit rate": shown ? percent(rates.hit_rate) : NONE,
    Latency: shown ? duration(rates.latency_s) : NONE,
    Failures: count(worker.failures),
  }).map(([label, text]) => {
    const cell = element("td", "", text);
    cell.dataset.label = label;
    return cell;
  });
  if (shown) figures[0].title = `Busy ${percent(rates.drive_busy_share)} of the time`;
  const row = element("tr", "worker", name, element("td", "", state), ...figures);
  if (!worker.fault) return [row];
  const fault = element("td", "", worker.fault);
  fault.colSpan = row.children.length;
  return [row, element("tr", "fault", fault)];
}

function drawWorkers({ workers, recent }) {
  const up = workers.filter((worker) => worker.up).length;
  setChildren(
    byId("workers-note"),
    `${up} of ${workers.length} up · rates over the last 10 s of work`,
  );
  setChildren(
    byId("workers"),
    ...workers.flatMap((worker, i) => workerRows(worker, recent.workers[i])),
  );
}

function drawTime(phase) {
  const parts = phase?.parts ?? [];
  setChildren(
    byId("time-bar"),
    ...parts.map((part) => {
      const piece = element("span", part.key);
      piece.style.width = `${100 * part.seconds / phase.seconds}%`;
      return piece;
    }),
  );
  setChildren(
    byId("time-parts"),
    ...parts.map((part) => {
      const share = element("span", "note", ` ${percent(part.seconds / phase.seconds)}`);
      const time = element("dd", "", duration(part.seconds / phase.tokens), share);
      return element("div", part.key, element("dt", "note", capital(part.label)), time);
    }),
  );
  if (!phase) return setChildren(byId("bottleneck"), "Nothing has been measured yet.");
  const largest = parts.find((part) => part.key === phase.bottleneck);
  setChildren(
    byId("bottleneck"),
    element("strong", "", `Bottleneck: ${largest.label}. `),
    ...spans(`${capital(phase.remedy)}. `),
    element("span", "note", `From ${counted(phase.tokens, "token")}.`),
  );
}

// Returns the function that shows a status.
export function createClusterView() {
  let phase = "decode";
  let recent = {};
  onSwitch(byId("phases"), (chosen) => {
    phase = chosen;
    drawTime(recent[phase]);
  });
  return (status) => {
    recent = status.recent;
    drawTiles(status);
    drawWorkers(status);
    drawTime(recent[phase]);
  };
}
