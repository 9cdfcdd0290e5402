/** Weights of a few bits, packed into bytes from the low bits up, with a scale for each block of them. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { leadingAxes } from "../axes.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { whenConstant } from "../disputes.ts";
import { castTo, withTrailingAxes } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import { doubles, multiplyPanel, PANEL } from "../product/multiply.ts";
import { type Composition, checkCount, checkVectors, lastSize, microsoft, oneOf, refuse, signed } from "./domain.ts";

const bitsOf = (op: OpContext) => oneOf(op, "bits", [2, 4, 8]);

export function blockSizeOf(op: OpContext): number {
  const size = op.int("block_size");
  const fits = size >= 16 && Number.isInteger(Math.log2(size));
  return fits ? size : op.unsupported(`block_size is ${size}, but must be a power of 2 from 16 up`);
}

/**
 * y = A × W + bias, where W[p, j] = (B[j, p] - zero[j, b]) · scales[j, b]. The block b is ⌊p / blockSize⌋, or g_idx[p].
 * Each column j of W is one row of bytes in B.
 */
export interface BlockProduct {
  readonly k: number;
  readonly n: number;
  readonly bits: number;
  readonly blockSize: number;
  /** Blocks in a column. The last may reach beyond `k`. */
  readonly blocks: number;
  readonly columnBytes: number;
  /** "middle" stands for 2^(bits - 1). Packed ones start on a new byte for each column. */
  readonly zeroPoints: "middle" | "packed" | "float";
  /** Bytes of packed zero points for a column. */
  readonly zeroBytes: number;
  readonly shape: readonly D.Dim[];
}

export function blockProductOf(op: OpContext): BlockProduct {
  refuse(op, "weight_prepacked");
  const [k, n, bits, blockSize] = [positive(op, "K"), positive(op, "N"), bitsOf(op), blockSizeOf(op)];
  const blocks = Math.ceil(k / blockSize);
  const [columnBytes, zeroBytes] = [(blocks * blockSize * bits) / 8, Math.ceil((blocks * bits) / 8)];
  const zeroPoints = !op.has("zero_points") ? "middle" : op.dtype("zero_points") === "uint8" ? "packed" : "float";
  op.equal(lastSize(op, 0), k, (columns) => `A has ${columns} columns, but K is ${k}`);
  checkCount(op, "B", n * columnBytes);
  checkCount(op, "scales", n * blocks);
  checkCount(op, "zero_points", n * (zeroPoints === "packed" ? zeroBytes : blocks));
  checkVectors(op, n, "bias");
  if (op.has("g_idx")) op.atMost(k, op.shape("g_idx", 1)[0], (_, has) => `g_idx has ${has} values, but K is ${k}`);
  return { k, n, bits, blockSize, blocks, columnBytes, zeroPoints, zeroBytes, shape: op.shape(0).with(-1, n) };
}

/**
 * accuracy_level is the least precision that a model allows for A, so floats meet every level. Level 4 allows int8.
 * onnxruntime does not take that up with 2 bits, with zero points that are floats, or with g_idx.
 */
export function roundedBlock(op: OpContext): number | undefined {
  const hasFloatZeros = op.has("zero_points") && op.dtype("zero_points") !== "uint8";
  const isRounded = op.int("accuracy_level") === 4 && op.int("bits") > 2 && !hasFloatZeros && !op.has("g_idx");
  return isRounded ? op.int("block_size") : undefined;
}

/** Input 0 times a matrix that is dequantised one panel of columns at a time. `columnOf(j)` gives the entries of column j. */
export function multiplyByColumns(
  op: EvalContext,
  columnOf: (column: number) => (row: number) => number,
): Float64Array {
  const a = doubles(op.tensor(0));
  const [k] = op.tensor(0).shape.slice(-1);
  const [n] = op.outputShape().slice(-1);
  const rows = sizeOf(op.outputShape().slice(0, -1));
  const [panel, tile, y] = [k * PANEL, rows * PANEL, rows * n].map((size) => new Float64Array(size));
  for (let first = 0; first < n; first += PANEL) {
    const end = Math.min(first + PANEL, n);
    for (let j = first; j < end; j++) {
      const entryAt = columnOf(j);
      for (let p = 0; p < k; p++) panel[p * PANEL + j - first] = entryAt(p);
    }
    multiplyPanel(a, 0, rows, k, panel, tile);
    for (let i = 0; i < rows; i++) for (let j = first; j < end; j++) y[i * n + j] = tile[i * PANEL + j - first];
  }
  return y;
}

function multiplyBlocks(op: EvalContext): Tensor[] {
  const { k, n, bits, blockSize, blocks, columnBytes, zeroPoints, zeroBytes } = blockProductOf(op);
  const packed = op.tensor("B").numbers();
  const scales = op.tensor("scales").numbers();
  const [zeros, bias, groups] = ["zero_points", "bias", "g_idx"].map((name) =>
    op.has(name) ? op.tensor(name).numbers() : undefined,
  );
  const blockOf = Int32Array.from(range(k), (p) => groups?.[p] ?? Math.floor(p / blockSize));
  const stray = blockOf.find((block) => block < 0 || block >= blocks);
  if (stray !== undefined) op.fail(`g_idx holds ${stray}, but there are ${blocks} blocks`);
  const mask = 2 ** bits - 1;
  const field = (bytes: ArrayLike<number>, start: number, index: number) =>
    (bytes[start + ((index * bits) >> 3)] >> ((index * bits) & 7)) & mask;
  const zero = new Float64Array(blocks).fill(2 ** (bits - 1));
  const y = multiplyByColumns(op, (j) => {
    for (let b = 0; zeros && b < blocks; b++) {
      zero[b] = zeroPoints === "packed" ? field(zeros, j * zeroBytes, b) : zeros[j * blocks + b];
    }
    return (p) => (field(packed, j * columnBytes, p) - zero[blockOf[p]]) * scales[j * blocks + blockOf[p]];
  });
  return [op.result(bias ? y.map((sum, at) => sum + bias[at % n]) : y)];
}

/** The first `count` fields of the bytes along the last of `rank` axes. */
export function unpack(g: Composer, bytes: OutletId, rank: number, bits: number, count: number): OutletId {
  const shifts = Tensor.from(range(8 / bits).map((i) => 2 ** -(i * bits)));
  // As a product, because kernels have no shift by an amount that varies.
  const shifted = castTo(g, g.op("Mul", [castTo(g, g.op("Unsqueeze", [bytes, [-1]]), "float32"), shifts]), "uint8");
  const shape = [...new Array<number>(rank - 1).fill(0), Math.ceil(count / shifts.size) * shifts.size];
  return g.op("Slice", [g.op("Reshape", [g.op("BitwiseAnd", [shifted, 2 ** bits - 1]), shape]), [0], [count], [-1]]);
}

/** The elements that share a scale. Small floats may have one scale for the whole axis, which is written as 0. */
const gatheredBlockSize = (op: OpContext, length: number) =>
  isFloat(op.dtype(0)) && op.int("block_size") === 0 ? Math.max(length, 1) : blockSizeOf(op);

/** Gathers first, so that only the chosen entries are dequantised. An index that is out of range gives zeros. */
const gatherBlocks: Composition = (op, g, data, given, scales, zeros) => {
  const stored = concrete(op.shape(0));
  const inBytes = op.dtype(0) === "uint8";
  const inFloats = isFloat(op.dtype(0));
  const [axis, blocked] = ["gather_axis", "quantize_axis"].map((name) => op.axis(op.int(name), stored.length));
  const bits = inFloats ? 8 : bitsOf(op);
  const last = stored.length - 1;
  const perByte = inBytes ? 8 / bits : 1;
  if (!inBytes && !inFloats && bits !== 4) op.fail(`bits is ${bits}, but the data is ${op.dtype(0)}`);
  if (inFloats) refuse(op, "zero_points");
  if (perByte > 1 && (blocked !== last || axis === last)) {
    op.unsupported("packed bytes must be quantised along their last axis, and gathered along another");
  }
  const length = stored[blocked] * perByte;
  const size = gatheredBlockSize(op, length);
  const blocks = Math.ceil(length / size);
  const scaleShape = stored.with(blocked, blocks);
  if (inFloats) op.broadcastTo(op.shape("scales", stored.length), scaleShape);
  else op.shaped("scales", scaleShape);
  if (zeros) op.shaped("zero_points", stored.with(blocked, Math.ceil(blocks / perByte)));

  const rank = last + op.rank(1);
  const isInRange = g.op("And", [g.op("GreaterOrEqual", [given, -stored[axis]]), g.op("Less", [given, stored[axis]])]);
  const indices = g.op("Where", [isInRange, given, 0]);
  // Gather takes no 4-bit type and no 8-bit float.
  const gatherable = (x: OutletId) => (inBytes ? x : castTo(g, x, inFloats ? "float32" : "int8"));
  const pick = (x: OutletId, at: OutletId) => g.op("Gather", [x, at], { axis });
  const fields = (x: OutletId, count: number) => (perByte > 1 ? unpack(g, x, rank, bits, count) : x);
  const along = { axis: blocked < axis ? blocked : blocked + op.rank(1) - 1 };
  const rows = axis === blocked ? g.op("Div", [g.op("Mod", [indices, length]), size]) : indices;
  const spread = (x: OutletId) => {
    const wide = castTo(g, x, "float32");
    return axis === blocked ? wide : g.op("Gather", [wide, range(length).map((i) => Math.floor(i / size))], along);
  };
  const zero = zeros ? spread(fields(pick(gatherable(zeros), rows), blocks)) : inBytes ? 2 ** (bits - 1) : 0;
  const centred = g.op("Sub", [castTo(g, fields(pick(gatherable(data), indices), length), "float32"), zero]);
  const scale = spread(pick(inFloats ? g.op("Expand", [scales, scaleShape]) : scales, rows));
  const isKept = withTrailingAxes(g, isInRange, op.rank(1), last - axis);
  return [castTo(g, g.op("Where", [isKept, g.op("Mul", [centred, scale]), 0]), op.dtype("scales"))];
};

export const blockQuantised = microsoft([
  {
    type: "MatMulNBits",
    axes: (op) => leadingAxes(op, op.rank(0) - 1),
    sensitivity: "smooth",
    weightedSum: (op) => ({ terms: op.int("K"), weights: 2 }),
    roundedBlock,
    disputed: (op) => (roundedBlock(op) ? whenConstant(op) : undefined),
    ...signed(
      "A:T B:uint8 scales:T zero_points:Z? g_idx:int32? bias:T?",
      "Y:T",
      {
        K: "int!",
        N: "int!",
        bits: ["int", 4],
        block_size: "int!",
        accuracy_level: ["int", 0],
        weight_prepacked: ["int", 0],
      },
      { T: "float16 bfloat16 float32", Z: "uint8 float16 bfloat16 float32" },
    ),
    infer: (op) => [blockProductOf(op).shape],
    evaluate: multiplyBlocks,
    flops: (op) => D.product([2, op.int("K"), ...blockProductOf(op).shape]),
  },
  {
    type: "GatherBlockQuantized",
    dequantises: true,
    ...signed(
      "data:Q indices:I scales:T zero_points:Q?",
      "output:T",
      { bits: ["int", 4], block_size: ["int", 128], gather_axis: ["int", 0], quantize_axis: ["int", 1] },
      {
        Q: "int4 uint4 uint8 float4_e2m1fn float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz",
        I: "int32 int64",
      },
    ),
    compose: gatherBlocks,
  },
]);
