/**
 * A region is a connected set of ops that can work in any layout. Moving all of it to the frame of a Transpose or a
 * reshape on its border cancels every such op there at once, across forks and joins, and adds one at each other edge.
 */

import * as D from "../../src/dims/index.ts";
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { ifDetermined, known } from "../../src/ops/context.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { marksQuantisation } from "../../src/ops/traits.ts";
import { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { type Restatement, restated, restatementOf } from "./axes.ts";
import { chainsTo, costOfSteps, RESHAPES, rearranged, shortened, stepOf, withoutLeadingOnes } from "./chains.ts";
import { type LayoutFrame, reshapedFrame, transposedFrame } from "./frames.ts";
import { ifCheaper, readersOf } from "./savings.ts";
import { inverse, type LayoutStep, shapeAfter, shuffleOf } from "./shuffle.ts";

/** Bounds the work for each node. Larger regions move a part at a time. */
const MAX_NODES = 256;

type Region = Map<Node, Restatement>;

/** Which way a region grows from its seed: to the ops that read it, to those that make it, or both. */
type GrowthDirection = "readers" | "makers" | "both";

const padded = (shape: D.Dims, rank: number): D.Dims =>
  shape.length === rank ? shape : [...new Array<number>(rank - shape.length).fill(1), ...shape];

const operandsOf = (node: Node, { slots = [0] }: Restatement) => slots.flatMap((slot) => node.inputs[slot] ?? []);

function grow(patch: Rewriter, seed: OutletId, frame: LayoutFrame, reach: GrowthDirection): Region {
  const region: Region = new Map();
  const values = new Set([seed]);
  const fits = (value: OutletId) => {
    const { shape } = patch.fact(value);
    return shape !== undefined && shape.length <= frame.rank && frame.enter(padded(shape, frame.rank)) !== undefined;
  };
  const isFull = (value: OutletId) => patch.fact(value).shape?.length === frame.rank;
  for (const value of values) {
    // Arithmetic on sizes is for the rules on shape programs.
    if (!isFull(value) || patch.constantAt(value) || patch.fact(value).values) continue;
    const makers = reach === "readers" ? [] : [patch.node(value.node)];
    for (const node of [...makers, ...(reach === "makers" ? [] : readersOf(patch, value))]) {
      // Each neighbour of a very wide node would go through all of its edges.
      if (region.has(node) || Math.max(region.size, node.inputs.length, node.outputs.length) >= MAX_NODES) continue;
      const restatement = restatementOf(patch, node, frame);
      if (!restatement) continue;
      const operands = operandsOf(node, restatement);
      const results = node.outputs.map(({ id }) => id);
      const edges = restatement.dropped?.length ? operands : [...operands, ...results];
      if (!edges.includes(value) || !edges.every(fits)) continue;
      region.set(node, restatement);
      for (const edge of edges) values.add(edge);
    }
  }
  return region;
}

/** The saving from removing a layout op. Any number of nodes that compute its target may go with it. */
const worthOf = (patch: Rewriter, node: Node, step: LayoutStep) =>
  node.inputs[1] && !patch.constantAt(node.input(1)) ? Number.POSITIVE_INFINITY : costOfSteps([step]);

/** The most that is saved where a value enters the frame, if the layout ops that make it all go. */
function gainOnEntering(patch: Rewriter, value: OutletId, frame: LayoutFrame): number {
  const shape = patch.shape(value);
  const full = padded(shape, frame.rank);
  let best = shape.length < frame.rank ? 0 : Number.NEGATIVE_INFINITY;
  let freed = 0;
  for (const { source, steps } of chainsTo(patch, value, [{ shape: full }, known(frame.enter(full))])) {
    const cost = patch.constantAt(source) ? 0 : costOfSteps(shortened(patch, patch.shape(source), steps));
    best = Math.max(best, freed - cost);
    const maker = patch.node(source.node);
    const step = stepOf(patch, maker);
    if (step) freed += worthOf(patch, maker, step);
  }
  return best;
}

/** The same where a result leaves the frame, for its readers outside the region. */
function gainOnLeaving(patch: Rewriter, value: OutletId, region: Region, frame: LayoutFrame): number {
  const shape = patch.shape(value);
  const framed = shapeAfter(shape, [known(frame.enter(shape))]);
  const back = frame.leave(shape, []);
  const costOf = (...steps: LayoutStep[]) => costOfSteps(shortened(patch, framed, steps));
  let gain = 0;
  let isNeeded = patch.model.isOutput(value);
  for (const reader of readersOf(patch, value)) {
    const step = stepOf(patch, reader);
    if (step) gain += worthOf(patch, reader, step) - costOf(back, step);
    else isNeeded ||= !region.has(reader);
  }
  return isNeeded ? gain - costOf(back) : gain;
}

/** Whether moving the region could save anything. Most cannot, and this finds that out without staging them. */
function isPromising(patch: Rewriter, region: Region, frame: LayoutFrame): boolean {
  if ([...region.values()].some(({ dropped }) => dropped?.length)) return true;
  const operands = new Set([...region].flatMap(([node, restatement]) => operandsOf(node, restatement)));
  const entering = [...operands].filter((value) => !region.has(patch.node(value.node)));
  const leaving = [...region.keys()].flatMap(({ outputs }) => outputs.map(({ id }) => id));
  const gains = [
    ...entering.map((value) => gainOnEntering(patch, value, frame)),
    ...leaving.map((value) => gainOnLeaving(patch, value, region, frame)),
  ];
  return gains.reduce((total, gain) => total + gain, 0) > 0;
}

function move(patch: Rewriter, region: Region, frame: LayoutFrame): Rewriter | undefined {
  const inFrame = new Map<OutletId, OutletId>();
  const done = new Map<Node, OutletId[]>();
  const isNewOp = (value: OutletId) => value.node >= patch.model.nextId && stepOf(patch, patch.node(value.node));
  // Runtimes fuse an op with the DequantizeLinear before it and the QuantizeLinear after it, if nothing is between.
  let partsGroup = false;

  function enter(value: OutletId): OutletId {
    const maker = patch.node(value.node);
    const shape = patch.shape(value);
    if (region.has(maker) && shape.length === frame.rank) return resultsOf(maker)[value.slot];
    const full = padded(shape, frame.rank);
    const steps = [{ shape: full }, known(frame.enter(full))];
    const isUnchanged = shape.length < Math.min(frame.rank, frame.newRank + 1) && broadcastsAlike(shape, steps);
    const result = inFrame.get(value) ?? (isUnchanged ? value : rearranged(patch, value, steps));
    if (isNewOp(result) && marksQuantisation(maker.op)) partsGroup = true;
    inFrame.set(value, result);
    return result;
  }

  function resultsOf(node: Node): OutletId[] {
    const found = done.get(node);
    if (found) return found;
    const { slots = [0], parameters, stage } = present(region.get(node));
    const inputs = node.inputs.map((value, slot) => (value && slots.includes(slot) ? enter(value) : value));
    if (isOp(node.op, "QuantizeLinear") && isNewOp(present(inputs[0]))) partsGroup = true;
    const results = stage ? [stage(patch, inputs)] : restated(patch, node, inputs, parameters);
    done.set(node, results);
    return results;
  }

  for (const [node, { dropped = [] }] of region) {
    for (const { id } of node.outputs.filter(({ id }) => patch.model.isRead(id))) {
      const result = resultsOf(node)[id.slot];
      const back = frame.leave(patch.shape(id), dropped);
      const readers = readersOf(patch, id);
      let isNeeded = readers.length === 0 || patch.model.isOutput(id) || dropped.length > 0;
      for (const reader of readers) {
        const step = reader.inputs[0] === id ? stepOf(patch, reader) : undefined;
        const inside = region.get(reader);
        if (step) patch.replace(reader, rearranged(patch, result, [back, step]));
        else if (!inside || !operandsOf(reader, inside).includes(id)) {
          isNeeded = true;
          partsGroup ||= isOp(node.op, "DequantizeLinear") || isOp(reader.op, "QuantizeLinear");
        }
      }
      if (isNeeded) patch.shunt(id, rearranged(patch, result, [back]));
    }
  }
  return partsGroup ? undefined : ifCheaper(patch);
}

/** Whether an operand of lower rank serves in the frame as it is. */
function broadcastsAlike(shape: D.Dims, steps: readonly LayoutStep[]): boolean {
  const [own, framed] = [shape, shapeAfter(shape, steps)].map(withoutLeadingOnes);
  return D.sameDims(own, framed) && (shuffleOf(shape, steps)?.order.length ?? 2) < 2;
}

/** Tries the regions on both sides of a layout op, each in the frame of the other side. */
function moveRegion(node: Node, { sweep }: Rewriter, after?: LayoutFrame, before?: LayoutFrame): Rewriter | undefined {
  const trials = [
    [node.output(), after, "both"],
    [node.input(), before, "both"],
    [node.output(), after, "readers"],
    [node.input(), before, "makers"],
  ] as const;
  const sizes = new Map<OutletId, number>();
  for (const [seed, frame, reach] of trials) {
    if (!frame || sizes.get(seed) === 0) continue;
    const patch = new Rewriter(sweep, node);
    const region = grow(patch, seed, frame, reach);
    // A region that grew one way is part of the one that grew both ways, and may be all of it.
    if (sizes.get(seed) === region.size) continue;
    sizes.set(seed, region.size);
    const result = ifDetermined(() => isPromising(patch, region, frame) && move(patch, region, frame));
    if (result) return result;
  }
  return undefined;
}

export const cancelTransposes = rule({
  name: "cancel-transposes",
  equation: "f(transpose(x, p), transpose(y, p)) = transpose(f′(x, y), p), for a whole region f, if Transposes cancel",
  // A reduction may add its terms in another order.
  exact: false,
  onlyReordersSums: true,
  on: ["Transpose"],
  rewrite(node, patch) {
    const perm = permOf(patch.read(node));
    return moveRegion(node, patch, transposedFrame(inverse(perm)), transposedFrame(perm));
  },
});

export const cancelReshapes = rule({
  name: "cancel-reshapes",
  equation: "f(reshape(x), reshape(y)) = reshape(f′(x, y)), for a whole region f, if reshapes cancel",
  // A Gemm rounds once, where a MatMul and an Add round twice.
  exact: false,
  onlyReordersSums: true,
  on: RESHAPES,
  rewrite(node, patch) {
    const from = patch.shape(node.input());
    const to = patch.shape(node.output());
    return moveRegion(node, patch, reshapedFrame(to, from), reshapedFrame(from, to));
  },
});
