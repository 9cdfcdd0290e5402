/**
 * Finds the tensors whose channels must be rescaled together. If each channel of a tensor is divided by a positive
 * number, so is that channel after a Relu, a pool or a sum. The division ends in the weights of the layers at both ends.
 */
import * as D from "../../dims/index.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { ifDetermined, known } from "../../ops/context.ts";
import { permOf } from "../../ops/layout/views.ts";
import { reductionOf } from "../../ops/reduce/reductions.ts";
import { isReshape } from "../../ops/traits.ts";
import { range } from "../../tensor/shape.ts";
import { readNode } from "../weights.ts";
import type { ProductLayer } from "./layers.ts";

/** A constant operand that is divided along with the channels. It is a scalar, or varies only along `axis`. */
export interface Parameter {
  readonly inlet: InletId;
  readonly axis: number;
}

export interface ChannelGroup {
  /** The tensors that are divided, each with the axis of its channels. */
  readonly members: Map<OutletId, number>;
  /** The layers that make members, and those that read them. */
  readonly sources: ProductLayer[];
  readonly sinks: ProductLayer[];
  readonly parameters: Parameter[];
  /** Members whose node cannot divide them, so that a Mul must. */
  readonly entries: Set<OutletId>;
  /** The readers of each member that need it as it was, which takes a Mul too. */
  readonly exits: Map<OutletId, InletId[]>;
}

/** How a node's result comes to be divided: by dividing these inputs, each along its axis, and these constants. */
interface Passage {
  readonly inputs: readonly { slot: number; axis: number }[];
  readonly parameters: readonly Parameter[];
}

const POOLS = ["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"];

/** Of the two factors of a Mul, the one that is most easily divided: a gate is not, and a layer's result is. */
function easierFactor(graph: Model, node: Node): number {
  const [first, second] = node.sources().map((source) => {
    const { op } = graph.node(source.node);
    if (graph.fact(source).constant || isOp(op, "Sigmoid", "HardSigmoid")) return 0;
    return isOp(op, "Conv", "Gemm", "MatMul") ? 2 : 1;
  });
  return second > first ? 1 : 0;
}

/** Undefined where the node's result cannot be divided along this axis in such a way. */
function passageThrough(graph: Model, node: Node, axis: number): Passage | undefined {
  if (node.outputs.some(({ id }) => id.slot > 0 && graph.isRead(id))) return undefined;
  const op = known(readNode({ graph, node }));
  const shape = known(graph.fact(node.output()).shape);
  const channels = known(shape.at(axis));
  const isImageChannel = axis === 1 - shape.length;
  const from = (slot: number, inputAxis = axis) => {
    const size = op.shape(slot).at(inputAxis);
    const isWhole = size !== undefined && D.sameDims([size], [channels]) && !op.fact(slot).constant;
    return known(isWhole ? { slot, axis: inputAxis } : undefined);
  };
  const through = (inputAxis = axis): Passage => ({ inputs: [from(0, inputAxis)], parameters: [] });
  const isVector = (slot: number, along: number) => {
    const weight = op.fact(slot).constant;
    return weight?.size === channels && weight.shape.at(along) === channels;
  };
  const parameter = (slot: number, along: number) =>
    known(
      isVector(slot, along) || op.fact(slot).constant?.size === 1
        ? { inlet: InletId.of(node.id, slot), axis: along }
        : undefined,
    );
  const slots = range(op.inputCount).filter((slot) => op.has(slot));

  if (isOp(node.op, "Relu", "LeakyRelu", "PRelu", "Div")) return through();
  if (isOp(node.op, ...POOLS)) return isImageChannel ? through() : undefined;
  if (isOp(node.op, "Transpose")) return through(known(permOf(op).at(axis)) - shape.length);
  if (isOp(node.op, "Add", "Sub")) {
    const constants = slots.filter((slot) => op.fact(slot).constant);
    const inputs = slots.filter((slot) => !constants.includes(slot)).map((slot) => from(slot));
    return { inputs, parameters: constants.map((slot) => parameter(slot, axis)) };
  }
  if (isOp(node.op, "Mul")) {
    const gain = slots.find((slot) => isVector(slot, axis));
    if (gain !== undefined) return { inputs: [], parameters: [parameter(gain, axis)] };
    return { inputs: [from(easierFactor(graph, node))], parameters: [] };
  }
  const isAffine = isOp(node.op, "LayerNormalization", "RMSNormalization")
    ? axis === -1
    : isOp(node.op, "BatchNormalization", "InstanceNormalization") && isImageChannel;
  if (isAffine) {
    const own = slots.filter((slot) => slot === 1 || slot === 2);
    return own.every((slot) => isVector(slot, -1))
      ? { inputs: [], parameters: own.map((slot) => parameter(slot, -1)) }
      : undefined;
  }
  if (isOp(node.op, "ReduceMean")) {
    const { axes, keepDims } = reductionOf(op);
    const origin = known(
      range(op.rank(0))
        .filter((kept) => keepDims || !axes.includes(kept))
        .at(axis),
    );
    return axes.includes(origin) ? undefined : through(origin - op.rank(0));
  }
  if (!isReshape(node.op)) return undefined;
  const tail = (dims: readonly D.Dim[], start: number) => [
    known(dims.at(start)),
    D.product(dims.slice(start).slice(1)),
  ];
  const inputAxes = range(op.rank(0)).map((index) => index - op.rank(0));
  return through(known(inputAxes.find((start) => D.sameDims(tail(op.shape(0), start), tail(shape, axis)))));
}

/** The group of a product's input. `products` are the layers whose weights may change. */
export function groupOf(layer: ProductLayer, products: ReadonlyMap<Node, ProductLayer>): ChannelGroup | undefined {
  const { graph } = layer;
  const members = new Map([[layer.node.input(), layer.product.axis]]);
  const group: ChannelGroup = { members, sources: [], sinks: [], parameters: [], entries: new Set(), exits: new Map() };
  const passage = (node: Node, axis: number) => ifDetermined(() => passageThrough(graph, node, axis));
  let isConsistent = true;
  const join = (outlet: OutletId, axis: number) => {
    isConsistent &&= (members.get(outlet) ?? axis) === axis && !graph.isOutput(outlet);
    if (!members.has(outlet)) members.set(outlet, axis);
  };

  for (const [outlet, axis] of members) {
    const maker = graph.node(outlet.node);
    const source = products.get(maker);
    const way = outlet.slot === 0 ? passage(maker, axis) : undefined;
    if (source?.product.axis === axis && (!maker.inputs[2] || source.product.bias)) {
      group.sources.push(source);
      if (maker.inputs[2]) group.parameters.push({ inlet: InletId.of(maker.id, 2), axis: -1 });
    } else if (way) {
      for (const input of way.inputs) join(maker.input(input.slot), input.axis);
      group.parameters.push(...way.parameters);
    } else group.entries.add(outlet);

    const others = graph.outlet(outlet).successors.filter((inlet) => {
      const reader = graph.node(inlet.node);
      const sink = products.get(reader);
      if (inlet.captured) return true;
      if (sink?.product.axis === axis && inlet.slot === 0) {
        group.sinks.push(sink);
        return false;
      }
      const rank = graph.fact(reader.output()).shape?.length ?? 0;
      const onward = range(rank)
        .map((index) => index - rank)
        .find((next) =>
          passage(reader, next)?.inputs.some((input) => input.slot === inlet.slot && input.axis === axis),
        );
      if (onward !== undefined) join(reader.output(), onward);
      return onward === undefined && !isOp(reader.op, "Shape", "Size");
    });
    if (others.length > 0) group.exits.set(outlet, others);
  }
  return isConsistent && !graph.isOutput(layer.node.input()) ? group : undefined;
}

/** The least group of a product's input: a Mul divides it for the products alone. */
export function groupOfInput(layer: ProductLayer, products: ReadonlyMap<Node, ProductLayer>): ChannelGroup {
  const { graph, product } = layer;
  const x = layer.node.input();
  const sinks: ProductLayer[] = [];
  const others: InletId[] = [];
  for (const inlet of graph.outlet(x).successors) {
    const sink = products.get(graph.node(inlet.node));
    if (sink?.product.axis === product.axis && inlet.slot === 0) sinks.push(sink);
    else others.push(inlet);
  }
  const members = new Map([[x, product.axis]]);
  return { members, sources: [], sinks, parameters: [], entries: new Set([x]), exits: new Map([[x, others]]) };
}

/** The least group of a convolution's result: its filters divide it, and a Mul undoes that for all its readers. */
export function groupOfResult(layer: ProductLayer): ChannelGroup | undefined {
  const { graph, node, product } = layer;
  const y = node.output();
  if (graph.isOutput(y) || (node.inputs[2] && !product.bias)) return undefined;
  return {
    members: new Map([[y, product.axis]]),
    sources: [layer],
    sinks: [],
    parameters: product.bias ? [{ inlet: InletId.of(node.id, 2), axis: -1 }] : [],
    entries: new Set(),
    exits: new Map([[y, [...graph.outlet(y).successors]]]),
  };
}
