/** Makes a model, with values for its inputs, of any set of a graph's nodes. */
import { calledFunction } from "../../analysis/functions.ts";
import * as D from "../../dims/index.ts";
import { type DeclaredType, typeOfFact } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import { OutletId } from "../../graph/ids.ts";
import type { LocalFunction, Model, Port } from "../../graph/model.ts";
import { Names } from "../../graph/names.ts";
import type { Node } from "../../graph/node.ts";
import { graphsOf, isOp, isStructural, mapBodies, storedValue } from "../../graph/op.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { Recording } from "./recording.ts";

export interface TestCase {
  readonly model: Model;
  readonly feeds: ReadonlyMap<string, Value>;
  /** What tgc's reference gives, by name. Absent if tgc cannot run the model, or the model draws random numbers. */
  readonly outputs?: ReadonlyMap<string, Value>;
}

export interface Cut extends TestCase {
  /** The inputs whose values are not those of the original, as they come after a node that tgc cannot run. */
  readonly madeUp: readonly string[];
}

/** The tensors through which these nodes have an effect on the rest, and the results of any node that nothing reads. */
export function endsOf(graph: Model, nodes: readonly Node[]): OutletId[] {
  const inside = new Set(nodes.map(({ id }) => id));
  return nodes.flatMap(({ outputs }) => {
    const isUnused = outputs.every(({ id }) => !graph.isRead(id));
    return outputs
      .filter(({ name }) => name !== undefined)
      .filter(
        ({ id, successors }) => isUnused || graph.isOutput(id) || successors.some(({ node }) => !inside.has(node)),
      )
      .map(({ id }) => id);
  });
}

/** The type of a value. An axis that was dynamic stays so, since a failure may depend on that. */
function typeOf(value: Value | undefined, fact: Fact): DeclaredType | undefined {
  if (value instanceof Tensor) {
    const dims = fact.shape?.length === value.rank ? fact.shape : [];
    const axisOf = (size: number, axis: number) => (typeof dims[axis] === "object" ? dims[axis] : size);
    return typeOfFact(Fact.tensor(value.dtype, value.shape.map(axisOf)));
  }
  const { kind, dtype, element } = value && !fact.element?.kind ? Fact.of(value) : fact;
  return typeOfFact({ ...fact, kind, dtype, element: element && { ...element, shape: undefined } });
}

/** Of a guessed shape, only the rank is declared. */
const withOpenSizes = (value: Value | undefined, fact: Fact): Fact =>
  value instanceof Tensor && !fact.shape ? { ...fact, shape: value.shape.map(() => D.fresh("unknown")) } : fact;

function functionsCalledBy(model: Model, all: readonly LocalFunction[]): LocalFunction[] {
  const bodies = new Set([model]);
  for (const body of bodies) {
    for (const { op } of graphsOf(body).flatMap(({ nodes }) => nodes)) {
      const callee = calledFunction(all, op);
      if (callee) bodies.add(callee.body);
    }
  }
  return all.filter(({ body }) => bodies.has(body));
}

/** A node that holds its own value, and so is copied for each part that reads it. */
const isWeight = ({ op }: Node) => isStructural(op, "Initializer") || isOp(op, "Constant");

class Cutter {
  private readonly model: Model;
  private readonly copies = new Map<OutletId, OutletId>();
  private readonly names = new Names();
  private readonly inputs: Port[] = [];
  private readonly feeds = new Map<string, Value>();
  private readonly madeUp: string[] = [];
  /** The ports of the whole model keep their declarations. */
  private readonly ports: Record<"inputs" | "outputs", ReadonlyMap<OutletId, Port>>;

  constructor(
    private readonly recording: Recording,
    private readonly values: ReadonlyMap<OutletId, Value | undefined>,
  ) {
    const { root } = recording.context;
    const { name, irVersion, opsets, properties, notes } = root;
    this.model = Object.assign(root.createEmpty({ name, irVersion, opsets }), { properties, notes });
    const byOutlet = (ports: readonly Port[]) =>
      new Map(recording.graph === root ? ports.toReversed().map((port) => [port.outlet, port]) : []);
    this.ports = { inputs: byOutlet(root.inputs), outputs: byOutlet(root.outputs) };
  }

  /** Gives a source of the nodes to come its place in the model. Returns false if it needs a value and has none. */
  addSource(outlet: OutletId): boolean {
    const { recording, model } = this;
    const node = recording.graph.node(outlet.node);
    if (isWeight(node)) {
      this.addNode(node);
      return true;
    }
    const value = this.values.get(outlet);
    if (!value) return false;
    const port = this.ports.inputs.get(outlet);
    const name = this.names.fresh(port?.name ?? (node.outputs[outlet.slot].name || node.label));
    const isConstant = recording.constants.has(outlet) && value instanceof Tensor;
    const copy = isConstant ? model.addConstant(name, value) : model.addInput(name);
    this.copies.set(outlet, copy);
    if (recording.madeUp.has(outlet)) this.madeUp.push(name);
    if (isConstant) return true;
    if (port) model.node(copy.node).op = node.op;
    this.inputs.push({ ...port, name, outlet: copy, type: port?.type ?? typeOf(value, recording.graph.fact(outlet)) });
    if (!storedValue(node.op) || recording.given.get(outlet)) this.feeds.set(name, value);
    return true;
  }

  addNode(node: Node): void {
    const copyOf = (source: OutletId) => this.copies.get(source) as OutletId;
    const copy = this.model.addNode(
      node.name,
      mapBodies(node.op, (body) => body.clone()),
      node.inputs.map((source) => source && copyOf(source)),
      node.outputs.map(({ name }) => name),
    );
    this.model.setCaptures(copy, node.captures.map(copyOf));
    copy.notes = node.notes;
    for (const { id, declared } of node.outputs) {
      copy.outputs[id.slot].declared = declared;
      this.copies.set(id, OutletId.of(copy.id, id.slot));
    }
  }

  finish(ends: readonly OutletId[], isRepeatable: boolean): Cut {
    const { recording, model, feeds, madeUp } = this;
    const outputs = new Map<string, Value>();
    for (const outlet of ends) {
      const { name: ownName, fact } = recording.graph.outlet(outlet);
      const port = this.ports.outputs.get(outlet);
      const name = this.names.fresh(port?.name ?? (ownName || "output"));
      const value = this.values.get(outlet);
      const copy = this.copies.get(outlet) as OutletId;
      const type = port?.type ?? typeOf(value, recording.madeUp.has(outlet) ? withOpenSizes(value, fact) : fact);
      model.addOutput(name, copy, { ...port, type });
      if (!port) model.outlet(copy).declared = undefined;
      if (value) outputs.set(name, value);
    }
    model.inputs = this.inputs;
    model.functions = functionsCalledBy(model, recording.context.root.functions);
    return { model, feeds, madeUp, outputs: isRepeatable && outputs.size === ends.length ? outputs : undefined };
  }
}

/**
 * The model of these nodes, which are in evaluation order. What they read from the others becomes an input, or a weight
 * if it is constant. Undefined if such a tensor has no value.
 */
export async function cutOut(
  recording: Recording,
  nodes: readonly Node[],
  ends: readonly OutletId[],
): Promise<Cut | undefined> {
  const { graph } = recording;
  const inside = new Set(nodes.map(({ id }) => id));
  const read = new Set(nodes.flatMap((node) => node.sources()).filter(({ node }) => !inside.has(node)));
  const sources = [...read].sort((a, b) => a.node - b.node || a.slot - b.slot);
  const fed = sources.filter(({ node }) => !isWeight(graph.node(node)));
  const cutter = new Cutter(recording, await recording.valuesOf([...fed, ...ends]));
  if (ends.length === 0 || !sources.every((source) => cutter.addSource(source))) return undefined;
  for (const node of nodes) cutter.addNode(node);
  return cutter.finish(ends, !nodes.some((node) => recording.unrepeatable.has(node)));
}
