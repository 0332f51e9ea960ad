// How often each expert has been used: a row for each layer, and a column for each expert.
import { byId, setChildren } from "./dom.js";
import { counted, figure } from "./format.js";

const HOTTEST = 4; // times an even share of the layer's tokens
const SHADES = 64;
const AXIS = { left: 26, bottom: 18 };
const TALL_LAYERS = 48;
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function shadesBetween(stops) {
  const channels = stops.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  return Array.from({ length: SHADES }, (_, shade) => {
    const place = shade / (SHADES - 1) * (stops.length - 1);
    const [from, to] = [channels[Math.floor(place)], channels[Math.ceil(place)]];
    return `rgb(${from.map((value, i) => Math.round(value + (to[i] - value) * (place % 1)))})`;
  });
}

// Cuts `pixels` into a band for each cell, on whole pixels. Cells that outnumber them share bands.
function bands(cells, pixels) {
  const total = Math.min(cells, pixels);
  const edge = (i, whole) => Math.floor(i * whole / total);
  return Array.from({ length: total }, (_, i) => ({
    first: edge(i, cells),
    end: edge(i + 1, cells),
    at: edge(i, pixels),
    size: edge(i + 1, pixels) - edge(i, pixels),
  }));
}

// Every so many cells, by a power of two, with room for a label between them.
function ticks(cells, length, room) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(room * cells / length)));
  return Array.from({ length: Math.ceil(cells / step) }, (_, i) => i * step);
}

export function createHeatMap() {
  const canvas = byId("heat"), tip = byId("heat-tip"), cursor = byId("heat-cursor");
  let uses = [], evenShares = [], columns = 0;
  let pointed = null; // [layer, expert]

  const heat = (layer, expert) => (uses[layer][expert] ?? 0) / (evenShares[layer] || 1);
  const plotSize = () => [canvas.clientWidth - AXIS.left, canvas.clientHeight - AXIS.bottom];

  // A shared band shows its hottest cell, which an average would hide.
  function hottest(row, column) {
    let most = 0;
    for (let layer = row.first; layer < row.end; layer++) {
      for (let expert = column.first; expert < column.end; expert++) {
        most = Math.max(most, heat(layer, expert));
      }
    }
    return most;
  }

  function drawAxes(pen, style, width, height) {
    pen.fillStyle = style.color;
    pen.font = `10px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    pen.textAlign = "right";
    for (const layer of ticks(uses.length, height, 22)) {
      pen.fillText(layer, AXIS.left - 6, Math.max((layer + 0.5) * height / uses.length, 5));
    }
    pen.textAlign = "center";
    for (const expert of ticks(columns, width, 40)) {
      pen.fillText(expert, AXIS.left + (expert + 0.5) * width / columns, height + 11);
    }
  }

  function draw() {
    const [width, height] = plotSize();
    if (!columns || width <= 0) return;
    const scale = devicePixelRatio, style = getComputedStyle(canvas);
    const pixels = (length) => Math.round(length * scale);
    const stops = style.getPropertyValue("--heat").trim().split(/\s+/);
    const shades = shadesBetween(stops);
    byId("heat-scale").style.background = `linear-gradient(90deg, ${stops})`;
    canvas.width = pixels(canvas.clientWidth);
    canvas.height = pixels(canvas.clientHeight);
    const pen = canvas.getContext("2d");
    const gap = Math.min(width / columns, height / uses.length) >= 6 ? pixels(1) : 0;
    const across = bands(columns, pixels(width));
    for (const row of bands(uses.length, pixels(height))) {
      for (const column of across) {
        const share = Math.min(hottest(row, column) / HOTTEST, 1);
        pen.fillStyle = shades[Math.ceil(share * (SHADES - 1))];
        pen.fillRect(pixels(AXIS.left) + column.at, row.at, column.size - gap, row.size - gap);
      }
    }
    pen.scale(scale, scale);
    drawAxes(pen, style, width, height);
    point(pointed);
  }

  function point(cell) {
    tip.hidden = cursor.hidden = !cell || !columns;
    pointed = tip.hidden
      ? null
      : [clamp(cell[0], 0, uses.length - 1), clamp(cell[1], 0, columns - 1)];
    if (!pointed) return;
    const [layer, expert] = pointed, [width, height] = plotSize();
    const tokens = counted(uses[layer][expert] ?? 0, "token");
    setChildren(
      tip,
      `Layer ${layer}, expert ${expert}\n${tokens}, ${figure(heat(layer, expert))}× an even share`,
    );
    const box = { width: width / columns, height: height / uses.length };
    Object.assign(box, { left: AXIS.left + expert * box.width, top: layer * box.height });
    for (const [name, value] of Object.entries(box)) cursor.style[name] = `${value}px`;
    const above = box.top - tip.offsetHeight - 8;
    tip.style.top = `${above < 0 ? box.top + box.height + 8 : above}px`;
    tip.style.left = `${
      clamp(box.left - tip.offsetWidth / 2, 0, canvas.clientWidth - tip.offsetWidth)
    }px`;
  }

  function follow({ offsetX, offsetY }) {
    const [width, height] = plotSize();
    point(
      [offsetY / height * uses.length, (offsetX - AXIS.left) / width * columns].map(Math.floor),
    );
  }
  canvas.addEventListener("pointermove", follow);
  canvas.addEventListener("pointerdown", follow);
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || point(null));
  canvas.addEventListener("focus", () => point(pointed ?? [0, 0]));
  canvas.addEventListener("blur", () => point(null));
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Escape") point(null);
    const move = MOVES[event.key];
    if (!move) return;
    event.preventDefault();
    point((pointed ?? [0, 0]).map((at, i) => at + move[i] * (event.shiftKey ? 10 : 1)));
  });
  new ResizeObserver(draw).observe(canvas);

  return {
    draw,
    show(counts) {
      uses = counts;
      columns = Math.max(0, ...uses.map((layer) => layer.length));
      evenShares = uses.map((layer) => layer.reduce((sum, each) => sum + each, 0) / layer.length);
      byId("experts").hidden = !columns;
      canvas.parentElement.classList.toggle("tall", uses.length > TALL_LAYERS);
      setChildren(
        byId("experts-note"),
        `${counted(uses.length, "layer")} × ${counted(columns, "expert")} · since the start`,
      );
      draw();
    },
  };
}
