/** How to take an op down across an opset in which its meaning changed. */
import { Fact } from "../../../src/graph/fact.ts";
import { ifDetermined } from "../../../src/ops/context.ts";
import { constantOf } from "../../../src/ops/source/constants.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Change, type Old, refuse } from "../rewrite.ts";
import { ARITHMETIC_CHANGES } from "./arithmetic.ts";
import { LAYOUT_CHANGES } from "./layout.ts";
import { WINDOW_CHANGES } from "./windows.ts";

const denseConstant = ({ op, graph }: Old) =>
  op.attribute("value", "tensor") ? undefined : [graph.constant(constantOf(op))];

function branchesOfOneShape({ op }: Old) {
  const [a, b] = ["then_branch", "else_branch"].map((name) => op.body(name));
  const differ = a.outputs.some(({ outlet }, slot) => Fact.conflicts(a.fact(outlet), b.fact(b.outputs[slot].outlet)));
  return differ ? refuse("its branches give different shapes") : undefined;
}

function scanFromFront({ op }: Old) {
  const axes = [...op.ints("scan_input_axes", []), ...op.ints("scan_output_axes", [])];
  return axes.some((axis) => axis < 0) ? refuse("it counts an axis from the back") : undefined;
}

/** These took only optionals, and not the values that one may hold. */
function ofPlainValue({ op, graph, inputs: [x] }: Old) {
  if (x && (op.fact(0).kind ?? "optional") === "optional") return undefined;
  if (op.applied.op.type === "OptionalGetElement") return [graph.op("Identity", [x])];
  return [graph.constant(Tensor.scalar(x ? 1 : 0, "bool"))];
}

const OTHER_CHANGES: readonly Change[] = [
  ["Constant", 12, denseConstant],
  ["Constant", 11, denseConstant],
  ["If", 11, branchesOfOneShape],
  ["Loop", 11, ({ op }) => (op.inputCount > 2 ? undefined : refuse("it carries no value"))],
  ["Scan", 11, scanFromFront],
  ["Scan", 9, () => refuse("it has no batch axis")],
  [["OptionalHasElement", "OptionalGetElement"], 18, ofPlainValue],
];

/** The newest come first. The `respell` of each writes the op in the opset just before the change. */
export const DOWNGRADES: readonly Change[] = [
  ...LAYOUT_CHANGES,
  ...WINDOW_CHANGES,
  ...ARITHMETIC_CHANGES,
  ...OTHER_CHANGES,
].sort(([, a], [, b]) => b - a);

/** The first opset in which an axis may be counted from the back. */
export const NEGATIVE_AXES_SINCE = 11;

/** The op with its axes counted from the front, if any is not. */
export function axesFromFront({ op, respell }: Old) {
  const axis = op.attribute("axis", "int");
  const axes = axis === undefined ? (ifDetermined(() => op.ints("axes", [])) ?? []) : [Number(axis)];
  if (axes.every((entry) => entry >= 0)) return undefined;
  // These two count the axes of their result.
  const added = ["Unsqueeze", "OneHot"].includes(op.applied.op.type) ? axes.length : 0;
  const counted = axes.map((entry) => (entry < 0 ? entry + op.rank(0) + added : entry));
  return respell(axis === undefined ? { axes: counted } : { axis: counted[0] });
}
