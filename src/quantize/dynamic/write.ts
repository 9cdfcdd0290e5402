/** Replaces layers by the nodes that use their weights in bytes. */
import { present } from "../../errors.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { NameBook } from "../../graph/naming.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { graphsOf, isOp } from "../../graph/op.ts";
import type { Parameters } from "../../ops/definition.ts";
import { createOp } from "../../ops/registry.ts";
import { makeOp } from "../../ops/spell.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Site } from "../form.ts";
import { type Located, Scopes } from "../scopes.ts";
import { copyWithSites } from "../sites.ts";
import { readNode } from "../weights.ts";
import type { Table } from "./tables.ts";
import type { Operand, Use } from "./uses.ts";

const MICROSOFT = "com.microsoft";

/** The slot of DynamicQuantizeLSTM's first scale, which follows all the inputs that LSTM may have. */
const LSTM_SCALES = 8;

function swapLastAxes(weight: Weight): Weight {
  const { dtype, shape } = weight;
  const perm = [...range(shape.length - 2), shape.length - 1, shape.length - 2];
  const swapped = perm.map((axis) => shape[axis]);
  return Weight.ofRecipe(dtype, swapped, () => weight.tensor().transpose(perm).copy());
}

class Writer {
  readonly model: Model;
  private readonly find: (site: Site) => Site;
  private readonly scopes: Scopes;
  private readonly names: NameBook;
  /** What has been made of each table, by the suffix of its name. */
  private readonly made = new Map<Table, Map<string, Located>>();
  private readonly quantised = new Map<Outlet, Located[]>();
  /** The tables that a layer reads as the float weight lies. */
  private readonly upright: ReadonlySet<Table>;

  constructor(
    original: Model,
    uses: readonly Use[],
    private readonly tables: ReadonlyMap<Operand, Table>,
  ) {
    ({ model: this.model, find: this.find } = copyWithSites(original));
    this.scopes = new Scopes(this.model);
    this.names = new NameBook(this.model);
    const others = uses.filter(({ kind }) => kind !== "product" && kind !== "lstm");
    this.upright = new Set(others.flatMap(({ operands }) => operands.map((operand) => this.tableOf(operand))));
    for (const use of uses) {
      const site = this.find(use);
      if (use.kind === "product") this.writeProduct(site, use);
      else if (use.kind === "lookup") this.writeLookup(site, use.operands[0]);
      else if (use.kind === "lstm") this.writeLstm(site, use.operands);
      else for (const operand of use.operands) this.writeStored(site, operand);
    }
  }

  private tableOf(operand: Operand): Table {
    return present(this.tables.get(operand));
  }

  private add(graph: Model, stem: string, type: string, inputs: OutletId[], attributes: Parameters = {}): OutletId {
    const name = this.names.derive(stem, `_${type}`);
    return graph.addNode(name, makeOp(type, attributes, this.model.opsets.get("")), inputs).output();
  }

  /** A value that is made from a table just once, beside the float weight, as `reader` sees it. */
  private shared(reader: Model, operand: Operand, suffix: string, make: (home: Model, name: string) => OutletId) {
    const table = this.tableOf(operand);
    const bySuffix = this.made.get(table) ?? new Map<string, Located>();
    this.made.set(table, bySuffix);
    const { graph, node } = this.find(operand.source);
    const value = bySuffix.get(suffix) ?? { graph, outlet: make(graph, this.names.derive(node.label, suffix)) };
    bySuffix.set(suffix, value);
    return this.scopes.bringInto(reader, value);
  }

  private bytes(reader: Model, operand: Operand): OutletId {
    return this.shared(reader, operand, "_int8", (home, name) =>
      home.addConstant(name, this.tableOf(operand).bytes().reshape(operand.weight.shape)),
    );
  }

  /** A tied embedding is stored once, and a runtime transposes it for the product as it loads the model. */
  private transposedBytes(reader: Model, operand: Operand): OutletId {
    const table = this.tableOf(operand);
    return this.shared(reader, operand, "_int8_transposed", (home, name) =>
      this.upright.has(table) && operand.weight.shape.length === 2
        ? this.add(home, name, "Transpose", [this.bytes(home, operand)], { perm: [1, 0] })
        : home.addConstant(name, swapLastAxes(table.bytes().reshape(operand.weight.shape))),
    );
  }

  private scales(reader: Model, operand: Operand, shape: readonly number[]): OutletId {
    const scales = present(this.tableOf(operand).scales);
    return this.shared(reader, operand, `_scale_${shape.join("x")}`, (home, name) =>
      home.addConstant(name, Tensor.from(scales, shape)),
    );
  }

  /** The scales in a shape that broadcasts against the weight. */
  private spreadScales(reader: Model, operand: Operand): OutletId {
    const { rows, weight } = this.tableOf(operand).matrix;
    const { shape } = operand.weight;
    if (rows === "input") return this.scales(reader, operand, shape.slice(1));
    const isRowAxis = (axis: number) => sizeOf(shape.slice(0, axis)) < weight.shape[0];
    return this.scales(
      reader,
      operand,
      shape.map((extent, axis) => (isRowAxis(axis) ? extent : 1)),
    );
  }

  /** The bytes, the scale and the zero point of a tensor. All its readers share them, in whichever graph they are. */
  private quantise(reader: Model, input: OutletId): OutletId[] {
    const { graph, outlet } = this.scopes.originOf(reader, input);
    const source = graph.outlet(outlet);
    if (!this.quantised.has(source)) {
      const names = ["_uint8", "_scale", "_zero_point"].map((suffix) =>
        this.names.derive(present(source.name), suffix),
      );
      const op = makeOp("DynamicQuantizeLinear", {}, this.model.opsets.get(""));
      const { outputs } = graph.addNode(names[0], op, [outlet], names);
      this.quantised.set(
        source,
        outputs.map(({ id }) => ({ graph, outlet: id })),
      );
    }
    return present(this.quantised.get(source)).map((value) => this.scopes.bringInto(reader, value));
  }

  /** `main` takes the layer's name, and `result` that of its output. */
  private replace({ graph, node }: Site, main: OutletId, result: OutletId): void {
    Object.assign(graph.node(main.node), { name: node.name, notes: node.notes });
    const { name, given, declared } = node.outputs[0];
    Object.assign(graph.outlet(result), { name, given, declared });
    graph.reroute(node.output(), result);
  }

  /** cast(MatMulInteger(x, w)) × (x's scale × w's scales) + bias. Onnxruntime fuses just this pattern into one kernel. */
  private writeProduct(site: Site, use: Use): void {
    const { graph, node } = site;
    const [operand] = use.operands;
    const op = present(readNode(use));
    const isGemm = isOp(node.op, "Gemm");
    const add = (type: string, inputs: OutletId[], attributes?: Parameters) =>
      this.add(graph, node.label, type, inputs, attributes);
    const times = (x: OutletId, name: "alpha" | "beta") => {
      const factor = isGemm ? op.float(name) : 1;
      if (factor === 1) return x;
      return add("Mul", [x, graph.addConstant(this.names.derive(node.label, `_${name}`), Tensor.scalar(factor))]);
    };
    const [bytes, scale, zero] = this.quantise(graph, node.input());
    const x = isGemm && op.flag("transA") ? add("Transpose", [bytes], { perm: [1, 0] }) : bytes;
    const w = operand.matrix.rows === "input" ? this.bytes(graph, operand) : this.transposedBytes(graph, operand);
    const columns = present(this.tableOf(operand).scales).length;
    const sums = add("MatMulInteger", [x, w, zero]);
    const factors = add("Mul", [scale, times(this.scales(graph, operand, [columns]), "alpha")]);
    const product = add("Mul", [add("Cast", [sums], { to: "float32" }), factors]);
    const bias = isGemm && op.float("beta") !== 0 ? node.inputs[2] : undefined;
    this.replace(site, sums, bias ? add("Add", [product, times(bias, "beta")]) : product);
  }

  private writeLookup(site: Site, operand: Operand): void {
    const { graph, node } = site;
    const take = (table: OutletId) => this.add(graph, node.label, "Gather", [table, node.input(1)]);
    const rows = take(this.bytes(graph, operand));
    const spread = this.spreadScales(graph, operand);
    const scales = this.tableOf(operand).matrix.rows === "output" ? take(spread) : spread;
    const floats = this.add(graph, node.label, "Cast", [rows], { to: "float32" });
    this.replace(site, rows, this.add(graph, node.label, "Mul", [floats, scales]));
  }

  /** Onnxruntime folds a Cast and a Mul as it loads the model, but would compute a DequantizeLinear in every run. */
  private writeStored({ graph, node }: Site, operand: Operand): void {
    const floats = this.shared(graph, operand, "_rounded", (home, name) => {
      const unscaled = this.add(home, name, "Cast", [this.bytes(home, operand)], { to: "float32" });
      return this.add(home, name, "Mul", [unscaled, this.spreadScales(home, operand)]);
    });
    const oriented = operand.isTransposed
      ? this.add(graph, node.label, "Transpose", [floats], { perm: [1, 0] })
      : floats;
    graph.addEdge(oriented, InletId.of(node.id, operand.slot));
  }

  private writeLstm({ graph, node }: Site, operands: readonly Operand[]): void {
    const inputs = range(LSTM_SCALES).map((slot) => node.inputs[slot]);
    for (const operand of operands) {
      const perColumn = operand.weight.shape.slice(0, 2);
      const zeros = (home: Model, name: string) => home.addConstant(name, Tensor.zeros(perColumn, "int8"));
      inputs[operand.slot] = this.transposedBytes(graph, operand);
      inputs.push(this.scales(graph, operand, perColumn), this.shared(graph, operand, "_zero_point", zeros));
    }
    for (const [slot, source] of inputs.entries()) graph.addEdge(source, InletId.of(node.id, slot));
    node.op = asQuantisedLstm(node, operands[1].weight.shape[2]);
    if (!this.model.opsets.has(MICROSOFT)) for (const { opsets } of graphsOf(this.model)) opsets.set(MICROSOFT, 1);
  }
}

function asQuantisedLstm({ op }: Node, hiddenSize: number) {
  const attributes = new Map(op.attributes).set("hidden_size", { kind: "int", value: hiddenSize });
  attributes.delete("layout");
  return createOp({ domain: MICROSOFT, type: "DynamicQuantizeLSTM", version: 1, attributes });
}

/** A copy of the model with these layers, given in the order in which they run, in bytes. Its facts are stale. */
export const writeDynamic = (model: Model, uses: readonly Use[], tables: ReadonlyMap<Operand, Table>): Model =>
  new Writer(model, uses, tables).model;
