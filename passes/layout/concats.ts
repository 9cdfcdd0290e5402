/** Rules on Concat, and on the parts that go into it and are taken from it. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { concrete, known } from "../../src/ops/context.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { separatesBatchTranspose } from "../clean/batch-transposes.ts";
import { type AxisPart, endOf, partOf, sliced, suitsGather } from "./parts.ts";
import { ifCheaper } from "./savings.ts";

const joined = (patch: Rewriter, inputs: readonly OutletId[], axis: number) =>
  inputs.length === 1 ? inputs[0] : patch.op("Concat", inputs, { axis });

const axisOf = (patch: Rewriter, concat: Node) => concatAxis(patch.read(concat));

export const skipConcat = rule({
  name: "skip-concat",
  equation: "concat(x) = x, and concat(x, empty, y) = concat(x, y)",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    if (node.inputs.length === 1) {
      return separatesBatchTranspose(patch.model, node) ? undefined : patch.replace(node, node.input());
    }
    const axis = axisOf(patch, node);
    const filled = node.sources().filter((input) => patch.fact(input).shape?.[axis] !== 0);
    if (filled.length === node.inputs.length) return;
    return patch.replace(node, filled.length > 0 ? joined(patch, filled, axis) : node.input());
  },
});

/** A Concat with more inputs is not copied into its reader, as doing so along a chain would take quadratic time. */
const MAX_INPUTS = 256;

export const mergeConcats = rule({
  name: "merge-concats",
  equation: "concat(concat(x, y), z) = concat(x, y, z)",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    const axis = axisOf(patch, node);
    const inputs = node.sources().flatMap((input) => {
      const inner = patch.isReadOnce(input) ? patch.maker(input, "Concat") : undefined;
      return inner && inner.inputs.length <= MAX_INPUTS && axisOf(patch, inner) === axis ? inner.sources() : [input];
    });
    return inputs.length > node.inputs.length ? ifCheaper(patch.replace(node, joined(patch, inputs, axis))) : undefined;
  },
});

/** The part of an axis that a value is, if it still has that axis. */
function partAlong(patch: Rewriter, value: OutletId, axis: number): AxisPart | undefined {
  const part = partOf(patch, value);
  const keepsAxis = part && patch.fact(value).shape?.length === patch.shape(part.source).length;
  return keepsAxis && part.axis === axis ? part : undefined;
}

export const joinParts = rule({
  name: "join-parts",
  equation: "concat(x[a : b], x[b : c]) = x[a : c], for Slices and for the outputs of a Split",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    const axis = axisOf(patch, node);
    const runs: { inputs: OutletId[]; part?: AxisPart }[] = [];
    for (const input of node.sources()) {
      const run = runs.at(-1);
      const part = partAlong(patch, input, axis);
      if (part && run?.part?.source === part.source && D.equals(endOf(run.part), part.start)) {
        run.part = { ...run.part, count: D.add(run.part.count, part.count) };
        run.inputs.push(input);
      } else runs.push({ inputs: [input], part });
    }
    if (runs.length === node.inputs.length) return;
    const inputs = runs.flatMap(({ inputs, part }) => (part && inputs.length > 1 && sliced(patch, part)) || inputs);
    return ifCheaper(patch.replace(node, joined(patch, inputs, axis)));
  },
});

export const gatherParts = rule({
  name: "gather-parts",
  equation: "concat(x[k :], x[: k]) = gather(x, [k, …, k − 1]), and so for any parts of one axis",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    const axis = axisOf(patch, node);
    if (!suitsGather(patch.shape(node.output()), axis)) return;
    const parts = node.sources().map((input) => known(partAlong(patch, input, axis)));
    if (parts.some(({ source }) => source !== parts[0].source)) return;
    const indices = parts.flatMap((part) => {
      const [start, count] = concrete([part.start, part.count]);
      return range(count).map((index) => start + index);
    });
    return ifCheaper(patch.replace(node, patch.op("Gather", [parts[0].source, indices], { axis })));
  },
});

/** A part of a Concat's result in terms of its inputs: several whole ones, or a part of one. */
function fromInputs(patch: Rewriter, concat: Node, part: AxisPart): OutletId | undefined {
  const { axis, start } = part;
  const end = endOf(part);
  const inputs = concat.sources();
  // An empty input may differ from the result on its other axes too.
  const across = (value: OutletId) => patch.shape(value).with(axis, 0);
  const agrees = (input: OutletId) =>
    D.knownAtMost(1, patch.shape(input)[axis]) || D.sameDims(across(input), across(concat.output()));
  if (!inputs.every(agrees)) return undefined;
  const edges: D.Dim[] = [0];
  for (const [slot, input] of inputs.entries()) edges.push(D.add(edges[slot], patch.shape(input)[axis]));
  const [first, last] = [start, end].map((position) => edges.findIndex((edge) => D.equals(edge, position)));
  if (first >= 0 && last > first) return joined(patch, inputs.slice(first, last), axis);
  const slot = inputs.findIndex((_, at) => D.knownAtMost(edges[at], start) && D.knownAtMost(end, edges[at + 1]));
  return slot < 0 ? undefined : sliced(patch, { ...part, source: inputs[slot], start: D.sub(start, edges[slot]) });
}

export const takeFromConcat = rule({
  name: "take-from-concat",
  equation: "concat(x, y)[: len(x)] = x, for a Slice or Split that cuts at the seams or within one input",
  exact: true,
  on: ["Slice", "Split", "Gather"],
  rewrite(node, patch) {
    const concat = patch.producer(node, 0, "Concat");
    if (!concat || concat.inputs.length > MAX_INPUTS) return;
    for (const { id } of node.outputs.filter(({ id }) => patch.model.isRead(id))) {
      patch.shunt(id, known(fromInputs(patch, concat, known(partAlong(patch, id, axisOf(patch, concat))))));
    }
    return ifCheaper(patch);
  },
});
