/** The axis maps that follow from the short forms `formula`, `reshape` and `view`. */
import * as D from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import { range } from "../tensor/shape.ts";
import { type AxisMap, type AxisPath, EACH, fromBack, inputsFromBack, labelled, type Passage } from "./axes.ts";
import { known, type OpContext } from "./context.ts";
import type { Definition } from "./definition.ts";

const onSlot0 = (axes: readonly number[]) => axes.map((axis) => ({ slot: 0, axis }));

const REGROUP: Passage = { kind: "regroup" };

/** The shortest runs at the start of two shapes that hold equally many elements, as their lengths. */
function firstGroup(from: D.Dims, to: D.Dims): readonly [number, number] {
  if (from.length > 0 && to.length > 0 && D.equals(from[0], to[0])) return [1, 1];
  if (from[0] === 1) return [1, 0];
  if (to[0] === 1) return [0, 1];
  for (let taken = 1; taken <= from.length; taken++) {
    const count = D.product(from.slice(0, taken));
    const given = range(to.length).find((last) => D.equals(D.product(to.slice(0, last + 1)), count));
    if (given !== undefined) return [taken, given + 1];
  }
  return [from.length, to.length];
}

/** The map of a reshape between two shapes. An axis of size 1 may come or go on a path of its own. */
export function reshapedAxes(from: D.Dims, to: D.Dims): AxisMap {
  const paths: AxisPath[] = [];
  for (let input = 0, output = 0; input < from.length || output < to.length; ) {
    const [taken, given] = firstGroup(from.slice(input), to.slice(output));
    paths.push({
      inputs: onSlot0(range(taken).map((axis) => input + axis)),
      outputs: onSlot0(range(given).map((axis) => output + axis)),
      passage: taken === 1 && given === 1 ? EACH : REGROUP,
    });
    input += taken;
    output += given;
  }
  return paths;
}

/** Views an input whose strides are all different symbols. An output's strides then show where its axes come from. */
function viewedAxes(op: OpContext, view: NonNullable<Definition["view"]>): AxisMap {
  const shape = op.shape(0);
  const strides = shape.map(() => D.fresh("unknown"));
  const views = view(op, { shape, strides, offset: 0 });
  const keys = strides.map((stride) => known(D.asSymbol(stride)).key);
  return keys.flatMap((key, axis): AxisPath[] => {
    const share = (dim: D.Dim) =>
      D.substitute(dim, (symbol) => (keys.includes(symbol.key) ? Number(symbol.key === key) : undefined));
    const ends = views.map((layout, slot) => {
      const places = range(layout.shape.length).filter((place) => share(layout.strides[place]) !== 0);
      const stride = layout.strides[places[0]];
      const step = places.length === 1 ? share(stride) : undefined;
      if (typeof step !== "number" || !D.equals(stride, D.mul(strides[axis], step))) return undefined;
      const start = share(layout.offset);
      const isKept = step === 1 && start === 0 && D.equals(layout.shape[places[0]], shape[axis]);
      const passage: Passage = isKept ? EACH : { kind: "shift", start, step };
      return { output: { slot, axis: places[0] }, passage };
    });
    if (!ends.every((end) => end !== undefined)) return [];
    const inputs = onSlot0([axis]);
    if (ends.every(({ passage }) => passage === EACH)) {
      return [{ inputs, outputs: ends.map(({ output }) => output), passage: EACH }];
    }
    return ends.map(({ output, passage }) => ({ inputs, outputs: [output], passage }));
  });
}

/** The map of an op whose inputs all broadcast to its one output. */
export const broadcastAxes = (op: OpContext, output: Fact): AxisMap =>
  labelled(inputsFromBack(op), [fromBack(known(output.shape).length)], { broadcasts: "all" });

/** Undefined for a definition that has none of these short forms. */
export function impliedAxes({ formula, reshape, view }: Definition, op: OpContext, [y]: readonly Fact[]) {
  if (formula) return broadcastAxes(op, y);
  if (reshape) return reshapedAxes(op.shape(0), known(y.shape));
  return view && viewedAxes(op, view);
}
