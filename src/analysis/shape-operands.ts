/** Finds the stored tensors whose contents ONNX's shape inference reads. It cannot read them from a data file. */
import type { OutletId } from "../graph/ids.ts";
import type { LocalFunction, Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp, isStructural, type StoredTensor } from "../graph/op.ts";
import { definitionOf, signatureOf } from "../ops/registry.ts";
import { inputNamed } from "../ops/signature.ts";
import { calledFunction } from "./functions.ts";

export interface ShapeOperand {
  readonly tensor: StoredTensor;
  readonly name: string;
  /** A node whose shape depends on it. */
  readonly reader: Node;
}

/** What a graph needs of the node that runs it, each with the node that reads it. */
interface Needs {
  readonly inputs: Map<number, Node>;
  readonly captures: Map<number, Node>;
  /** Of a function: the caller's attributes. */
  readonly attributes: Map<string, Node>;
}

function shapeSlots({ op }: Node): number[] {
  const names = definitionOf(op)?.shapeInputs;
  const signature = names && signatureOf(op);
  return signature ? names.map((name) => inputNamed(signature, name)) : [];
}

class ShapeOperandSearch {
  readonly found: ShapeOperand[] = [];
  private readonly summaries = new Map<LocalFunction, Needs | undefined>();

  constructor(private readonly functions: readonly LocalFunction[]) {}

  graph(graph: Model, attributes = new Map<string, Node>()): Needs {
    const needs: Needs = { inputs: new Map(), captures: new Map(), attributes };
    const readers = new Map<OutletId, Node>();
    const need = (source: OutletId | undefined, reader: Node) => source && readers.set(source, reader);
    for (const node of graph.nodes) {
      const callee = this.summaryOf(node);
      for (const slot of callee ? [] : shapeSlots(node)) need(node.inputs[slot], node);
      for (const [slot, reader] of callee?.inputs ?? []) need(node.inputs[slot], reader);
      for (const [name, reader] of callee?.attributes ?? []) this.attribute(node, name, reader, needs);
      for (const body of bodiesOf(node.op)) {
        for (const [slot, reader] of this.graph(body, attributes).captures) need(node.captures[slot], reader);
      }
    }
    for (const [source, reader] of readers) {
      const maker = graph.node(source.node);
      const slot = captureSlot(maker.op);
      if (slot !== undefined) needs.captures.set(slot, reader);
      // onnxruntime removes an Identity, and then infers again.
      else if (isOp(maker.op, "Identity")) need(maker.inputs[0], reader);
      else if (isStructural(maker.op) || isOp(maker.op, "Constant")) this.attribute(maker, "value", reader, needs);
    }
    for (const [slot, { outlet }] of graph.inputs.entries()) {
      const reader = readers.get(outlet);
      if (reader) needs.inputs.set(slot, reader);
    }
    return needs;
  }

  private attribute(owner: Node, name: string, reader: Node, needs: Needs): void {
    const attribute = owner.op.attributes.get(name) ?? calledFunction(this.functions, owner.op)?.attributes.get(name);
    if (attribute?.kind === "reference") needs.attributes.set(attribute.value.name, reader);
    if (attribute?.kind !== "tensor") return;
    const tensorName = calledFunction(this.functions, owner.op) ? name : owner.outputs[0]?.name;
    this.found.push({ tensor: attribute.value, name: tensorName ?? owner.label, reader });
  }

  /** Nothing for a node that is no call, nor for a call from within the function itself. */
  private summaryOf({ op }: Node): Needs | undefined {
    const callee = calledFunction(this.functions, op);
    if (callee && !this.summaries.has(callee)) {
      this.summaries.set(callee, undefined);
      this.summaries.set(callee, this.graph(callee.body));
    }
    return callee && this.summaries.get(callee);
  }
}

/** Finds the shape operands of the main graph, its bodies and the functions that they call. It needs no facts. */
export function shapeOperands(model: Model): ShapeOperand[] {
  const search = new ShapeOperandSearch(model.functions);
  search.graph(model);
  return search.found;
}
