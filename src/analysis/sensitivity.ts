/** Finds the floats whose last bits matter, by following each to the ops that are sensitive to them. */

import type { InletId, OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { Sensitivity } from "../ops/definition.ts";
import { movedInputsOfNode } from "../ops/traits.ts";
import { isFloat } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import type { Analysis } from "./analysis.ts";
import { contextOf } from "./node-context.ts";
import { formulaBySlot, ifUnderstood, isLearnedLayer, isMagnitude, meaningOf } from "./roundoff.ts";

/** From the least sensitive to the most. */
const ORDER: readonly Sensitivity[] = ["none", "smooth", "quantised", "singular", "discontinuous"];

const worse = (a: Sensitivity, b: Sensitivity) => (ORDER.indexOf(a) < ORDER.indexOf(b) ? b : a);

/** Whether an error in the last bits can become a large one. */
export const isAbrupt = (sensitivity: Sensitivity): boolean =>
  sensitivity === "singular" || sensitivity === "discontinuous";

/** These jump, or turn to NaN, at points other than 0. */
const JUMPING: readonly F.Formula["op"][] = [
  "floor",
  "ceil",
  "round",
  "rem",
  "mod",
  "tan",
  "asin",
  "acos",
  "acosh",
  "atanh",
  "log1p",
];
const SINGULAR: readonly F.Formula["op"][] = ["sqrt", "log"];

const numberOf = (part: F.Formula | undefined) => (part?.op === "constant" ? Number(part.value) : Number.NaN);

/** Of one primitive, to one of its operands. */
function ofPrimitive({ op, args, dtype }: Extract<F.Formula, { args: unknown }>, position: number): Sensitivity {
  if (op === "eq" || op === "lt" || op === "le") {
    const testsFiniteness = args[0] === args[1] || args.some((arg) => Math.abs(numberOf(arg)) === Infinity);
    return testsFiniteness ? "none" : "discontinuous";
  }
  if (!isFloat(dtype) || JUMPING.includes(op)) return "discontinuous";
  if (op === "pow") {
    const exponent = numberOf(args[1]);
    return numberOf(args[0]) > 0 || (Number.isInteger(exponent) && exponent >= 0) ? "smooth" : "singular";
  }
  return SINGULAR.includes(op) || (op === "div" && position === 1) ? "singular" : "smooth";
}

/** Of a formula, to each input by its index. */
function ofFormula(formula: F.Formula): Sensitivity[] {
  const found = new Map<F.Formula, Sensitivity>([[formula, "smooth"]]);
  const inputs: Sensitivity[] = [];
  for (const part of F.partsOf(formula).reverse()) {
    const after = found.get(part) ?? "none";
    if (part.op === "input") inputs[part.index] = worse(inputs[part.index] ?? "none", after);
    if (!("args" in part)) continue;
    for (const [position, arg] of part.args.entries()) {
      const own = ofPrimitive(part, position);
      found.set(arg, worse(found.get(arg) ?? "none", own === "none" ? own : worse(own, after)));
    }
  }
  return inputs;
}

/** If an engine may round a node's first input to 8 bits, how many elements share a scale. */
export function roundedBlockOf(model: Model, node: Node): number | undefined {
  const roundedBlock = meaningOf(node)?.roundedBlock;
  return roundedBlock && ifUnderstood(() => roundedBlock(contextOf(model, node)));
}

/** Answers for one analysed graph. It keeps its answers, so any number of questions cost one walk over the graph. */
export class Sensitivities {
  private readonly ofInputs = new Map<Node, readonly Sensitivity[]>();
  /** For each node, the worst that any of its outputs reaches. */
  private readonly reached = new Map<Node, Sensitivity>();
  private readonly learned = new Map<Node, boolean>();

  constructor(
    private readonly model: Model,
    private readonly analysis: Analysis,
    /** Of whatever reads the graph's outputs. */
    private readonly ofOutputs: Sensitivity = "smooth",
  ) {}

  /** The worst sensitivity that an error in this value meets, on any path from it. */
  after(outlet: OutletId): Sensitivity {
    // Nodes wait on a stack for the readers of their outputs, as a graph may be too deep for recursion.
    const pending = this.unsettledReaders(outlet);
    for (let node = pending.at(-1); node; node = pending.at(-1)) {
      const waiting = this.reached.has(node) ? [] : node.outputs.flatMap(({ id }) => this.unsettledReaders(id));
      for (const reader of waiting) pending.push(reader);
      if (waiting.length > 0) continue;
      pending.pop();
      if (!this.reached.has(node))
        this.reached.set(node, node.outputs.map(({ id }) => this.settled(id)).reduce(worse, "none"));
    }
    return this.settled(outlet);
  }

  /** Of a node alone, to the input in a slot. */
  at(node: Node, slot: number): Sensitivity {
    let all = this.ofInputs.get(node);
    if (!all) {
      all = this.judge(node);
      this.ofInputs.set(node, all);
    }
    return all[slot] ?? "discontinuous";
  }

  /** To be called for nodes that have gained or lost readers. */
  forget(nodes: readonly Node[]): void {
    const pending = [...nodes];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (!this.reached.delete(node)) continue;
      for (const source of node.sources()) pending.push(this.model.node(source.node));
    }
  }

  /** Only floats have last bits to lose. An integer is exact, or was made by a discontinuous op. */
  private inletsOf(outlet: OutletId): readonly InletId[] {
    const { fact, successors } = this.model.outlet(outlet);
    return fact.dtype === undefined || isFloat(fact.dtype) ? successors : [];
  }

  private unsettledReaders(outlet: OutletId): Node[] {
    return this.inletsOf(outlet).flatMap((inlet) => {
      const reader = this.model.node(inlet.node);
      return !this.reached.has(reader) && this.at(reader, inlet.slot) === "smooth" ? [reader] : [];
    });
  }

  private settled(outlet: OutletId): Sensitivity {
    let worst = this.model.isOutput(outlet) ? this.ofOutputs : "none";
    for (const inlet of this.inletsOf(outlet)) {
      const reader = this.model.node(inlet.node);
      const own = this.at(reader, inlet.slot);
      worst = worse(worst, own === "smooth" ? this.beyond(reader) : own);
    }
    return worst;
  }

  /** A path ends at a learned layer. That is asked last, as it reads the weights. */
  private beyond(node: Node): Sensitivity {
    const reached = this.reached.get(node) ?? "discontinuous";
    if (reached === "none" || reached === "smooth") return reached;
    if (!this.learned.has(node)) this.learned.set(node, isLearnedLayer(this.model, node));
    return this.learned.get(node) ? "smooth" : reached;
  }

  private judge(node: Node): Sensitivity[] {
    const stated = meaningOf(node)?.sensitivity;
    const derived = stated === undefined ? (ifUnderstood(() => this.derive(node)) ?? []) : [];
    const isRounded = roundedBlockOf(this.model, node) !== undefined;
    return node.inputs.map((source, slot) => {
      if (isRounded && slot === 0) return "quantised";
      const found = (typeof stated === "string" ? stated : (stated ?? derived)[slot]) ?? "discontinuous";
      return found === "singular" && source && isMagnitude(this.model, source) ? "smooth" : found;
    });
  }

  /** What follows from the rest of a node's definition, or from the function that it calls. */
  private derive(node: Node): (Sensitivity | undefined)[] {
    const { model, analysis } = this;
    if (node.unsupported !== undefined) return [];
    const definition = meaningOf(node);
    const formula = formulaBySlot(model, node);
    if (formula) return ofFormula(formula);
    const moved = definition && movedInputsOfNode(contextOf(model, node));
    if (moved) return node.inputs.map((_, slot) => (moved === "all" || moved.includes(slot) ? "smooth" : undefined));
    const body = analysis.expand(node, (outlet) => model.fact(outlet))?.body;
    if (!body) return [];
    const inside = new Sensitivities(body, analysis);
    return body.inputs.map(({ outlet }) => inside.after(outlet));
  }
}
