/** The bounds that keep any file from exhausting time or memory. docs/reference/limits.md states them. */
import { TgcError } from "./errors.ts";

/** Unlike an unsupported op, this is not worked around: the whole model is refused. */
export class LimitError extends TgcError {
  override name = "LimitError";
}

/** Of a model, with its inputs, constants and bodies. Those of a function count for each call. */
export const MAX_NODES = 1_000_000;

/** The bytes of JavaScript heap that a node takes while its model is optimised. */
export const HEAP_PER_NODE = 6000;

/** Messages in an ONNX file, or values in a JSON one. Each becomes an object, however few bytes it takes. */
export const MAX_RECORDS = 16_000_000;

/** Of a JSON file. It is parsed as one string, and JavaScript has none much longer. */
export const MAX_JSON_BYTES = 500_000_000;

/** Integers or strings in one field of an ONNX file. A longer JavaScript array would end the process. */
export const MAX_LIST_LENGTH = 100_000_000;

/** Bodies and function calls inside one another. */
export const MAX_NESTING = 64;

/** How often one analysis may go through one body. The rounds of loops inside loops multiply. */
export const MAX_BODY_ROUNDS = 2048;

/** A body of more nodes than this gets fewer rounds, so that its refusal is quick too. */
export const LARGE_BODY = 250;
export const MAX_LARGE_BODY_ROUNDS = 256;

export const MAX_RANK = 64;

/** Of one tensor in memory. */
export const MAX_ELEMENTS = 2 ** 31 - 1;

/** Of the dense tensor that a sparse one stands for, which a file of a few bytes can ask for. */
export const MAX_SPARSE_ELEMENTS = 2 ** 28;

/** Strings lie on the JavaScript heap, and filling that ends the process. */
export const MAX_STRINGS = 2 ** 25;

/** The bytes of heap that a short string takes, with its place in a tensor. */
export const HEAP_PER_STRING = 80;

/** Of an .npz file that tgc writes. A plain zip archive counts its entries in 16 bits, and its bytes in 32. */
export const MAX_NPZ_ARRAYS = 65_535;
export const MAX_NPZ_BYTES = 4_000_000_000;

/** The terms of a symbolic size, and the characters of its canonical text. */
export const MAX_TERMS = 500;
export const MAX_EXPRESSION_LENGTH = 20_000;

/** The operations that one fold may spend, other than on elementwise and layout ops. */
export const MAX_FOLD_WORK = 2 ** 25;

/** The bytes of a weight in a data file that a fold may rewrite. Writing it holds a few copies in memory. */
export const MAX_FOLDED_BYTES = 200_000_000;

export function checkLimit(count: number, limit: number, what: string): void {
  if (count > limit) throw new LimitError(`${what} is over the limit of ${limit}`);
}
