/**
 * Every product is sum[batch, row, column] = Σ left[batch, row, term] * right[batch, column, term]. Its operands are read
 * as quads, which are four consecutive terms. What a row, a column and a term are is up to the operands, so that one pair
 * of kernels serves matrices, convolutions, bytes and 4-bit weights.
 */
import type { Dim } from "../../../dims/index.ts";
import type { Shader } from "../wgsl/shader.ts";

export interface Arithmetic {
  readonly quad: string;
  readonly sum: string;
  dot(k: Shader, left: string, right: string): string;
  /** A quad of ones. With it, `finish` also gets the totals of the row and of the column. */
  readonly ones?: string;
}

export interface Operand {
  /**
   * The body of a function of the i32s `batch`, `line` and `term`, where `line` is a row or a column. It returns the quad
   * from `term` on, which is a multiple of 4 below the depth. Terms from the depth on must be 0.
   */
  quad(k: Shader): string;
  /** Whether a line's terms are neighbours in memory. If not, the same term of neighbouring lines is taken to be. */
  readonly isAlongTerms: boolean;
}

export interface Product {
  readonly name: string;
  readonly arithmetic: Arithmetic;
  readonly batches: Dim;
  readonly rows: Dim;
  readonly columns: Dim;
  readonly depth: Dim;
  readonly left: Operand;
  readonly right: Operand;
  /**
   * For the kernel that takes a row at a time: a quicker way to multiply a run of `terms` terms, a multiple of 4. `code`
   * is the body of a function of `batch`, `row`, `column` and `term`, and `left` names the function of the left operand.
   */
  readonly run?: { readonly terms: number; code(k: Shader, left: string): string };
  /** Statements that store `sum`, which is that of `batch`, `row` and `column`. They may read `totals.x` and `totals.y`. */
  finish(k: Shader): string;
}

export const FLOATS: Arithmetic = { quad: "vec4f", sum: "f32", dot: (_, left, right) => `dot(${left}, ${right})` };

/** Declares the functions of a product, and gives their names. */
export function functionsOf(k: Shader, product: Product): { left: string; right: string; finish: string } {
  const { quad, sum } = product.arithmetic;
  const [left, right] = [product.left, product.right].map((operand) =>
    k.function("quad", `(batch: i32, line: i32, term: i32) -> ${quad} {\n  ${operand.quad(k)}\n}`),
  );
  const parameters = `batch: i32, row: i32, column: i32, sum: ${sum}, totals: vec2<${sum}>`;
  return { left, right, finish: k.function("finish", `(${parameters}) {\n  ${product.finish(k)}\n}`) };
}
