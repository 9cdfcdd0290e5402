/** A graph as the page draws it: nodes with their facts and costs. */
import { type Cost, costOf, type Figure } from "../../analysis/cost.ts";
import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { captureSlot, isOp, isStructural, opName, storedValue } from "../../graph/op.ts";
import { definitionOf, signatureOf } from "../../ops/registry.ts";
import { inputNamed } from "../../ops/signature.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { FactData, FigureData, GraphData, NodeData, Size, TensorId } from "../protocol.ts";
import { attributesOf, previewOf, shortened } from "./attributes.ts";
import { familyOf } from "./families.ts";
import { idIn, type Tree, type TreeGraph, type TreeNode } from "./tree.ts";

const texts = new WeakMap<D.SymbolicDim, string | null>();

/** Null where the inputs' sizes do not decide it. Many tensors share one dim, so each is formatted once. */
function sizeOf(dim: D.Dim): Size | null {
  if (typeof dim === "number") return dim;
  if (!texts.has(dim)) texts.set(dim, D.symbolsOf(dim).every(({ kind }) => kind === "input") ? D.format(dim) : null);
  return texts.get(dim) ?? null;
}

export const figureData = ({ value, isLowerBound }: Figure): FigureData => ({
  value: sizeOf(value) ?? 0,
  isLowerBound: isLowerBound || undefined,
});

function factData({ kind, dtype, shape, values, constant, element }: Fact, showsValues: boolean): FactData {
  return {
    kind,
    dtype,
    shape: shape?.map(sizeOf),
    values: showsValues ? values?.map(sizeOf) : undefined,
    isConstant: constant && true,
    element: element && factData(element, false),
  };
}

/** The value of an initializer or a Constant node, or the default of an input. */
export const weightOf = ({ op, outputs }: Node): Weight | undefined =>
  isOp(op, "Constant") ? outputs[0]?.fact.constant : storedValue(op)?.weight;

/** A weight in a missing data file has a stand-in that keeps its type and shape. */
const isAbsentWeight = ({ op, outputs }: Node) => isStructural(op, "Fault") && outputs[0]?.given !== undefined;

function roleOf(node: Node): NodeData["role"] {
  const { op } = node;
  if (isStructural(op, "Initializer") || isOp(op, "Constant") || isAbsentWeight(node)) return "weight";
  if (isStructural(op, "Input")) return "input";
  if (isStructural(op, "Capture")) return "capture";
  return isStructural(op) ? "unreadable" : "op";
}

/** Whether every reader takes a tensor for a shape, axes or the like. The shapes give such values away in any case. */
function onlyDecidesShapes(model: Model, outlet: OutletId): boolean {
  const { successors } = model.outlet(outlet);
  return (
    successors.length > 0 &&
    successors.every(({ node, slot, captured }) => {
      const { op } = model.node(node);
      const signature = signatureOf(op);
      return (
        !captured && signature && definitionOf(op)?.shapeInputs?.some((name) => inputNamed(signature, name) === slot)
      );
    })
  );
}

/** PyTorch's exporter writes a Python list, which starts with "" for the model and ends with the node itself. */
function scopeOf({ notes }: Node): string[] | undefined {
  const text = notes?.metadata?.find(([key]) => key === "pkg.torch.onnx.name_scopes")?.[1];
  return text
    ?.match(/'[^']*'/g)
    ?.map((name) => name.slice(1, -1))
    .slice(0, -1)
    .filter(Boolean);
}

const tensorId = (graph: TreeGraph, { node, slot }: OutletId): TensorId => `${idIn(graph, node)}:${slot}`;

export class GraphDescriber {
  constructor(
    private readonly tree: Tree,
    private readonly faultyNodes: ReadonlyMap<Node, string>,
    private readonly showsWeights: boolean,
  ) {}

  graph(graph: TreeGraph, cost = costOf(graph.model, this.tree.model.functions)): GraphData {
    const { name, model, owner, isFunction } = graph;
    const passed = new Map(
      isFunction ? model.inputs.map(({ outlet }, slot) => [outlet.node, owner?.node.inputs[slot]]) : [],
    );
    return {
      name,
      nodes: graph.nodes.map((entry) => this.node(entry, cost, passed.get(entry.node.id))),
      outputs: model.outputs.map((port) => ({ name: port.name, tensor: tensorId(graph, port.outlet) })),
    };
  }

  /** `passed` is what the call gives for an input of a function. */
  private node(entry: TreeNode, cost: Cost, passed: OutletId | undefined): NodeData {
    const { id, node, graph, bodies } = entry;
    const { op, inputs, captures } = node;
    const { owner, model } = graph;
    const slot = captureSlot(op);
    const outer = slot === undefined ? passed : owner?.node.captures[slot];
    const { flops, bytes } = cost.nodes.get(node) ?? {};
    const weight = weightOf(node);
    const showsValues = (outlet: OutletId) => this.showsWeights || onlyDecidesShapes(model, outlet);
    const slots = signatureOf(op)?.inputs;
    const notes = this.notes(entry);
    return {
      id,
      name: node.label,
      op: isAbsentWeight(node) ? "Initializer" : opName(op),
      role: roleOf(node),
      family: familyOf(op),
      scope: scopeOf(node),
      inputs: inputs.map((source) => (source ? tensorId(graph, source) : null)),
      inputNames: slots?.length ? inputs.map((_, at) => slots[Math.min(at, slots.length - 1)].name) : undefined,
      captures: captures.length > 0 ? captures.map((source) => tensorId(graph, source)) : undefined,
      outer: outer && owner && tensorId(owner.graph, outer),
      outputs: node.outputs.flatMap(({ id: outlet, name, fact }) =>
        name === undefined ? [] : [{ id: tensorId(graph, outlet), name, fact: factData(fact, showsValues(outlet)) }],
      ),
      attributes: attributesOf(op, this.showsWeights),
      bodies: bodies.length > 0 ? bodies.map((body) => this.graph(body)) : undefined,
      flops: flops && (flops.value !== 0 || flops.isLowerBound) ? figureData(flops) : undefined,
      bytes: bytes && figureData(bytes),
      hasWeight: weight && true,
      preview: weight && showsValues(node.output()) ? previewOf(weight) : undefined,
      fault: this.faultyNodes.get(node) ?? this.tree.faultInCall(node),
      notes: notes.length > 0 ? notes : undefined,
    };
  }

  private notes({ node, whyClosed }: TreeNode): string[] {
    return [
      // Exporters fill doc strings with stack traces, whose paths are not for a page that is passed on.
      this.showsWeights && node.notes?.doc && shortened(node.notes.doc),
      node.unsupported && `tgc cannot run it: ${node.unsupported}`,
      whyClosed && `Its function cannot be opened: ${whyClosed}`,
      isAbsentWeight(node) && "Its data file could not be read.",
    ].flatMap((note) => note || []);
  }
}
