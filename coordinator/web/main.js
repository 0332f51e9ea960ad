// Starts the page, and keeps it up to date for as long as it is in view.
import { getJson, Refusal } from "./api.js";
import { startChat } from "./chat.js";
import { createClusterView } from "./cluster.js";
import { byId, onSwitch, setChildren } from "./dom.js";
import { createHeatMap } from "./heatmap.js";
import { startTheme } from "./theme.js";

const POLL_MS = 1000;
// A large model's counts are some hundreds of kilobytes.
const EXPERTS_MS = 3000;
const HEALTH = {
  ok: ["good", "Healthy"],
  degraded: ["warn", "Degraded"],
  failing: ["bad", "Failing"],
  unreachable: ["bad", "Unreachable"],
};

const chat = startChat();
const showCluster = createClusterView();
const heatMap = createHeatMap();
const experts = { readMs: -Infinity, work: null };

function showHealth(health, trouble) {
  const [tone, label] = HEALTH[health];
  byId("health").className = `pill ${tone}`;
  setChildren(byId("health"), label);
  byId("banner").hidden = !trouble;
  setChildren(byId("banner"), trouble ?? "");
  byId("cluster").classList.toggle("stale", health === "unreachable");
}

async function refresh() {
  const status = await getJson("dashboard/status");
  setChildren(byId("model"), status.model);
  document.title = `${status.model} · Shimmer`;
  showHealth(status.health, status.failure && `Requests fail: ${status.failure}`);
  showCluster(status);
  chat.allowImages(status.vision);

  // The counts lag a little, so they are read once more after the work has stopped.
  const work = status.tokens.prefilled + status.tokens.decoded;
  const isStill = work === experts.work;
  experts.work = work;
  experts.isCurrent &&= isStill;
  if (experts.isCurrent || !isStill && performance.now() - experts.readMs < EXPERTS_MS) return;
  heatMap.show((await getJson("dashboard/experts")).uses);
  Object.assign(experts, { readMs: performance.now(), isCurrent: isStill });
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    const cause = error instanceof Refusal ? ` (${error.message})` : "";
    showHealth("unreachable", `The server is unreachable${cause}. Trying again…`);
    experts.work = null;
  }
  setTimeout(poll, POLL_MS);
}

startTheme(heatMap.draw);
onSwitch(byId("views"), (view) => document.body.dataset.view = view);
poll();
