/** Says what the colours and the abbreviations in the graph mean. */
import type { Legend } from "../colouring.ts";
import { button, html, refill } from "../dom.ts";
import type { State } from "../state.ts";

export function legendPanel(state: State) {
  const body = html("div");
  const element = html("details", { class: "legend floating" }, html("summary", {}, "Legend"), body);
  let colourBy: string | undefined;

  function show(legend?: Legend, abbreviations: readonly (readonly [short: string, full: string])[] = []): void {
    element.hidden = !legend;
    if (!legend) return;
    // The families' colours need no key to be useful, and on a small screen it would cover the graph.
    if (colourBy !== state.colourBy) element.open = state.colourBy !== "family" || innerWidth >= 1000;
    colourBy = state.colourBy;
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
