/** Says what the colours and the abbreviations in the graph mean. */
import type { Legend } from "../colouring.ts";
import { button, html, refill } from "../dom.ts";
import type { State } from "../state.ts";

const ROOMY_WIDTH = 1000;

export function legendPanel(state: State) {
  const body = html("div");
  const element = html("details", { class: "legend floating" }, html("summary", {}, "Legend"), body);
  let colourBy: string | undefined;
  let selected: string | undefined;

  function show(legend?: Legend, abbreviations: readonly (readonly [short: string, full: string])[] = []): void {
    element.hidden = !legend;
    if (!legend) return;
    // On a small screen it covers the graph, so it opens for colours that need a key, and makes way for a selection.
    const hasRoom = innerWidth >= ROOMY_WIDTH;
    if (colourBy !== state.colourBy) element.open = hasRoom || state.colourBy !== "family";
    if (!hasRoom && selected !== state.selected) element.open = false;
    ({ colourBy, selected } = state);
    const { swatches = [], hottest, note, isWaiting } = legend;
    const canMeasure = colourBy === "time" && !isWaiting && state.source.lacks("timing") === undefined;
    refill(
      body,
      swatches.map(([colour, label]) => html("p", {}, html("i", { style: `--colour: ${colour}` }), label)),
      hottest !== undefined && html("p", { class: "scale" }, "0", html("i"), hottest),
      note !== undefined && html("p", { class: isWaiting ? "remark waiting" : "remark" }, note),
      canMeasure &&
        button(
          state.timedAt === state.sizes ? "Measure again" : "Measure at the new sizes",
          () => state.measure(),
          "link",
        ),
      abbreviations.map(([short, full]) => html("p", {}, html("b", {}, short), full)),
    );
  }
  return { element, show };
}
