/**
 * Decides which activations are bytes. A product's input must be. onnxruntime has an integer kernel for a Conv only if
 * its result is too, and from there on a tensor stays in bytes as far as the next product, if every node on the way can
 * work on bytes. A MatMul and a Gemm give floats at no cost, so what follows them is not rounded.
 */
import { picksElements } from "../../../passes/runtime/quantisers.ts";
import type { InletId, OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { ifDetermined, known } from "../../ops/context.ts";
import { readNode } from "../weights.ts";
import { soleReader } from "./layers.ts";

/** The upper limit of a Relu, or of a Clip from 0. A quantiser whose range lies within it does that node's work. */
function ceilingOf(graph: Model, node: Node): number | undefined {
  if (isOp(node.op, "Relu")) return Infinity;
  if (!isOp(node.op, "Clip") || !node.inputs[1]) return undefined;
  const [low, high] = [1, 2].map((slot) => {
    const limit = node.inputs[slot];
    return limit ? Number(graph.fact(limit).constant?.tensor().get()) : Infinity;
  });
  return low === 0 && high > 0 ? high : undefined;
}

/** A node's result after any Relu or Clip that its kernel can take in, and the limit of that Relu or Clip. */
export function resultOf(graph: Model, node: Node): { outlet: OutletId; ceiling?: number } {
  const next = soleReader(graph, node.output());
  const ceiling = next && ceilingOf(graph, next);
  return next && ceiling !== undefined ? { outlet: next.output(), ceiling } : { outlet: node.output() };
}

/** Whether a node's results are elements of its first input, so that they lie on the same grid. */
const keepsGrid = (graph: Model, node: Node): boolean =>
  ifDetermined(() => isOp(node.op, "Split") || picksElements(node, () => known(readNode({ graph, node })))) ?? false;

export interface Placement {
  /** The tensors that every reader gets as bytes, each with the tensor whose grid it has. */
  readonly inBytes: Map<OutletId, OutletId>;
  /** The tensors that are rounded for the integer nodes alone. Other readers, such as a residual sum, get the floats. */
  readonly alsoInBytes: Set<OutletId>;
  /** The nodes other than products that work on bytes. */
  readonly joins: Set<Node>;
}

/**
 * The nodes through which a value reaches one of these layers unchanged, and those layers. onnxruntime quantises the
 * weights of a float layer that it finds between a DequantizeLinear and a QuantizeLinear, even behind a MaxPool.
 */
export function nodesLeadingTo(graph: Model, isLayer: (node: Node) => boolean): Set<Node> {
  const leading = new Set<Node>();
  const isLeading = ({ node, slot }: InletId) => slot === 0 && leading.has(graph.node(node));
  for (const node of graph.order().toReversed()) {
    const isBefore = node.outputs.some(({ successors }) => successors.some(isLeading));
    if (isLayer(node) || (isBefore && keepsGrid(graph, node))) leading.add(node);
  }
  return leading;
}

/** `hasGrid` tells which tensors can be rounded. The input of each of the products can. */
export function place(graph: Model, products: ReadonlySet<Node>, hasGrid: (outlet: OutletId) => boolean): Placement {
  const order = graph.order();
  const productInputs = new Set(order.filter((node) => products.has(node)).map((node) => node.input()));
  const joined = (node: Node) => (isOp(node.op, "Add", "Concat") ? resultOf(graph, node).outlet : undefined);

  const wanted = new Set(productInputs);
  const isWanted = (outlet: OutletId | undefined) => outlet !== undefined && wanted.has(outlet);
  for (const node of order.toReversed()) {
    if (isWanted(joined(node))) for (const source of node.sources()) wanted.add(source);
    else if (node.outputs.some(({ id }) => isWanted(id)) && keepsGrid(graph, node)) wanted.add(node.input());
  }

  const inBytes = new Map<OutletId, OutletId>();
  const joins = new Set<Node>();
  for (const node of order) {
    const sources = node.sources();
    const sum = joined(node);
    if (products.has(node)) {
      const { outlet } = resultOf(graph, node);
      if (isOp(node.op, "Conv") && hasGrid(outlet)) inBytes.set(outlet, outlet);
    } else if (sum) {
      const readsBytes =
        sources.some((x) => inBytes.has(x)) && sources.every((x) => inBytes.has(x) || productInputs.has(x));
      if (!readsBytes || !isWanted(sum) || graph.isOutput(sum) || !hasGrid(sum)) continue;
      inBytes.set(sum, sum);
      joins.add(node);
    } else {
      const grid = node.inputs[0] && inBytes.get(node.inputs[0]);
      if (!grid || !node.outputs.some(({ id }) => isWanted(id)) || !keepsGrid(graph, node)) continue;
      for (const { id } of node.outputs) if (graph.isRead(id)) inBytes.set(id, grid);
    }
  }
  return { inBytes, joins, alsoInBytes: new Set([...productInputs].filter((x) => !inBytes.has(x))) };
}
