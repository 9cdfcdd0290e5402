/** The WGSL type in which a kernel computes with each element type. */
import { DTYPES, type DType, type Scalar } from "../../../tensor/dtype.ts";

/** WGSL has no 64-bit types, so such an element is its two words, the low one first. */
export type WgslType = "f32" | "i32" | "u32" | "bool" | "vec2u";

export function typeOf(dtype: DType): WgslType {
  const { kind, bits } = DTYPES[dtype];
  if (bits === 64) return "vec2u";
  if (kind === "bool") return "bool";
  return kind === "float" ? "f32" : kind === "int" ? "i32" : "u32";
}

export const int = (value: number): string => (value < 0 ? `i32(${value})` : `${value}i`);

/** WGSL refuses a constant that is not finite, so such a float comes from a function, which `floats.ts` defines. */
export function float(value: number): string {
  const single = Math.fround(value);
  if (Number.isFinite(single) && !Object.is(single, -0)) return single < 0 ? `(${single}f)` : `${single}f`;
  return `float_of_bits(${new Uint32Array(Float32Array.of(single).buffer)[0]}u)`;
}

export function literal(value: Scalar, dtype: DType): string {
  const type = typeOf(dtype);
  if (type === "f32") return float(Number(value));
  if (type === "bool") return String(Number(value) !== 0);
  if (type !== "vec2u") return type === "i32" ? int(Number(value)) : `${value}u`;
  const bits = dtype === "float64" ? Float64Array.of(Number(value)) : BigUint64Array.of(BigInt(value));
  const [low, high] = new Uint32Array(bits.buffer);
  return `vec2u(${low}u, ${high}u)`;
}
