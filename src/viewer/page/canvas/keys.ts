/** What the keys do while the graph has the focus. */
import type { Camera } from "./camera.ts";

export const KEY_HELP =
  "Arrow keys pan, plus and minus zoom, j and k step through the boxes, and Enter opens or closes one.";

export const ZOOM_STEP = 1.25;
const PAN_STEP = 80;

/** The part of the screen's height that Page Up and Page Down move by. */
const PAGE = 0.8;

export interface Commands {
  /** Selects the box that is so many after the selected one. */
  step(by: number): void;
  press(): void;
  clear(): void;
  home(): void;
}

/** The keys also work while nothing has the focus, as when the page has just opened. */
export function followKeys(screen: Element, camera: Camera, commands: Commands, signal: AbortSignal): void {
  const actions: Record<string, (() => void) | undefined> = {
    ArrowLeft: () => camera.pan(PAN_STEP, 0),
    ArrowRight: () => camera.pan(-PAN_STEP, 0),
    ArrowUp: () => camera.pan(0, PAN_STEP),
    ArrowDown: () => camera.pan(0, -PAN_STEP),
    PageUp: () => camera.pan(0, PAGE * screen.clientHeight),
    PageDown: () => camera.pan(0, -PAGE * screen.clientHeight),
    Home: commands.home,
    "+": () => camera.zoom(ZOOM_STEP),
    "=": () => camera.zoom(ZOOM_STEP),
    "-": () => camera.zoom(1 / ZOOM_STEP),
    "0": () => camera.fit(),
    j: () => commands.step(1),
    k: () => commands.step(-1),
    Enter: commands.press,
    " ": commands.press,
    Escape: commands.clear,
  };
  function onKey(event: KeyboardEvent): void {
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target !== screen && event.target !== document.body) return;
    event.preventDefault();
    action();
  }
  addEventListener("keydown", onKey, { signal });
}
