// Figures as people read them.

export const NONE = "–";

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const figure = (value) => threeDigits.format(value);
export const count = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const rate = (tokens, seconds) => `${figure(tokens / seconds)} tok/s`;

export function duration(seconds) {
  if (seconds >= 1) return `${figure(seconds)} s`;
  return `${figure(Math.max(Math.round(seconds * 1e5), 0) / 100)} ms`;
}

export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${figure(bytes)} ${units[unit]}`;
}
