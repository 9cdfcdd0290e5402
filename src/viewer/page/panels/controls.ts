/** The controls over the graph: which model, which colours, and the sizes of the symbols. */
import type { Side } from "../../protocol.ts";
import { button, html, refill } from "../dom.ts";
import type { Sizes } from "../sizes.ts";
import type { ColourBy, State } from "../state.ts";

const COLOUR_LABELS: Readonly<Record<ColourBy, string>> = {
  family: "Op family",
  flops: "FLOPs",
  memory: "Memory",
  time: "Measured time",
  kernel: "Kernel",
  optimize: "Optimize's changes",
  diff: "Differences",
};

function sideSwitch(state: State): HTMLElement {
  const isPair = state.secondFile !== undefined;
  const sides: [Side, string][] = [["first", isPair ? "First" : "Original"]];
  if (isPair) sides.push(["second", "Second"]);
  sides.push(["optimized", "Optimised"]);
  const buttons = sides.map(([side, label]) => button(label, () => state.show(side)));
  state.watch(() => {
    for (const [at, [side]] of sides.entries()) buttons[at].setAttribute("aria-pressed", String(side === state.side));
  });
  return html("div", { class: "switch floating", role: "group", "aria-label": "Model" }, buttons);
}

function colourChoice(state: State): HTMLElement {
  const select = html("select", {
    "aria-label": "Colour by",
    change: () => state.colour(state.colourChoices[select.selectedIndex]),
  });
  let side: Side | undefined;
  state.watch(() => {
    if (side !== state.side)
      refill(
        select,
        state.colourChoices.map((value) => html("option", { value }, COLOUR_LABELS[value])),
      );
    side = state.side;
    select.value = state.colourBy;
  });
  return html("label", { class: "colour floating" }, html("span", {}, "Colour"), select);
}

/** An empty field leaves its symbol in the shapes. */
function sizeField(state: State, { name, usual }: Sizes["symbols"][number]): HTMLInputElement {
  function input(): void {
    const set = new Map(state.sizes.set);
    if (field.value !== "" && field.validity.valid) set.set(name, field.valueAsNumber);
    else set.delete(name);
    state.setSizes(set);
  }
  const field = html("input", {
    type: "number",
    name,
    min: 0,
    max: 2 ** 31,
    inputmode: "numeric",
    placeholder: usual,
    input,
  });
  return field;
}

function sizeFields(state: State): HTMLElement {
  const form = html("div", { class: "floating" });
  const element = html("details", { class: "sizes floating" }, html("summary", {}, "Sizes"), form);
  const help = "Shapes and costs follow as you type. An empty field stays a symbol, and costs take the value in grey.";
  let shown: Sizes["symbols"] | undefined;
  let fields: HTMLInputElement[] = [];
  state.watch(() => {
    const { symbols, set } = state.sizes;
    if (shown !== symbols) {
      shown = symbols;
      fields = symbols.map((symbol) => sizeField(state, symbol));
      const labels = fields.map((field) => html("label", {}, html("span", {}, field.name), field));
      refill(form, labels, html("p", { class: "remark" }, help));
      element.hidden = symbols.length === 0;
    }
    for (const field of fields) if (field !== document.activeElement) field.value = String(set.get(field.name) ?? "");
  });
  return element;
}

export const controls = (state: State): HTMLElement =>
  html("div", { class: "controls" }, sideSwitch(state), colourChoice(state), sizeFields(state));
