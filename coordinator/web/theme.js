// Light or dark: as the system has it, until the button is pressed.
import { byId } from "./dom.js";

const NAME = "shimmer-theme";

export function startTheme(changed) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => system.matches ? "dark" : "light";
  const root = document.documentElement;
  let chosen = "";
  try {
    chosen = localStorage.getItem(NAME);
  } catch {
    // Where storage is blocked, the choice lasts until the page is left.
  }

  function apply() {
    root.dataset.theme = chosen || systemTheme();
    changed();
  }
  system.addEventListener("change", apply);
  byId("theme").addEventListener("click", () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    chosen = other === systemTheme() ? "" : other;
    apply();
    try {
      localStorage.setItem(NAME, chosen);
    } catch {
      // As above.
    }
  });
  apply();
}
