/**
 * Floats by their bits. A WGSL compiler may assume that no value is NaN or infinite, regroup arithmetic, and round to 16
 * bits in either direction, so none of that is left to it. It cannot see through `settled`, which changes no bit, nor
 * through `float_of_bits`. `order_of` maps numbers to integers that compare as they do, but with -0 below 0.
 */
export const FLOATS = /* wgsl */ `
fn float_of_bits(bits: u32) -> f32 { return bitcast<f32>(bitcast<i32>(bits) | args[0].x); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u; }
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<i32>(x) | args[0].x); }
fn magnitude(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0x7fffffffu); }
fn signed_as(x: f32, other: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(other) & 0x80000000u)); }
fn is_zero(x: f32) -> bool { return (bitcast<u32>(x) << 1u) == 0u; }
fn order_of(x: f32) -> i32 { let bits = bitcast<i32>(x); return bits ^ ((bits >> 31u) & 0x7fffffff); }
fn of_order(order: i32) -> f32 { return bitcast<f32>(order ^ ((order >> 31u) & 0x7fffffff)); }
fn equal(a: f32, b: f32) -> bool { return ((bitcast<u32>(a) == bitcast<u32>(b)) & !is_nan(a)) | (is_zero(a) & is_zero(b)); }
fn less(a: f32, b: f32) -> bool { return (order_of(a) < order_of(b)) & !(is_nan(a) | is_nan(b) | equal(a, b)); }
fn maximum(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) | (!is_nan(b) & (order_of(b) < order_of(a)))); }
fn minimum(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) | (!is_nan(b) & (order_of(a) < order_of(b)))); }
fn rounded_shift(bits: u32, count: u32) -> u32 {
  // To nearest, with ties to even.
  return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}
fn from_float16(code: u32) -> f32 {
  let size = code & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let bits = select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u);
  return bitcast<f32>(bits | ((code & 0x8000u) << 16u));
}
fn to_float16(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let sign = (bitcast<u32>(x) >> 16u) & 0x8000u;
  if (size > 0x7f800000u) { return 0x7e00u; }
  if (size >= 0x477ff000u) { return sign | 0x7c00u; }
  if (size >= 0x38800000u) { return sign | rounded_shift(size - 0x38000000u, 13u); }
  return sign | u32(round(bitcast<f32>(size) * 0x1p24f));
}
fn from_bfloat16(code: u32) -> f32 { return bitcast<f32>(code << 16u); }
fn to_bfloat16(x: f32) -> u32 { return select(rounded_shift(bitcast<u32>(x), 16u), 0x7fc0u, is_nan(x)); }
`;
