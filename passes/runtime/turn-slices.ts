/**
 * A Slice whose ends depend on a Loop's turn, as in `x[i : i + 1]`, has a size that only a run can tell, since it is
 * clamped to the axis. Where no turn leaves the axis it is a Gather, whose size is fixed.
 */
import { contextOf } from "../../src/analysis/node-context.ts";
import type { CheckedPremises } from "../../src/analysis/premises.ts";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, opName } from "../../src/graph/op.ts";
import { concrete, ifDetermined, known } from "../../src/ops/context.ts";
import { makeOp, NEWEST_OPSET } from "../../src/ops/spell.ts";
import { isReshape } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { analysedBody, copyOf, Draft, isFixedIn } from "../control/bodies.ts";

/** The widest slice that becomes a Gather. */
const MAX_WIDTH = 4096;

const ARITHMETIC = new Map<string, (a: D.Dim, b: D.Dim) => D.Dim>([
  ["Add", D.add],
  ["Sub", D.sub],
  ["Mul", D.mul],
]);

/** The elements of an integer scalar or vector. They are right as long as none of `widened` has overflowed an int32. */
interface Integers {
  readonly dims: readonly D.Dim[];
  readonly widened: readonly D.Dim[];
}

function integersOfNode(node: Node, operands: readonly (Integers | undefined)[], body: Model): Integers {
  const { op } = node;
  const first = known(operands[0]);
  if (isReshape(op) || isOp(op, "Identity")) return first;
  const widened = operands.flatMap((operand) => known(operand).widened);
  const lists = operands.map((operand) => known(operand).dims);
  if (isOp(op, "Concat")) return { dims: lists.flat(), widened };
  if (isOp(op, "Cast")) {
    return { ...first, widened: body.fact(node.input()).dtype === "int32" ? [...widened, ...first.dims] : widened };
  }
  const combine = known(ARITHMETIC.get(opName(op)));
  const [length] = concrete([D.product(known(node.outputs[0].fact.shape))]);
  return { dims: range(length).map((i) => combine(lists[0][i] ?? lists[0][0], lists[1][i] ?? lists[1][0])), widened };
}

/** The integers of a body that follow from the sizes and from these inputs. */
function integersIn(body: Model, inputs: ReadonlyMap<OutletId, D.Dim>, isFixed: (dim: D.Dim) => boolean) {
  const found = new Map<OutletId, Integers>([...inputs].map(([outlet, dim]) => [outlet, { dims: [dim], widened: [] }]));
  for (const node of body.order()) {
    const { id, fact } = node.outputs[0] ?? {};
    const isSmall = fact?.shape?.length === 0 || (fact?.shape?.length === 1 && typeof fact.shape[0] === "number");
    if (!isSmall || (fact.dtype !== "int32" && fact.dtype !== "int64") || found.has(id)) continue;
    const dims = Fact.valuesOf(fact);
    const operands = node.inputs.map((source) => source && found.get(source));
    const integers = dims?.every(isFixed)
      ? { dims, widened: [] }
      : ifDetermined(() => integersOfNode(node, operands, body));
    if (integers) found.set(id, integers);
  }
  return found;
}

/** The loop's own counter, and each state that goes up by a constant on every turn, in terms of the turn. */
function countersOf(loop: Node, body: Model, turn: D.Dim, patch: Rewriter): Map<OutletId, D.Dim> {
  const isFixed = isFixedIn(loop, patch);
  const counters = new Map([[body.inputs[0].outlet, turn]]);
  for (const [state, { outlet }] of body.inputs.slice(2).entries()) {
    const first = Fact.valuesOf(patch.fact(loop.input(2 + state)));
    if (first?.length !== 1 || !isFixed(first[0])) continue;
    const current = D.fresh("value");
    const next = integersIn(body, new Map([[outlet, current]]), isFixed).get(body.outputs[1 + state].outlet);
    const step = next?.dims.length === 1 && next.widened.length === 0 && D.sub(next.dims[0], current);
    if (typeof step === "number") counters.set(outlet, D.add(first[0], D.mul(step, turn)));
  }
  return counters;
}

/** A Slice that takes `width` entries along one axis, from the entry of its starts at `position`. */
interface Window {
  readonly slice: Node;
  readonly position: number;
  readonly axes: readonly number[];
  readonly width: number;
  /** For the other axes. */
  readonly starts: readonly number[];
  readonly ends: readonly number[];
  /** Pairs of dims, of which the first must be at most the second. */
  readonly premises: readonly (readonly [D.Dim, D.Dim])[];
}

function windowOf(
  slice: Node,
  body: Model,
  integers: ReadonlyMap<OutletId, Integers>,
  turn: D.Dim,
  last: D.Dim,
): Window {
  const op = contextOf(body, slice);
  const [starts, ends] = [1, 2].map((slot) => known(integers.get(known(slice.inputs[slot]))));
  const axes = op.ints("axes", range(starts.dims.length));
  const isTurn = ({ key }: D.DimSymbol) => key === D.asSymbol(turn)?.key;
  const position = starts.dims.findIndex((dim) => D.symbolsOf(dim).some(isTurn));
  const start = known(starts.dims[position]);
  const [width] = concrete([D.sub(known(ends.dims[position]), start)]);
  known(width > 0 && width <= MAX_WIDTH && op.ints("steps", []).every((step) => step === 1) ? width : undefined);
  const at = (dim: D.Dim, value: D.Dim) => D.substitute(dim, (symbol) => (isTurn(symbol) ? value : undefined));
  /** A dim that changes by a constant on each turn is at its extremes on the first and the last. */
  const within = (dim: D.Dim, most: D.Dim) => {
    const [step] = concrete([D.sub(at(dim, D.add(turn, 1)), dim)]);
    const extremes = [at(dim, 0), D.add(at(dim, 0), D.mul(step, last))];
    const [low, high] = step < 0 ? extremes.reverse() : extremes;
    return [[0, low] as const, [high, most] as const];
  };
  const size = op.shape(0)[op.axis(axes[position], op.rank(0))];
  const exact = [...starts.widened, ...ends.widened].flatMap((dim) => within(dim, D.MAX_SIZE));
  const others = ({ dims }: Integers) => concrete(dims.toSpliced(position, 1));
  const premises = [...within(start, D.sub(size, width)), ...exact];
  return { slice, position, axes, width, starts: others(starts), ends: others(ends), premises };
}

function gatherInstead(body: Model, slice: Node, { position, axes, width, starts, ends }: Window): void {
  const add = (type: string, inputs: OutletId[], attributes = {}) => {
    const node = body.addNode(`${slice.label}_${type}`, makeOp(type, attributes, NEWEST_OPSET), inputs);
    node.notes = slice.notes;
    return node.output();
  };
  const constant = (values: readonly number[], dtype = known(body.fact(slice.input(1)).dtype)) =>
    body.addConstant(`${slice.label}_constant`, Tensor.from(values, [values.length], dtype));
  const indices = add("Add", [add("Gather", [slice.input(1), constant([position])]), constant(range(width))]);
  const picked = add("Gather", [slice.input(), indices], { axis: axes[position] });
  const others = [starts, ends, axes.toSpliced(position, 1)];
  const result =
    starts.length === 0 ? picked : add("Slice", [picked, ...others.map((list) => constant(list, "int64"))]);
  body.reroute(slice.output(), result);
}

export const gatherSlicesByTurn = (premises: CheckedPremises): Rule =>
  rule({
    name: "gather-slices-by-turn",
    equation: "loop(n, i → x[a i + b : a i + b + c]) = loop(n, i → gather(x, a i + b + [0 … c))), within the axis",
    exact: true,
    on: ["Loop"],
    rewrite(node, patch) {
      const body = analysedBody(node, "body", patch);
      const slices = body.order().filter(({ op }) => isOp(op, "Slice"));
      const isFixed = isFixedIn(node, patch);
      const trips = known(Fact.valuesOf(patch.fact(known(node.inputs[0])))?.[0]);
      if (slices.length === 0 || !isFixed(trips)) return undefined;
      const turn = D.fresh("data");
      const integers = integersIn(body, countersOf(node, body, turn, patch), isFixed);
      const mayHold = ([left, right]: readonly [D.Dim, D.Dim]) =>
        isFixed(left) && isFixed(right) && D.bounds(D.sub(left, right))[0] <= 0;
      const holds = ([left, right]: readonly [D.Dim, D.Dim]) =>
        D.knownAtMost(left, right) || premises.grants(left, right);
      const windows = slices
        .flatMap((slice) => ifDetermined(() => windowOf(slice, body, integers, turn, D.sub(trips, 1))) ?? [])
        .filter((window) => window.premises.every(mayHold) && window.premises.every(holds));
      if (windows.length === 0) return undefined;
      const draft = new Draft(node, ["body"], patch);
      const [edited] = draft.bodies;
      for (const window of windows) gatherInstead(edited, copyOf(window.slice, body, edited), window);
      return patch.replaceAll(node, draft.stage(node.inputs, node.outputs.length));
    },
  });
