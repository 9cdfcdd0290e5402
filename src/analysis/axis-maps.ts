/** The axis map of a node: as its definition gives it, or traced through the graph that the node stands for. */

import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { type AxisMap, type AxisOf, type AxisPath, EACH, type Passage } from "../ops/axes.ts";
import { ifDetermined, known, OpContext } from "../ops/context.ts";
import { definedAxesOf } from "../ops/traits.ts";
import { range } from "../tensor/shape.ts";
import { Analysis, applicationOf } from "./analysis.ts";
import { TRUSTED } from "./premises.ts";

/** Axes of a graph's inputs that have met on a path. */
class Bundle {
  /** Whether some node needs one of them whole. */
  isMixed = false;
  private joined?: Bundle;

  constructor(readonly inputs: AxisOf[]) {}

  get root(): Bundle {
    let bundle: Bundle = this;
    while (bundle.joined) bundle = bundle.joined;
    return bundle;
  }

  join(other: Bundle): void {
    const [kept, gone] = [this.root, other.root];
    if (kept === gone) return;
    for (const input of gone.inputs) kept.inputs.push(input);
    kept.isMixed ||= gone.isMixed;
    gone.joined = kept;
  }
}

/** Where an axis of an inner tensor comes from, and what it has been through. */
interface Origin {
  readonly bundle: Bundle;
  readonly passage: Passage;
}

/** The passages that keep their meaning when "each" comes before or after them. */
const LOCAL: readonly Passage["kind"][] = ["each", "window", "shift", "resample", "scan"];

function traceNode(graph: Model, node: Node, map: AxisMap, origins: Map<OutletId, (Origin | undefined)[]>): void {
  const originOf = ({ slot, axis }: AxisOf) => origins.get(node.input(slot))?.[axis];
  const isOne = ({ slot, axis }: AxisOf) => graph.fact(node.input(slot)).shape?.[axis] === 1;
  const read = node.outputs.filter(({ id }) => graph.isRead(id));
  const passed = node.inputs.map(() => new Set<number>());
  for (const { inputs, outputs, passage } of map) {
    const arriving = inputs.flatMap((input) => originOf(input) ?? []);
    const [first] = arriving;
    const carries =
      first !== undefined &&
      LOCAL.includes(passage.kind) &&
      read.every(({ id }) => outputs.some(({ slot }) => slot === id.slot)) &&
      // An operand that is made inside and varies along the path would tell the positions apart.
      inputs.every((input) => originOf(input) || (input.broadcasts && isOne(input))) &&
      arriving.every((origin) => origin.passage === (passage.kind === "each" ? first.passage : EACH));
    if (carries || passage.kind === "unread") for (const { slot, axis } of inputs) passed[slot].add(axis);
    if (!carries) continue;
    for (const { bundle } of arriving) first.bundle.join(bundle);
    for (const { slot, axis } of outputs) {
      const list = origins.get(node.output(slot)) ?? [];
      list[axis] = passage.kind === "each" ? first : { bundle: first.bundle, passage };
      origins.set(node.output(slot), list);
    }
  }
  for (const [slot, source] of [...node.inputs, ...node.captures].entries()) {
    for (const [axis, origin] of (source && origins.get(source))?.entries() ?? []) {
      if (origin && !passed[slot]?.has(axis)) origin.bundle.root.isMixed = true;
    }
  }
}

/** The paths from the inputs of a graph to its outputs, which stand for the node's `slots`. */
function traced(graph: Model, slots: readonly number[], maps: AxisMaps): AxisMap {
  const origins = new Map<OutletId, (Origin | undefined)[]>();
  for (const [slot, { outlet }] of graph.inputs.entries()) {
    const axes = range(graph.isRead(outlet) ? (graph.fact(outlet).shape?.length ?? 0) : 0);
    origins.set(
      outlet,
      axes.map((axis) => ({ bundle: new Bundle([{ slot, axis }]), passage: EACH })),
    );
  }
  for (const node of graph.order()) {
    if (node.sources().some((source) => origins.has(source))) traceNode(graph, node, maps.of(graph, node), origins);
  }
  const paths = new Map<Bundle, AxisPath & { outputs: AxisOf[] }>();
  for (const [index, { outlet }] of graph.outputs.entries()) {
    for (const [axis, origin] of origins.get(outlet)?.entries() ?? []) {
      if (!origin) continue;
      const bundle = origin.bundle.root;
      const path = paths.get(bundle) ?? { inputs: bundle.inputs, outputs: [], passage: origin.passage };
      // Two axes of one tensor on a path are a table of all pairs of positions.
      if (path.passage !== origin.passage || path.outputs.at(-1)?.slot === slots[index]) bundle.isMixed = true;
      path.outputs.push({ slot: slots[index], axis });
      paths.set(bundle, path);
    }
  }
  const isOneForEachInput = ({ inputs }: Bundle) => new Set(inputs.map(({ slot }) => slot)).size === inputs.length;
  return [...paths].flatMap(([bundle, path]) => {
    if (bundle.isMixed || !isOneForEachInput(bundle)) return [];
    const sizeOf = ({ slot, axis }: AxisOf) => graph.fact(graph.inputs[slot].outlet).shape?.[axis];
    const isStretched = bundle.inputs.some((input) => sizeOf(input) !== 1);
    return [
      { ...path, inputs: bundle.inputs.map((input) => ({ ...input, broadcasts: isStretched && sizeOf(input) === 1 })) },
    ];
  });
}

/** Gives the axis maps of the nodes of an analysed model, and of its bodies. */
export class AxisMaps {
  private readonly analysis: Analysis;
  private readonly maps = new WeakMap<Node, AxisMap>();

  constructor(model: Model) {
    this.analysis = new Analysis(model.functions, { premises: TRUSTED });
  }

  /** Empty where the op says nothing of its axes, or facts are lacking. A node's map is worked out once. */
  of(graph: Model, node: Node): AxisMap {
    const map = this.maps.get(node) ?? ifDetermined(() => this.workOut(graph, node)) ?? [];
    this.maps.set(node, map);
    return map;
  }

  private workOut(graph: Model, node: Node): AxisMap {
    if (node.unsupported !== undefined) return [];
    const factOf = (outlet: OutletId) => graph.fact(outlet);
    const applied = applicationOf(node, factOf, TRUSTED.grants);
    const outputs = node.outputs.map(({ fact }) => fact);
    const defined = applied && definedAxesOf(new OpContext(applied), outputs);
    if (defined) return defined;
    const slots = node.outputs.flatMap(({ name }, slot) => (name === undefined ? [] : [slot]));
    return traced(known(this.analysis.expand(node, factOf)).body, slots, this);
  }
}
