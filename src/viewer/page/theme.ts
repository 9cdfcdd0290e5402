/** The page is light or dark as the system is, until the user chooses. */
import { iconButton } from "./dom.ts";

const KEY = "tgc-theme";

/** A browser may deny a page its storage, and the choice then lasts until it is reloaded. */
function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

export function themeButton(): HTMLElement {
  const { style } = document.documentElement;
  style.colorScheme = withStorage((storage) => storage.getItem(KEY)) ?? "";
  return iconButton("theme", "Switch between light and dark", () => {
    const isDark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
    withStorage((storage) => storage.setItem(KEY, style.colorScheme));
  });
}
