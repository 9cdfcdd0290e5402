/** Changes the types in a model, and adds the Casts between steps of different precisions. */
import { separateBatchTransposes } from "../../../passes/clean/batch-transposes.ts";
import { present } from "../../errors.ts";
import type { DeclaredType } from "../../graph/declared.ts";
import type { Fact } from "../../graph/fact.ts";
import type { Model, Port } from "../../graph/model.ts";
import { NameBook } from "../../graph/naming.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { type Attribute, graphsOf, initializerOp, isOp, storedValue } from "../../graph/op.ts";
import { makeOp } from "../../ops/spell.ts";
import { DTYPES } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Located } from "../scopes.ts";
import { type FloatValue, type Flow, flowOf, type Read, type Step } from "./flow.ts";
import type { Precision } from "./placement.ts";
import { isLarge } from "./roles.ts";
import { type LayerWeight, roundToNearest } from "./weights.ts";

/** A fact or a declared type, with float16 for the elements of its tensors. */
const halved = <Type extends Fact | DeclaredType>(type: Type): Type =>
  type.element ? { ...type, element: halved(type.element) } : { ...type, dtype: "float16" };

const halvedPort = (port: Port): Port => ({ ...port, type: port.type?.kind ? halved(port.type) : port.type });

/** Changes what gives a node's results their type, where its inputs do not. */
function retypeNode(node: Node, layerWeight: LayerWeight | undefined): void {
  const { op } = node;
  const set = (name: string, attribute: Attribute) => {
    node.op = { ...op, attributes: new Map(op.attributes).set(name, attribute) };
  };
  const stored = storedValue(op);
  if (stored) {
    const weight = layerWeight?.rounded() ?? roundToNearest(stored.weight);
    node.op = initializerOp({ ...stored, storage: undefined, weight });
  }
  if (isOp(op, "Cast")) set("to", { kind: "int", value: DTYPES.float16.code });
  if (isOp(op, "SequenceEmpty")) set("dtype", { kind: "int", value: DTYPES.float16.code });
  if (isOp(op, "ConstantOfShape")) {
    const fill = op.attributes.get("value");
    const weight = fill?.kind === "tensor" ? fill.value.weight : Weight.of(Tensor.zeros([1]));
    set("value", { kind: "tensor", value: { weight: roundToNearest(weight) } });
  }
}

class Converter {
  private readonly flow: Flow;
  private readonly names: NameBook;
  private readonly opset: number;
  /** Each value in the type that its writer does not give it. */
  private readonly twins = new Map<FloatValue, Located>();
  /** The outputs of the Casts that have been added. */
  private readonly casts = new Set<Outlet>();
  private readonly halfOutlets = new Set<Outlet>();
  private readonly outputs: Map<Model, Port[]>;

  constructor(
    private readonly model: Model,
    private readonly isHalf: readonly boolean[],
    private readonly layerWeights: readonly (LayerWeight | undefined)[],
  ) {
    this.flow = flowOf(model);
    this.names = new NameBook(model);
    this.opset = present(model.opsets.get(""));
    this.outputs = new Map(graphsOf(model).map((graph) => [graph, [...graph.outputs]]));
  }

  convert(): void {
    const { steps } = this.flow;
    for (const step of steps) if (this.isHalf[step.index]) this.retype(step);
    for (const read of steps.flatMap(({ reads }) => reads)) this.connect(read);
    for (const [graph, outputs] of this.outputs) {
      graph.inputs = graph.inputs.map((port) =>
        this.halfOutlets.has(graph.outlet(port.outlet)) ? halvedPort(port) : port,
      );
      graph.outputs = outputs;
    }
    for (const step of steps) this.skipIdleCast(step);
    separateBatchTransposes(this.model, (outlet) => this.halfOutlets.has(outlet) || outlet.fact.dtype === "float16");
  }

  private precisionOf({ index }: Step): Precision {
    return this.isHalf[index] ? "float16" : "float32";
  }

  private retype({ index, site, writes }: Step): void {
    if (site && writes.length > 0) retypeNode(site.node, this.layerWeights[index]);
    for (const value of writes) {
      const outlet = value.graph.outlet(value.outlet);
      const { given, declared } = outlet;
      outlet.given = given && halved({ ...given, constant: undefined });
      if (declared?.type?.kind) outlet.declared = { ...declared, type: halved(declared.type) };
      this.halfOutlets.add(outlet);
    }
  }

  private connect({ value, reader, graph, place, takes }: Read): void {
    if (takes === "either") return;
    const wanted = takes === "float32" ? takes : this.precisionOf(reader);
    const needsTwin = wanted !== this.precisionOf(value.writer);
    const source = needsTwin ? this.flow.scopes.bringInto(graph, this.twinOf(value, wanted)) : undefined;
    if (typeof place !== "number") {
      if (source) graph.addEdge(source, place);
      return;
    }
    const ports = present(this.outputs.get(graph));
    const port = wanted === "float16" ? halvedPort(ports[place]) : ports[place];
    ports[place] = { ...port, outlet: source ?? port.outlet };
    // The port's name goes to the tensor that now is the output. An input keeps its own.
    const original = value.graph.outlet(value.outlet);
    if (source && original.name === port.name && value.writer.site && graph === value.graph) {
      original.name = this.names.derive(port.name, `_${this.precisionOf(value.writer)}`);
      if (this.casts.has(graph.outlet(source))) graph.outlet(source).name = port.name;
    }
  }

  /** It is made in the graph that has the value, so a loop does not convert what it captures on each turn. */
  private twinOf(value: FloatValue, to: Precision): Located {
    const twin = this.twins.get(value) ?? { graph: value.graph, outlet: this.convertTo(value, to) };
    this.twins.set(value, twin);
    return twin;
  }

  private convertTo({ graph, outlet, writer }: FloatValue, to: Precision) {
    const name = this.names.derive(present(graph.outlet(outlet).name), `_to_${to}`);
    if (writer.weight && !isLarge(writer)) return graph.addConstant(name, roundToNearest(writer.weight));
    const maker = graph.node(outlet.node);
    if (isOp(maker.op, "Cast") && graph.fact(maker.input()).dtype === "float16" && to === "float16")
      return maker.input();
    const [cast] = graph.addNode(name, makeOp("Cast", { to }, this.opset), [outlet]).outputs;
    this.casts.add(cast);
    return cast.id;
  }

  /** A Cast to float16 that the model had, or that now is one, is idle if it reads float16. */
  private skipIdleCast(step: Step): void {
    if (!step.site || !isOp(step.site.node.op, "Cast")) return;
    const { graph, node } = step.site;
    const origin = this.flow.scopes.originOf(graph, node.input());
    const source = origin.graph.outlet(origin.outlet);
    const readsHalf = this.halfOutlets.has(source) || source.fact.dtype === "float16";
    if (readsHalf && node.op.attributes.get("to")?.value === DTYPES.float16.code)
      graph.reroute(node.output(), node.input());
  }
}

/** A copy of an analysed model, in mixed precision. The lists have an entry for each step. Its facts are stale. */
export function writeMixed(
  original: Model,
  isHalf: readonly boolean[],
  layerWeights: readonly (LayerWeight | undefined)[],
): Model {
  const model = original.clone();
  new Converter(model, isHalf, layerWeights).convert();
  return model;
}
