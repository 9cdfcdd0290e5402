/** The two ways to write a rounded matrix in ONNX: with onnxruntime's operators, and with standard ones. */
import type { Builder } from "../../analysis/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { castTo } from "../../ops/elementwise/operands.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Blocking, Rounded, ScaleType } from "./rounding.ts";

/** A matrix as it is to be stored. */
export interface Packing extends Blocking {
  readonly depth: number;
  readonly width: number;
  readonly dtype: ScaleType;
  /** Whether a product reads it, which decides its layout. */
  readonly isMultiplied: boolean;
  rounded(): Rounded;
}

/** The codes, the scales, and the zero points if there are any. */
export type Parts<T> = readonly T[];

/** Where a node is: in the main graph, in a body that holds its weights, or in a body that captures them. */
export type Place = "main" | "body" | "capturing-body";

export interface Spelling {
  /** The domains that it uses beside the standard one, each with its opset. */
  readonly imports: readonly (readonly [string, number])[];
  /** How it stores a matrix, given the usual way. */
  blocking(usual: Blocking, isLookedUp: boolean): Blocking;
  weights(packing: Packing): Parts<Weight>;
  /** x × matrix */
  multiply(g: Builder, x: OutletId, parts: Parts<OutletId>, packing: Packing, place: Place): OutletId;
  /** The columns of the matrix at these indices, along a new last axis. */
  lookUp(g: Builder, indices: OutletId, parts: Parts<OutletId>, packing: Packing): OutletId;
}

/** Lets a runtime round each block of the input to 8 bits, and multiply integers. */
const INT8_ACCURACY = 4;

export const MICROSOFT: Spelling = {
  imports: [["com.microsoft", 1]],

  /** GatherBlockQuantized in onnxruntime 1.26 misreads the zero points of an odd number of blocks, and says nothing. */
  blocking: (usual, isLookedUp) => (isLookedUp && usual.blocks % 2 === 1 ? { ...usual, zeroBytes: 0 } : usual),

  weights({ width, dtype, blockSize, blocks, codeBytes, zeroBytes, isMultiplied, rounded }) {
    const part = (type: "uint8" | ScaleType, shape: number[], name: keyof Rounded) =>
      Weight.ofRecipe(type, shape, () => new Tensor(type, shape, rounded()[name]));
    return [
      part("uint8", isMultiplied ? [width, blocks, blockSize / 2] : [width, codeBytes], "codes"),
      part(dtype, [width, blocks], "scales"),
      ...(zeroBytes > 0 ? [part("uint8", [width, zeroBytes], "zeros")] : []),
    ];
  },

  multiply(g, x, parts, { depth, width, blockSize }, place) {
    // The integer kernel of onnxruntime 1.26 gives wrong sums if its weights are captured.
    const level = place === "capturing-body" ? undefined : INT8_ACCURACY;
    const parameters = { K: depth, N: width, bits: 4, block_size: blockSize, accuracy_level: level };
    return g.op("com.microsoft.MatMulNBits", [x, ...parts], parameters);
  },

  lookUp(g, indices, [codes, scales, zeros], { depth, width, blockSize, codeBytes, isMultiplied }) {
    const table = isMultiplied ? g.op("Reshape", [codes], { shape: [width, codeBytes] }) : codes;
    const parameters = { gather_axis: 0, quantize_axis: 1, block_size: blockSize };
    const padded = g.op("com.microsoft.GatherBlockQuantized", [table, indices, scales, zeros], parameters);
    if (depth % blockSize === 0) return padded;
    // Opsets before 11 have no negative axes.
    const lastAxis = g.fact(indices).shape?.length ?? -1;
    return g.op("Slice", [padded], { starts: [0], ends: [depth], axes: [lastAxis] });
  },
};

/** [width, count]: the first `count` 4-bit fields of each of `width` equal stretches of bytes. */
function unpacked(bytes: Uint8Array, width: number, count: number): Tensor {
  const stride = bytes.length / width;
  const fields = new Uint8Array(width * count);
  for (let j = 0; j < width; j++) {
    for (let i = 0; i < count; i++) fields[j * count + i] = (bytes[j * stride + (i >> 1)] >> ((i & 1) * 4)) & 15;
  }
  return new Tensor("uint4", [width, count], fields);
}

export const STANDARD: Spelling = {
  imports: [],

  blocking: (usual) => usual,

  /** onnxruntime fuses a dequantiser with a MatMul only if that reads it directly, so a product's parts are transposed. */
  weights({ depth, width, dtype, blocks, isMultiplied, rounded }) {
    const part = (type: "uint4" | ScaleType, count: number, byColumn: () => Tensor) =>
      isMultiplied
        ? Weight.ofRecipe(type, [count, width], () => byColumn().transpose([1, 0]))
        : Weight.ofRecipe(type, [width, count], byColumn);
    return [
      part("uint4", depth, () => unpacked(rounded().codes, width, depth)),
      part(dtype, blocks, () => new Tensor(dtype, [width, blocks], rounded().scales)),
      part("uint4", blocks, () => unpacked(rounded().zeros, width, blocks)),
    ];
  },

  /**
   * onnxruntime fuses the two nodes if the axis is written as 0. In a body that can go wrong: captured weights fail to
   * load, and in 1.31 float16 gives zeros. There the same axis is written as -2.
   */
  multiply(g, x, parts, { blockSize, dtype }, place) {
    const mayFuse = place === "main" || (place === "body" && dtype === "float32");
    return g.op("MatMul", [x, g.op("DequantizeLinear", parts, { axis: mayFuse ? 0 : -2, block_size: blockSize })]);
  },

  /** It gathers first, as onnxruntime would dequantise the whole table on every run. Gather takes no 4-bit type. */
  lookUp(g, indices, [codes, scales, zeros], { blockSize, isMultiplied }) {
    const picked = [castTo(g, codes, "uint8"), scales, castTo(g, zeros, "uint8")].map((part) =>
      g.op("Gather", [isMultiplied ? g.op("Transpose", [part], { perm: [1, 0] }) : part, indices]),
    );
    return g.op("DequantizeLinear", picked, { axis: -1, block_size: blockSize });
  },
};
