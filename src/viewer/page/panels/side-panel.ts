/** The panel of details. At a phone's width it is a sheet under the graph, which slides up. */
import { html, iconButton, refill } from "../dom.ts";
import type { State } from "../state.ts";
import { modelSheet } from "./model-details.ts";
import { selectionSheet } from "./node-details.ts";
import { breakable } from "./parts.ts";

export function sidePanel(state: State): HTMLElement {
  const heading = html("div", { class: "heading", "aria-live": "polite", click: () => slide() });
  const body = html("div", { class: "body" });
  const slider = iconButton("up", "Show or hide the details", () => slide());
  slider.classList.add("slider");
  const closer = iconButton("close", "Clear the selection", () => state.select());
  const panel = html("aside", { "aria-label": "Details" }, html("header", {}, heading, slider, closer), body);

  function slide(isUp = !panel.classList.contains("up")): void {
    panel.classList.toggle("up", isUp);
    slider.setAttribute("aria-expanded", String(isUp));
  }

  let subject: string | undefined;
  state.watch(() => {
    const selection = selectionSheet(state);
    const { title, subtitle, content } = selection ?? modelSheet(state);
    const scrolled = body.scrollTop;
    refill(body, content);
    closer.hidden = !selection;
    if (heading.textContent !== title + (subtitle ?? ""))
      refill(heading, html("h2", {}, title), html("p", {}, breakable(subtitle ?? "")));

    const next = `${state.side} ${state.selected}`;
    body.scrollTop = next === subject ? scrolled : 0;
    // Opening a group is a step on the way, and the sheet would hide what was opened.
    if (next !== subject) slide(selection ? state.selectedBox?.children.length === 0 : state.model.faults.length > 0);
    subject = next;
  });
  return panel;
}
