/** Finds the nodes that multiply by a constant matrix or look up its columns, and the weight behind each. */
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { permOf } from "../../ops/layout/views.ts";
import { movesInput } from "../../ops/traits.ts";
import { DTYPES, type DType, isFloat } from "../../tensor/dtype.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { Site } from "../form.ts";
import { Scopes } from "../scopes.ts";
import { sitesOf } from "../sites.ts";
import { readNode } from "../weights.ts";
import { Matrix } from "./matrix.ts";

/** A MatMul or Gemm by a matrix, or a Gather of embeddings, each of which is a column of the matrix. */
export interface Use extends Site {
  readonly kind: "product" | "lookup";
  /** The type in which the node reads the matrix. */
  readonly dtype: DType;
  readonly matrix: Matrix;
  /** The constant that holds the weight. */
  readonly source: Node;
}

export const isProduct = ({ kind }: Use): boolean => kind === "product";

export interface Uses {
  /** In the order in which they run. */
  readonly uses: readonly Use[];
  /** Products by a large constant that is not a matrix on the right. */
  readonly others: readonly Site[];
  /** For each constant, how many inputs of nodes read it, directly or by way of casts, transposes and captures. */
  readonly readerCounts: ReadonlyMap<Node, number>;
}

/** A constant, and whether a value that comes from it has been transposed. */
interface Origin {
  readonly node: Node;
  readonly weight: Weight;
  readonly isTransposed: boolean;
}

const isWideFloat = (dtype: DType | undefined) => dtype !== undefined && isFloat(dtype) && DTYPES[dtype].bits >= 16;

/** Whether a node passes a constant on, at most transposed or in another float type. */
function passesOn({ graph, node }: Site): boolean {
  if (!isOp(node.op, "Cast")) return isOp(node.op, "Identity", "Transpose");
  return isWideFloat(graph.fact(node.output()).dtype);
}

/** A table with fewer rows, such as one of token types, saves little, and every input meets its errors. */
const MIN_EMBEDDINGS = 16;

/** A smaller constant, such as the frequencies of rotary positions, is not worth a note. */
const MIN_NOTED_WEIGHTS = 256;

export function findUses(model: Model): Uses {
  const scopes = new Scopes(model);
  const origins = new Map<Node, Origin>();
  const uses: Use[] = [];
  const others: Site[] = [];
  const readerCounts = new Map<Node, number>();

  const originOf = (inner: Model, value: OutletId) => {
    const { graph, outlet } = scopes.originOf(inner, value);
    return origins.get(graph.node(outlet.node));
  };

  for (const site of sitesOf(model)) {
    const { graph, node } = site;
    const operands = node.inputs.map((input) => input && originOf(graph, input));
    const op = operands.some(Boolean) ? readNode(site) : undefined;
    const [first, second] = operands;
    if (op && first && passesOn(site)) {
      const isTurned = isOp(node.op, "Transpose") && permOf(op)[0] === 1;
      origins.set(node, { ...first, isTransposed: first.isTransposed !== isTurned });
      continue;
    }
    const constant = node.outputs.length === 1 ? node.outputs[0].fact.constant : undefined;
    if (constant && constant.size > 0 && isWideFloat(constant.dtype)) {
      origins.set(node, { node, weight: constant, isTransposed: false });
    }
    for (const origin of operands) if (origin) readerCounts.set(origin.node, (readerCounts.get(origin.node) ?? 0) + 1);
    if (!op) continue;

    const useOf = (kind: Use["kind"], origin: Origin | undefined, isTurned: boolean, factor = 1): Use | undefined => {
      const { dtype } = graph.fact(node.input(kind === "product" ? 1 : 0));
      if (!dtype || origin?.weight.shape.length !== 2) return undefined;
      const matrix = new Matrix(origin.weight, origin.isTransposed !== isTurned, factor);
      return { ...site, kind, dtype, matrix, source: origin.node };
    };
    if (isOp(node.op, "MatMul", "Gemm")) {
      const isGemm = isOp(node.op, "Gemm");
      const use = useOf("product", second, isGemm && op.flag("transB"), isGemm ? op.float("alpha") : 1);
      if (use) uses.push(use);
      else if (((first ?? second)?.weight.size ?? 0) >= MIN_NOTED_WEIGHTS) others.push(site);
    } else if (isOp(node.op, "Gather") && [0, -2].includes(op.int("axis"))) {
      const use = useOf("lookup", first, true);
      if (use && use.matrix.width >= MIN_EMBEDDINGS && !givesRotations(use)) uses.push(use);
    }
  }
  return { uses, others, readerCounts };
}

/**
 * Whether a table holds the sines or cosines of rotary positions, which are not learnt, and which every layer reads.
 * Its entries for position 0 are those of the angle 0, and what is looked up multiplies an activation.
 */
function givesRotations({ graph, node, matrix }: Use): boolean {
  const reached = new Set([node]);
  let multiplies = false;
  for (const { outputs } of reached) {
    for (const inlet of outputs.flatMap(({ successors }) => successors)) {
      const reader = graph.node(inlet.node);
      if (movesInput(reader.op, inlet.slot) || isOp(reader.op, "Cast")) reached.add(reader);
      multiplies ||= reader.op.type === "RotaryEmbedding";
      multiplies ||= isOp(reader.op, "Mul") && reader.sources().every((source) => !graph.fact(source).constant);
    }
  }
  if (!multiplies) return false;
  const [{ values, rows }] = matrix.tiles();
  return new Set(values.subarray(0, rows)).size <= 2;
}
