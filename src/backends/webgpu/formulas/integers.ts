/** 64-bit integers as two words, the low one first, and conversions between integers and floats. */
export const INTEGERS = /* wgsl */ `
fn widened(x: i32) -> vec2u { return bitcast<vec2u>(vec2i(x, x >> 31u)); }
fn is_negative64(x: vec2u) -> bool { return x.y >= 0x80000000u; }
fn add64(a: vec2u, b: vec2u) -> vec2u { let low = a.x + b.x; return vec2u(low, a.y + b.y + u32(low < a.x)); }
fn sub64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn negated_if(x: vec2u, condition: bool) -> vec2u { return select(x, sub64(vec2u(0), x), condition); }
fn abs64(x: vec2u) -> vec2u { return negated_if(x, is_negative64(x)); }
fn below64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn less64(a: vec2u, b: vec2u) -> bool { return below64(a ^ vec2u(0, 0x80000000), b ^ vec2u(0, 0x80000000)); }
fn shl64(x: vec2u, count: u32) -> vec2u {
  if (count >= 32u) { return vec2u(0u, select(x.x << (count & 31u), 0u, count >= 64u)); }
  return vec2u(x.x << count, (x.y << count) | ((x.x >> 1u) >> (31u - count)));
}
fn mul64(a: vec2u, b: vec2u) -> vec2u {
  let low = vec2u(a.x, b.x) & vec2u(0xffff);
  let high = vec2u(a.x, b.x) >> vec2u(16);
  let first = high.x * low.y + ((low.x * low.y) >> 16u);
  let second = low.x * high.y + (first & 0xffffu);
  return vec2u(a.x * b.x, high.x * high.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}
fn long_division(a: vec2u, b: vec2u) -> vec4u {
  // The quotient and the remainder of two magnitudes.
  if ((a.y | b.y) == 0u) { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
  var quotient = a;
  var rest = vec2u(0);
  for (var bit = 0; bit < 64; bit++) {
    rest = shl64(rest, 1u) | vec2u(quotient.y >> 31u, 0u);
    quotient = shl64(quotient, 1u);
    if (!below64(rest, b)) { rest = sub64(rest, b); quotient.x |= 1u; }
  }
  return vec4u(quotient, rest);
}
fn div64(a: vec2u, b: vec2u) -> vec2u { return negated_if(long_division(abs64(a), abs64(b)).xy, is_negative64(a ^ b)); }
fn rem64(a: vec2u, b: vec2u) -> vec2u { return negated_if(long_division(abs64(a), abs64(b)).zw, is_negative64(a)); }
fn mod64(a: vec2u, b: vec2u) -> vec2u {
  let rest = rem64(a, b);
  return select(rest, add64(rest, b), any(rest != vec2u(0)) & is_negative64(rest ^ b));
}
fn rem32(a: i32, b: i32) -> i32 {
  // Firefox and Deno leave % to Vulkan, which does not define it for negative numbers.
  return a - a / b * b;
}
fn mod32(a: i32, b: i32) -> i32 { let rest = rem32(a, b); return select(rest, rest + b, (rest != 0) & ((rest ^ b) < 0)); }
fn to_int64(x: f32) -> vec2u {
  // It truncates and wraps. What is not finite is shifted out, and gives 0.
  let exponent = i32((bitcast<u32>(x) >> 23u) & 255u) - 150;
  let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
  let size = select(shl64(vec2u(mantissa, 0u), u32(exponent)), vec2u(mantissa >> u32(clamp(-exponent, 0, 31)), 0u), exponent < 0);
  return negated_if(size, bitcast<i32>(x) < 0);
}
fn to_int32(x: f32) -> i32 {
  if (bitcast<u32>(magnitude(x)) < 0x4f000000u) { return i32(x); }
  return i32(to_int64(x).x);
}
fn from_int64(x: vec2u) -> f32 {
  let size = abs64(x);
  if (all(size == vec2u(0))) { return 0; }
  let zeros = select(countLeadingZeros(size.y), 32u + countLeadingZeros(size.x), size.y == 0u);
  let top = shl64(size, zeros);
  // The lowest bit stands for all that follow, so that rounding to 24 bits sees them.
  let mantissa = rounded_shift((top.y >> 1u) | u32(((top.y & 1u) | top.x) != 0u), 7u);
  return bitcast<f32>((((189u - zeros) << 23u) + mantissa) | (x.y & 0x80000000u));
}
`;
