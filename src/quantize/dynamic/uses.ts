/** Finds the layers that can take 8-bit weights, and says how each will use them. */
import { countWeights } from "../../../passes/census.ts";
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { SMALL } from "../../../passes/fold/growth.ts";
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Outlet } from "../../graph/node.ts";
import { isOp, isStructural, storedValue } from "../../graph/op.ts";
import type { OpContext } from "../../ops/context.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { Weight } from "../../tensor/weight.ts";
import { behindTransposes, isLookup, isMatrixTranspose } from "../constants.ts";
import type { Site } from "../form.ts";
import { Scopes } from "../scopes.ts";
import { sitesOf } from "../sites.ts";
import { filterOf, readNode } from "../weights.ts";

/** A product with fewer terms in each sum is no layer, but something like a change of coordinates. */
const MIN_TERMS = 8;

/** With a side shorter than this, quantising the input takes as long as multiplying bytes saves. */
const NARROW = 32;

/** A narrow product that has under this share of a model's weights, such as a classifier's head, computes in floats. */
const MINOR_SHARE = 0.5;

/** A sum of more products of bytes could overflow 32 bits. */
const MAX_TERMS = 2 ** 17;

/** One weight of a layer. */
export interface Operand {
  readonly slot: number;
  /** The initializer, which may lie outside the layer's graph. */
  readonly source: Site;
  readonly weight: Weight;
  /** Whether a Transpose lies between the initializer and the layer. */
  readonly isTransposed: boolean;
  /** The weight as a matrix or a filter, with one scale for each of its output channels. */
  readonly matrix: Filter;
  /** What the matrix multiplies, where that is known: the layer's first input, or the state of a recurrent layer. */
  readonly multiplies?: "input" | "state";
}

export interface Use extends Site {
  /**
   * - `product`: a MatMul or a Gemm that multiplies bytes.
   * - `lstm`: an LSTM that does.
   * - `lookup`: a Gather that takes rows of bytes, and scales only those.
   * - `stored`, `convolution`: the node computes in float32, on weights that are scaled back when the model is loaded.
   */
  readonly kind: "product" | "lstm" | "lookup" | "stored" | "convolution";
  readonly operands: readonly Operand[];
}

/** Whether bytes and their scales save so much that the optimiser would not fold them back into floats. */
const savesEnough = (matrix: Filter) => 3 * matrix.weight.size - 4 * channelCount(matrix, "output") > SMALL;

/** The weight with the axes before `axis` as its rows, each of which has a scale. */
const byRows = (weight: Weight, axis: number): Filter => ({
  weight: weight.reshape([sizeOf(weight.shape.slice(0, axis)), sizeOf(weight.shape.slice(axis))]),
  groups: 1,
  rows: "output",
});

export class Uses {
  readonly all: Use[] = [];
  private readonly scopes: Scopes;
  private readonly weightBytes: number;
  /** How many inputs of nodes, and outputs of graphs, read each initializer. */
  private readonly readCounts = new Map<Outlet, number>();

  constructor(model: Model) {
    this.scopes = new Scopes(model);
    this.weightBytes = countWeights(model).bytes;
    const sites = sitesOf(model);
    for (const site of sites) {
      const use = this.useAt(site);
      if (use) this.all.push(use);
      const { graph, node } = site;
      const returned = node.outputs.flatMap(({ id }) => (graph.isOutput(id) ? [id] : []));
      const read = isMatrixTranspose(site) ? returned : [...node.inputs, ...returned];
      for (const outlet of read) {
        const origin = outlet && behindTransposes(this.scopes, graph, outlet).origin;
        const key = origin?.graph.outlet(origin.outlet);
        if (key) this.readCounts.set(key, (this.readCounts.get(key) ?? 0) + 1);
      }
    }
  }

  /** Whether a layer is so small that it loses accuracy and saves nothing to speak of. */
  isTiny({ operands: [{ weight, matrix }] }: Use): boolean {
    return !savesEnough(matrix) && weight.byteLength < MINOR_SHARE * this.weightBytes;
  }

  /** Those of these layers that gain something. A layer that computes in floats gains only if its float weights go. */
  worthwhile(uses: readonly Use[]): Use[] {
    const counts = new Map<Outlet, number>();
    const keyOf = ({ source }: Operand) => source.node.outputs[0];
    for (const key of uses.flatMap(({ operands }) => operands.map(keyOf))) counts.set(key, (counts.get(key) ?? 0) + 1);
    const isFreed = (operand: Operand) => counts.get(keyOf(operand)) === this.readCounts.get(keyOf(operand));
    return uses.filter(({ kind, operands }) => kind === "product" || kind === "lstm" || operands.some(isFreed));
  }

  /** The float32 initializer of two or more axes at an input. */
  private weightAt({ graph, node }: Site, slot: number) {
    const input = node.inputs[slot];
    if (!input) return undefined;
    const { origin, isTransposed } = behindTransposes(this.scopes, graph, input);
    const source = { graph: origin.graph, node: origin.graph.node(origin.outlet.node) };
    const stored = isStructural(source.node.op, "Initializer") ? storedValue(source.node.op) : undefined;
    const weight = stored?.sparse ? undefined : stored?.weight;
    if (weight?.dtype !== "float32" || weight.shape.length < 2 || weight.size === 0) return undefined;
    return { slot, source, weight, isTransposed };
  }

  /** The weights at these inputs, with a scale for each index of the axes before `axis`, which may count from the end. */
  private rowsAt(site: Site, slots: readonly number[], axis: number): Operand[] {
    return slots.flatMap((slot) => {
      const found = this.weightAt(site, slot);
      const matrix = found && !found.isTransposed ? byRows(found.weight, axis) : undefined;
      return found && matrix && savesEnough(matrix) ? [{ ...found, matrix }] : [];
    });
  }

  private productAt(site: Site, op: OpContext): Operand | undefined {
    const found = this.weightAt(site, 1);
    if (found?.weight.shape.length !== 2) return undefined;
    const isTransposed = found.isTransposed !== (isOp(site.node.op, "Gemm") && op.flag("transB"));
    const matrix: Filter = { weight: found.weight, groups: 1, rows: isTransposed ? "output" : "input" };
    return channelCount(matrix, "input") < MIN_TERMS ? undefined : { ...found, matrix, multiplies: "input" };
  }

  private kindOfProduct({ weight, matrix }: Operand): Use["kind"] {
    const isMinor = Math.min(...weight.shape) < NARROW && weight.byteLength < MINOR_SHARE * this.weightBytes;
    return (isMinor && savesEnough(matrix)) || channelCount(matrix, "input") > MAX_TERMS ? "stored" : "product";
  }

  private useAt(site: Site): Use | undefined {
    const { node } = site;
    const op = isStructural(node.op) ? undefined : readNode(site);
    if (!op) return undefined;
    const as = (kind: Use["kind"], operands: readonly Operand[]) =>
      operands.length > 0 ? { ...site, kind, operands } : undefined;
    if (isOp(node.op, "MatMul", "Gemm")) {
      const operand = this.productAt(site, op);
      return operand ? as(this.kindOfProduct(operand), [operand]) : as("stored", this.rowsAt(site, [0, 1], -1));
    }
    if (isOp(node.op, "LSTM", "GRU", "RNN")) {
      const operands = this.rowsAt(site, [1, 2], -1).map((found): Operand => {
        if (found.slot === 1) return { ...found, multiplies: "input" };
        // Each direction has a state of its own.
        return { ...found, multiplies: "state", matrix: { ...found.matrix, groups: found.weight.shape[0] } };
      });
      // DynamicQuantizeLSTM has no `layout`, and tgc has no kernel for it with `sequence_lens`.
      const hasKernel = isOp(node.op, "LSTM") && !op.has("sequence_lens") && op.int("layout", 0) === 0;
      return as(hasKernel && operands.length === 2 ? "lstm" : "stored", operands);
    }
    if (isOp(node.op, "Einsum")) return as("stored", this.rowsAt(site, [...node.inputs.keys()], -1));
    if (isOp(node.op, "ConvTranspose")) return as("convolution", this.rowsAt(site, [1], 1));
    if (isOp(node.op, "Conv")) {
      const asFilter = (found: Operand): Operand => ({
        ...found,
        matrix: present(filterOf(site)),
        multiplies: "input",
      });
      return as("convolution", this.rowsAt(site, [1], 1).map(asFilter));
    }
    return isLookup(site) ? as("lookup", this.rowsAt(site, [0], 1)) : undefined;
  }
}
