/** Reads quads of floats and of bytes from views. */
import type { Dim } from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ZeroPoints } from "../../../plan/kernel-calls.ts";
import type { DType } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import { hasVectors, type Index, isMultiple, type Shader } from "../wgsl/shader.ts";
import { typeOf } from "../wgsl/types.ts";
import type { Arithmetic } from "./product.ts";

/** A vec4 of a view's elements along an axis, from an index that is a multiple of 4 there. Past the end it has anything. */
export function fourAlong(k: Shader, view: View, axis: number, index: Index): string {
  if (hasVectors(view, axis)) return k.load4(view, index);
  const extent = view.shape[axis];
  const within = (place: string) => (isMultiple(extent, 4) ? place : `min(${place}, ${k.size(extent)} - 1)`);
  const elements = range(4).map((lane) => k.load(view, index.with(axis, within(`${index[axis]} + ${lane}`))));
  return `vec4<${typeOf(view.dtype)}>(${elements.join(", ")})`;
}

/** A quad of `BYTES` holds them as int8, so a uint8 has this taken off, and its zero point too. */
const offsetOf = (dtype: DType) => (dtype === "uint8" ? 128 : 0);

/** Statements that return a vec4 of elements as the quad from `term` on. Bytes are packed into a word. */
export function returnQuad(k: Shader, elements: string, dtype: DType, depth: Dim): string {
  const isFloat = typeOf(dtype) === "f32";
  const terms = isFloat ? elements : `vec4i(${elements}) - ${offsetOf(dtype)}`;
  const isWanted = `term + vec4i(0, 1, 2, 3) < vec4i(${k.size(depth)})`;
  const quad = isMultiple(depth, 4) ? terms : `select(vec4${isFloat ? "f" : "i"}(0), ${terms}, ${isWanted})`;
  if (isFloat) return `return ${quad};`;
  return `let bytes = (vec4u(${quad}) & vec4u(255)) << vec4u(0, 8, 16, 24); return bytes.x | bytes.y | bytes.z | bytes.w;`;
}

const DOT_OF_BYTES = /* wgsl */ `(a: u32, b: u32) -> i32 {
  const up = vec4u(24, 16, 8, 0);
  return dot((vec4i(i32(a)) << up) >> vec4u(24), (vec4i(i32(b)) << up) >> vec4u(24));
}`;

export const BYTES: Arithmetic = {
  quad: "u32",
  sum: "i32",
  dot: (k, left, right) =>
    `${k.target.hasByteDot ? "dot4I8Packed" : k.function("dot", DOT_OF_BYTES)}(${left}, ${right})`,
  ones: "0x01010101u",
};

/** A zero point as an i32. */
export const zeroAt = (k: Shader, zero: ZeroPoints["weightZero"] | undefined, index: Index): string =>
  typeof zero === "object" ? `i32(${k.load(zero, index)})` : k.size(zero ?? 0);

/** For `finish`: Σ (a - y)(w - z) = Σ a w - y Σ w - z Σ a + depth y z */
export function withoutZeroPoints(k: Shader, [y, z]: readonly string[], dtypes: readonly DType[], depth: Dim): string {
  const [left, right] = [y, z].map((zero, side) => `(${zero} - ${offsetOf(dtypes[side])})`);
  return `(sum - ${left} * totals.y - ${right} * (totals.x - ${k.argument(depth)} * ${left}))`;
}
