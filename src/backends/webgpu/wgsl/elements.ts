/** Reads and writes a view's elements through the functions of its buffer, whose `id` is given. */
import type { View } from "../../../plan/buffers.ts";
import { DTYPES } from "../../../tensor/dtype.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { storedTypeOf } from "../target.ts";
import { typeOf } from "./types.ts";

/** The body of a function that returns element `i`. */
export function loadingCode(view: View, id: number): string {
  const stored = storedTypeOf(view);
  const { bits, kind } = DTYPES[stored];
  const type = typeOf(view.dtype);
  if (bits === 64) return `return vec2u(word${id}(2 * i), word${id}(2 * i + 1));`;
  const word = `word${id}(i >> ${Math.log2(32 / bits)}u)`;
  const signed = kind === "int" ? `bitcast<i32>(${word})` : word;
  const code = bits === 32 ? signed : `extractBits(${signed}, u32(i & ${32 / bits - 1}) * ${bits}u, ${bits}u)`;
  if (isHalf(stored)) return `return from_${stored}(${code});`;
  return type === "bool" ? `return ${code} != 0;` : `return bitcast<${type}>(${code});`;
}

/** The body of a function that stores `x` as element `i`. */
export function storingCode(view: View, id: number): string {
  const stored = storedTypeOf(view);
  if (DTYPES[stored].bits === 64) return `put${id}(2 * i, x.x); put${id}(2 * i + 1, x.y);`;
  if (isHalf(stored)) return `put${id}(i, to_${stored}(x));`;
  return `put${id}(i, ${view.dtype === "bool" ? "u32(x)" : "bitcast<u32>(x)"});`;
}

/**
 * The body of a function that returns the four elements from `i` on, where that is a multiple of 4. It is undefined for
 * a type that has no quicker way than one at a time.
 */
export function vectorLoadingCode(view: View, id: number): string | undefined {
  const stored = storedTypeOf(view);
  const type = typeOf(view.dtype);
  if (type === "bool") return undefined;
  if (DTYPES[stored].bits === 32) return `return bitcast<vec4<${type}>>(vector${id}(i >> 2u));`;
  if (stored === "uint8") return `return (vec4u(word${id}(i >> 2u)) >> vec4u(0, 8, 16, 24)) & vec4u(255);`;
  if (stored === "int8") return `return (vec4i(i32(word${id}(i >> 2u))) << vec4u(24, 16, 8, 0)) >> vec4u(24);`;
  if (!isHalf(stored)) return undefined;
  const words = `let codes = vec2u(word${id}(i >> 1u), word${id}((i >> 1u) + 1));`;
  if (stored === "float16") return `${words} return vec4f(unpack2x16float(codes.x), unpack2x16float(codes.y));`;
  return `${words} return bitcast<vec4f>((codes.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000u));`;
}
