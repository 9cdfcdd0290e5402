/** Writes QuantizeLinear and DequantizeLinear nodes into a copy of the measured model. */
import { present } from "../../errors.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import type { Parameters } from "../../ops/definition.ts";
import { makeOp } from "../../ops/spell.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Weight } from "../../tensor/weight.ts";
import { type Located, Scopes } from "../scopes.ts";
import { copyWithSites } from "../sites.ts";
import { filterOf } from "../weights.ts";
import type { Grid } from "./grids.ts";
import { type StaticLayer, type StoredWeight, termsOf } from "./layers.ts";
import type { ByteWeight } from "./parameters.ts";
import { nodesLeadingTo, place } from "./placement.ts";

export interface IntegerParameters {
  /** Of the layer's input. */
  readonly grid: Grid;
  readonly bias?: Weight;
}

/** All that measuring has decided. It holds for any choice of layers. */
export interface Measured {
  readonly model: Model;
  readonly grids: ReadonlyMap<Outlet, Grid>;
  readonly weights: ReadonlyMap<StoredWeight, ByteWeight>;
  /** The layers that integer kernels compute, each with its int32 bias. Of the others, only the weights are bytes. */
  readonly integers: ReadonlyMap<StaticLayer, IntegerParameters>;
}

/** In a layer with shorter sums, the scales of the bias would add much to the size, so the graph computes them. */
const MIN_TERMS_FOR_STORED_SCALES = 256;

interface RoundedForms {
  readonly bytes: OutletId;
  /** The bytes through a DequantizeLinear. */
  readonly rounded: OutletId;
  /** The same floats from plain arithmetic, which no runtime takes as a sign that it may quantise the reader. */
  readonly plain: OutletId;
}

class Writer {
  readonly copy: ReturnType<typeof copyWithSites>;
  private readonly scopes: Scopes;
  private readonly stored = new Map<StoredWeight, { bytes: Located; scales: Located }>();
  /** The zero points of weights, which all with as many channels share. onnxruntime's QGemm cannot do without them. */
  private readonly zeros = new Map<number, Located>();

  constructor(private readonly measured: Measured) {
    this.copy = copyWithSites(measured.model);
    this.scopes = new Scopes(this.copy.model);
  }

  private add(
    graph: Model,
    name: string,
    type: string,
    inputs: readonly (OutletId | Tensor | Weight)[],
    attributes: Parameters = {},
  ): OutletId {
    const sources = inputs.map((input, slot) =>
      "slot" in input ? input : graph.addConstant(`${name}_${slot}`, input),
    );
    return graph.addNode(name, makeOp(type, attributes, this.copy.model.opsets.get("")), sources).output();
  }

  /** Where a value of the measured model is in the copy. */
  private locate({ graph, outlet }: Located): Located {
    const twin = this.copy.find({ graph, node: graph.node(outlet.node) });
    return { graph: twin.graph, outlet: twin.node.output(outlet.slot) };
  }

  /** Quantises an activation. Compacting drops the forms that get no reader. */
  private round({ graph, outlet }: Located, { scale, zero }: Grid): RoundedForms {
    const { name } = graph.outlet(outlet);
    const grid = [
      graph.addConstant(`${name}_scale`, Tensor.scalar(scale)),
      graph.addConstant(`${name}_zero_point`, Tensor.scalar(zero, "uint8")),
    ];
    const bytes = this.add(graph, `${name}_quantized`, "QuantizeLinear", [outlet, ...grid]);
    const steps = this.add(graph, `${name}_steps`, "Cast", [bytes], { to: "float32" });
    const centred = this.add(graph, `${name}_centred`, "Sub", [steps, Tensor.scalar(zero)]);
    return {
      bytes,
      rounded: this.add(graph, `${name}_dequantized`, "DequantizeLinear", [bytes, ...grid]),
      plain: this.add(graph, `${name}_rounded`, "Mul", [centred, grid[0]]),
    };
  }

  /** `products` are the integer layers, and `lowered` all those whose weights become bytes. */
  writeActivations(original: Model, products: ReadonlySet<Node>, lowered: ReadonlySet<Node>): void {
    const gridOf = (outlet: OutletId) => this.measured.grids.get(original.outlet(outlet));
    const { inBytes, alsoInBytes, joins } = place(original, products, (outlet) => gridOf(outlet) !== undefined);
    const beforeFloats = nodesLeadingTo(
      original,
      (node) => !lowered.has(node) && !!filterOf({ graph: original, node }),
    );
    for (const outlet of [...inBytes.keys(), ...alsoInBytes]) {
      const x = this.locate({ graph: original, outlet });
      const { bytes, rounded, plain } = this.round(x, present(gridOf(inBytes.get(outlet) ?? outlet)));
      const sourceFor = (reader: Node, slot: number) => {
        if (joins.has(reader) || (products.has(reader) && slot === 0)) return rounded;
        if (!inBytes.has(outlet)) return x.outlet;
        if (isOp(reader.op, "Shape", "Size")) return bytes;
        return beforeFloats.has(reader) && !reader.outputs.some(({ id }) => inBytes.has(id)) ? plain : rounded;
      };
      for (const { node, slot, captured } of original.outlet(outlet).successors) {
        const reader = original.node(node);
        const { id } = this.copy.find({ graph: original, node: reader }).node;
        x.graph.addEdge(sourceFor(reader, slot), captured ? InletId.capture(id, slot) : InletId.of(id, slot));
      }
      // With no inlets, this moves only the graph's outputs.
      if (inBytes.has(outlet)) x.graph.reroute(x.outlet, rounded, []);
    }
  }

  /** A weight's bytes and scales, which are stored where its floats were, and so only once. */
  private bytesOf(graph: Model, stored: StoredWeight): { bytes: OutletId; scales: OutletId } {
    let parts = this.stored.get(stored);
    if (!parts) {
      const home = this.locate(stored.origin);
      const { name } = home.graph.outlet(home.outlet);
      const { bytes, scales } = present(this.measured.weights.get(stored));
      const scaleTensor = Tensor.from(scales, stored.axis === undefined ? [] : [scales.length]);
      parts = {
        bytes: { graph: home.graph, outlet: home.graph.addConstant(`${name}_quantized`, bytes) },
        scales: { graph: home.graph, outlet: home.graph.addConstant(`${name}_scale`, scaleTensor) },
      };
      this.stored.set(stored, parts);
    }
    return { bytes: this.scopes.bringInto(graph, parts.bytes), scales: this.scopes.bringInto(graph, parts.scales) };
  }

  private zerosOf(graph: Model, channels: number): OutletId {
    const { model } = this.copy;
    const zeros = this.zeros.get(channels) ?? {
      graph: model,
      outlet: model.addConstant(`zero_points_${channels}`, Tensor.zeros([channels], "int8")),
    };
    this.zeros.set(channels, zeros);
    return this.scopes.bringInto(graph, zeros);
  }

  /** Only the rows that are looked up are dequantised. */
  writeLookUp(layer: StaticLayer): void {
    const { graph, node } = this.copy.find(layer);
    const { bytes, scales } = this.bytesOf(graph, layer.stored);
    const { shape } = layer.stored.weight;
    const { name = node.label } = node.outputs[0];
    const column = Tensor.from(BigInt64Array.from(shape, (size, axis) => BigInt(axis === 0 ? size : 1)));
    const table = this.add(graph, `${name}_scale_table`, "Reshape", [scales, column]);
    const rows = this.add(graph, `${name}_quantized`, "Gather", [bytes, node.input(1)]);
    const floats = this.add(graph, `${name}_unscaled`, "DequantizeLinear", [rows, Tensor.scalar(1)]);
    const rowScales = this.add(graph, `${name}_scales`, "Gather", [table, node.input(1)]);
    graph.reroute(node.output(), this.add(graph, name, "Mul", [floats, rowScales]));
  }

  writeWeight(layer: StaticLayer): void {
    const { graph, node } = this.copy.find(layer);
    const { stored, isTransposed, product } = layer;
    const { bytes, scales } = this.bytesOf(graph, stored);
    const name = `${node.label}_weight`;
    const operands = [
      isTransposed ? this.add(graph, `${name}_transposed`, "Transpose", [bytes], { perm: [1, 0] }) : bytes,
      scales,
      stored.axis === undefined ? Tensor.scalar(0, "int8") : this.zerosOf(graph, stored.weight.shape[stored.axis]),
    ];
    const axis = isTransposed ? 1 : stored.axis;
    graph.addEdge(this.add(graph, name, "DequantizeLinear", operands, { axis }), InletId.of(node.id, layer.slot));

    const integer = this.measured.integers.get(layer);
    if (!integer?.bias || !product?.bias) return;
    const { scale } = integer.grid;
    const biasScales =
      termsOf(product) < MIN_TERMS_FOR_STORED_SCALES
        ? this.add(graph, `${node.label}_bias_scale`, "Mul", [scales, Tensor.scalar(scale)])
        : Tensor.from(present(this.measured.weights.get(stored)).scales.map((own) => own * scale));
    const bias = this.add(graph, `${node.label}_bias`, "DequantizeLinear", [integer.bias, biasScales], {
      axis: integer.bias.shape.length - 1,
    });
    const adder = this.copy.find({ graph: layer.graph, node: product.bias.node }).node;
    graph.addEdge(bias, InletId.of(adder.id, product.bias.slot));
  }
}

export function write(measured: Measured, layers: readonly StaticLayer[]): Model {
  const writer = new Writer(measured);
  const integers = layers.filter((layer) => measured.integers.has(layer));
  const lowered = new Set(layers.map(({ node }) => node));
  const products = new Set(integers.map(({ node }) => node));
  for (const graph of new Set(integers.map((layer) => layer.graph))) writer.writeActivations(graph, products, lowered);
  for (const layer of layers) {
    if (isOp(layer.node.op, "Gather")) writer.writeLookUp(layer);
    else writer.writeWeight(layer);
  }
  return writer.copy.model;
}
