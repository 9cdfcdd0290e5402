/**
 * The float32 values of a model and its bodies as one graph. Its vertices are steps: a step reads and writes all its
 * values in one precision, so a Cast is needed exactly where a value's writer and one of its readers differ.
 */
import { present } from "../../errors.ts";
import type { Fact } from "../../graph/fact.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { bodiesOf, isOp, isStructural, storedValue } from "../../graph/op.ts";
import { planOf } from "../../ops/control/scan.ts";
import { definitionOf } from "../../ops/registry.ts";
import { type Slot, slotAt } from "../../ops/signature.ts";
import { range } from "../../tensor/shape.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { Site } from "../form.ts";
import { type Located, Scopes } from "../scopes.ts";
import { readNode } from "../weights.ts";

/** A float32 tensor, or a sequence of them. */
export interface FloatValue extends Located {
  readonly fact: Fact;
  readonly writer: Step;
  readonly reads: Read[];
}

export interface Read {
  readonly value: FloatValue;
  readonly reader: Step;
  readonly graph: Model;
  /** An input of a node, or the number of an output of the graph. */
  readonly place: InletId | number;
  /** `either` is for an op that does the same with both types, as Shape and Cast do. */
  readonly takes: "the step's type" | "float32" | "either";
}

export interface Step {
  /** Its place in the flow, which is the same in every copy of the model. */
  readonly index: number;
  /**
   * A `port` is an input or an output of the model. A `junction` passes a value into or out of a body, and a `state` is
   * the junction of a value that a loop carries.
   */
  readonly kind: "node" | "weight" | "port" | "junction" | "state";
  /** Only a node or a weight has one. */
  readonly site?: Site;
  readonly weight?: Weight;
  /** Whether it has no float16 form. */
  readonly isFixed: boolean;
  readonly reads: Read[];
  readonly writes: FloatValue[];
}

export interface Flow {
  /** A step comes after the writers of what it reads, except where a loop feeds a value back. */
  readonly steps: readonly Step[];
  readonly scopes: Scopes;
}

/** The ops whose result has the type that an attribute gives. `write.ts` changes that attribute. */
const TYPED_BY_ATTRIBUTE = ["Cast", "ConstantOfShape", "SequenceEmpty"];

const tensorsIn = (fact: Fact) => (fact.kind === "sequence" ? fact.element : fact);

const hasKnownType = (fact: Fact) => tensorsIn(fact)?.kind === "tensor" && tensorsIn(fact)?.dtype !== undefined;

const isFloat32 = (fact: Fact) => hasKnownType(fact) && tensorsIn(fact)?.dtype === "float32";

const allowsFloat16 = (slot: Slot | undefined, { kind }: Fact) =>
  slot?.types.has(kind === "sequence" ? "seq(float16)" : "float16") ?? false;

/** An input of a node, or an output of a body, that is yet to be connected. */
type Source = Pick<Read, "graph" | "place">;

const outletOf = ({ graph, place }: Source): OutletId | undefined => {
  if (typeof place === "number") return graph.outputs[place].outlet;
  const node = graph.node(place.node);
  return (place.captured ? node.captures : node.inputs)[place.slot];
};

const inputOf = ({ graph, node }: Site, slot: number): Source => ({ graph, place: InletId.of(node.id, slot) });

const resultOf = ({ graph, node }: Site, slot: number): Located => ({ graph, outlet: node.output(slot) });

/** What each input of a node takes, by its signature. Undefined if the node cannot work in float16. */
function inputTypesOf(site: Site): Read["takes"][] | undefined {
  const { graph, node } = site;
  const signature = readNode(site)?.applied.signature;
  const definition = definitionOf(node.op);
  // A seed gives other numbers in another type.
  if (!signature || !definition || definition.random) return undefined;
  const inputs = node.inputs.map((source) => source && graph.fact(source));
  const outputs = node.outputs.map(({ name, fact }) => (name === undefined ? undefined : fact));
  if (![...inputs, ...outputs].every((fact) => !fact || hasKnownType(fact))) return undefined;
  const readsEither = isOp(node.op, "Cast") || definition.sensitivity === "none";
  const takes = inputs.map((fact, slot): Read["takes"] => {
    if (!fact || !isFloat32(fact) || !allowsFloat16(slotAt(signature.inputs, slot), fact)) return "float32";
    return readsEither ? "either" : "the step's type";
  });
  const variables = new Set(
    takes.flatMap((type, slot) => (type === "the step's type" ? [slotAt(signature.inputs, slot)?.variable] : [])),
  );
  const hasSequences = [...inputs, ...outputs].some((fact) => fact?.kind === "sequence");
  const followsInputs = (slot: Slot | undefined) =>
    variables.has(slot?.variable) || (hasSequences && variables.size > 0);
  const canChange = (fact: Fact, slot: Slot | undefined) =>
    allowsFloat16(slot, fact) && (followsInputs(slot) || isOp(node.op, ...TYPED_BY_ATTRIBUTE));
  const isPossible = outputs.every(
    (fact, at) => !fact || !isFloat32(fact) || canChange(fact, slotAt(signature.outputs, at)),
  );
  return isPossible ? takes : undefined;
}

class FlowBuilder {
  readonly steps: Step[] = [];
  readonly scopes: Scopes;
  private readonly values = new Map<Outlet, FloatValue>();
  /** Reads are connected last, as a loop's state reads what its body has yet to write. */
  private readonly unconnected: (Source & Pick<Read, "reader" | "takes">)[] = [];

  constructor(model: Model) {
    this.scopes = new Scopes(model);
    for (const { outlet } of model.inputs) {
      const hasDefault = storedValue(model.node(outlet.node).op) !== undefined;
      this.addStep({ kind: "port", isFixed: hasDefault }, [], [{ graph: model, outlet }]);
    }
    this.addGraph(model);
    for (const place of model.outputs.keys())
      this.addStep({ kind: "port", isFixed: false }, [{ graph: model, place }], []);
    for (const source of this.unconnected) this.connect(source);
  }

  private connect(source: Source & Pick<Read, "reader" | "takes">): void {
    const outlet = outletOf(source);
    const origin = outlet && this.scopes.originOf(source.graph, outlet);
    const value = origin && this.values.get(origin.graph.outlet(origin.outlet));
    if (!value) return;
    const read = { ...source, value };
    value.reads.push(read);
    source.reader.reads.push(read);
  }

  private addStep(
    what: Pick<Step, "kind" | "isFixed" | "site" | "weight">,
    sources: readonly Source[],
    results: readonly Located[],
    takes: readonly Read["takes"][] = [],
  ): void {
    const step: Step = { ...what, index: this.steps.length, reads: [], writes: [] };
    this.steps.push(step);
    for (const [at, source] of sources.entries()) {
      this.unconnected.push({ ...source, reader: step, takes: takes[at] ?? "the step's type" });
    }
    for (const result of results) {
      const outlet = result.graph.outlet(result.outlet);
      if (outlet.name === undefined || !isFloat32(outlet.fact)) continue;
      const value = { ...result, fact: outlet.fact, writer: step, reads: [] };
      this.values.set(outlet, value);
      step.writes.push(value);
    }
  }

  private addGraph(graph: Model): void {
    for (const node of graph.order()) {
      const site = { graph, node };
      const results = node.outputs.map((_, slot) => resultOf(site, slot));
      const inputs = node.inputs.map((_, slot) => inputOf(site, slot));
      if (isStructural(node.op, "Initializer")) {
        const { weight, sparse } = present(storedValue(node.op));
        this.addStep({ kind: "weight", site, weight, isFixed: sparse !== undefined }, [], results);
      } else if (hasKnownBodies(node)) {
        this.addJunctions(site);
      } else if (!isStructural(node.op)) {
        const captures = node.captures.map((_, slot) => ({ graph, place: InletId.capture(node.id, slot) }));
        const takes = bodiesOf(node.op).length === 0 ? inputTypesOf(site) : undefined;
        this.addStep({ kind: "node", site, isFixed: !takes }, [...inputs, ...captures], results, takes);
      }
    }
  }

  private addJunction(kind: "junction" | "state", sources: readonly Source[], results: readonly Located[]): void {
    const facts = [
      ...sources.map((source) => source.graph.fact(present(outletOf(source)))),
      ...results.map(({ graph, outlet }) => graph.fact(outlet)),
    ];
    const isNamed = results.every(({ graph, outlet }) => graph.outlet(outlet).name !== undefined);
    this.addStep({ kind, isFixed: !isNamed || !facts.every(isFloat32) }, sources, results);
  }

  /** A body's last inputs stand for the node's last inputs, and likewise its outputs. States come first among those. */
  private addJunctions(site: Site): void {
    const { node } = site;
    const bodies = bodiesOf(node.op);
    const [body] = bodies;
    const firstInput = isOp(node.op, "Loop") ? 2 : 0;
    const inputCount = body.inputs.length - firstInput;
    const stateCount = isOp(node.op, "Scan") ? planOf(present(readNode(site))).stateCount : inputCount;
    const returned = (slot: number) =>
      bodies.map((graph) => ({ graph, place: graph.outputs.length - node.outputs.length + slot }));
    for (const slot of range(inputCount)) {
      const given = inputOf(site, node.inputs.length - inputCount + slot);
      const inside = { graph: body, outlet: body.inputs[firstInput + slot].outlet };
      if (slot < stateCount) this.addJunction("state", [given, ...returned(slot)], [inside, resultOf(site, slot)]);
      else this.addJunction("junction", [given], [inside]);
    }
    for (const graph of bodies) this.addGraph(graph);
    for (const slot of range(node.outputs.length).slice(stateCount)) {
      this.addJunction("junction", returned(slot), [resultOf(site, slot)]);
    }
  }
}

/** Any other body stays as it is: its facts, or how values pass into it, are not known. */
const hasKnownBodies = ({ op, unsupported }: Node) =>
  isOp(op, "If", "Loop", "Scan") &&
  unsupported === undefined &&
  bodiesOf(op).every(({ contradiction }) => contradiction === undefined);

/** The model must be analysed. */
export function flowOf(model: Model): Flow {
  const { steps, scopes } = new FlowBuilder(model);
  return { steps, scopes };
}

export const hasSequence = ({ reads, writes }: Step): boolean =>
  [...reads.map(({ value }) => value), ...writes].some(({ fact }) => fact.kind === "sequence");

export const readersOf = ({ writes }: Step): Step[] => writes.flatMap(({ reads }) => reads.map(({ reader }) => reader));

export const writersOf = ({ reads }: Step): Step[] => reads.map(({ value }) => value.writer);

/** These steps, and all that `next` leads to from them. */
export function reach(from: Iterable<Step>, next: (step: Step) => readonly Step[]): Set<Step> {
  const found = new Set(from);
  for (const step of found) for (const other of next(step)) found.add(other);
  return found;
}
