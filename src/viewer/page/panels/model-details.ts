/** The model as a whole, which the side panel shows while nothing is selected. */
import { formatCount, plural } from "../../../report/text.ts";
import type { DiffData, ModelData, Optimized } from "../../protocol.ts";
import { button, type Content, html } from "../dom.ts";
import { membersOf, opsIn } from "../graph/box.ts";
import type { Outline } from "../graph/outline.ts";
import { formatAmount } from "../sizes.ts";
import type { State } from "../state.ts";
import {
  changeRows,
  code,
  finding,
  idLink,
  link,
  list,
  note,
  once,
  onRequest,
  opCounts,
  rows,
  type Sheet,
  section,
  tally,
} from "./parts.ts";

function figures({ sizes }: State, model: ModelData): Content {
  // The weights in a missing data file are not counted.
  const isLowerBound = model.missingFiles.length > 0;
  const tiles = [
    ["parameters", formatAmount({ value: model.parameters, isLowerBound }, "").trim()],
    ["of weights", formatAmount({ value: model.weightBytes, isLowerBound }, "B")],
    ["in a run", formatAmount(sizes.total([model.flops]), "FLOP")],
    ["of activations at peak", formatAmount(sizes.total([model.peakBytes]), "B")],
  ];
  return [
    html(
      "div",
      { class: "tiles" },
      tiles.map(([label, value]) => html("p", {}, html("b", {}, value), " ", label)),
    ),
    sizes.description !== "" && note(`At ${sizes.description}.`),
  ];
}

function ports(state: State, { root, index }: Outline, kind: "input" | "output"): Content {
  const boxes = membersOf(root).filter((box) => box.kind === kind);
  return list(
    `${kind}s of ${state.side}`,
    boxes,
    ({ key, title, node, tensor }) => {
      const { fact = {} } = (tensor ? index.tensors.get(tensor) : node?.outputs[0]) ?? {};
      return html("div", { class: "tensor" }, link(state, key, title), html("p", {}, code(state.sizes.fact(fact))));
    },
    4,
  );
}

function optimisation(state: State, { rules }: Optimized): Content {
  const [before, after] = (["first", "optimized"] as const).map((side) => {
    const root = state.viewOf(side)?.outline.root;
    return root ? opsIn(root).length : 0;
  });
  const showRemoved = () => {
    state.show("first");
    state.colour("optimize");
  };
  return [
    html(
      "p",
      {},
      `${plural(before, "op")} before, and ${formatCount(after)} after. `,
      button("Show what is removed", showRemoved, "link"),
    ),
    list("rules", rules, ({ name, count }) => tally(code(name), count)) ?? note("No rule applies."),
  ];
}

function difference(state: State, { same, changes, nodes }: DiffData): Content {
  if (same) return note("The two models are the same, but for names that no caller can see.");
  return [
    changeRows(changes),
    list("differences", nodes, ({ status, before, after }) => {
      const isSecond = before === undefined || (state.side === "second" && after !== undefined);
      const target = isSecond ? idLink(state, after, "second") : idLink(state, before, "first");
      return html("div", { class: "labelled" }, html("span", { class: status }, status), target);
    }),
  ];
}

export function modelSheet(state: State): Sheet {
  const { view, side, answers } = state;
  if (!view) return { title: state.model.file, content: undefined };
  const { outline } = view;
  const { model } = outline;
  const ops = opsIn(outline.root);
  const asked = answers.peek("optimized", {});
  const optimized =
    asked &&
    section(
      "Optimize",
      once(asked, "Optimising…", (value) => optimisation(state, value)),
    );
  const findings = () =>
    once(
      answers.get("findings", {}),
      "Checking the model…",
      (all) =>
        list("findings", all, (one) => finding(one, idLink(state, one.node, "first")), 3) ??
        note("Lint finds nothing."),
    );
  const content = [
    section(
      "Faults",
      list("faults", model.faults, ({ message, node }) =>
        html("div", { class: "fault" }, html("p", {}, message), idLink(state, node, side)),
      ),
    ),
    figures(state, model),
    side !== "optimized" &&
      state.secondFile !== undefined &&
      section(
        "Differences",
        once(answers.get("diff", {}), "Comparing…", (diff) => difference(state, diff)),
      ),
    side === "optimized" && optimized,
    section("Inputs", ports(state, outline, "input")),
    section("Outputs", ports(state, outline, "output")),
    side === "first" && section("Findings", onRequest(state, "findings", "Check the model with lint", findings)),
    side === "first" && optimized,
    section("Ops", opCounts("ops", ops)),
    section("Properties", rows(model.properties.map(({ name, text }) => [name, text]))),
  ];
  const faults = model.faults.length > 0 ? `, ${plural(model.faults.length, "fault")}` : "";
  return {
    title: side === "optimized" ? `${state.model.file}, optimised` : model.file,
    subtitle: plural(ops.length, "op") + faults,
    content,
  };
}
