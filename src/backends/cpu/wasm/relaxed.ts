/** Finds out which instructions of relaxed SIMD the host has. A host may choose their meaning, but must keep to it. */
import { host } from "#host";
import { Code, encodeModule } from "./encoding.ts";

export function hasFusedMultiplyAdd(): boolean {
  host.enableRelaxedSimd();
  const code = new Code(3);
  const x = code.local("v128");
  code.get(x).get(x).get(x).op("f32x4.relaxed_madd").set(x);
  return WebAssembly.validate(encodeModule([code], [], false));
}

/** Four signed bytes and four unsigned ones, whose two pairs of products reach both ends of what `dot4Small` allows. */
const SIGNED = [64, 64, -64, -63];
const UNSIGNED = [255, 255, 255, 128];

/**
 * Whether the host has the relaxed dot product, and reads its second operand as unsigned, as hosts on x86 do. It
 * overwrites the first 32 bytes of the memory.
 */
export function hasUnsignedDot(memory: WebAssembly.Memory, shared: boolean): boolean {
  host.enableRelaxedSimd();
  const code = new Code(3).integer(0);
  for (const address of [0, 4]) code.integer(address).access("i32x4.load_i32", 0);
  code.op("i16x8.relaxed_dot").access("f32x4.store32", 16);
  const module = encodeModule([code], [], shared);
  if (!WebAssembly.validate(module)) return false;
  new Uint8Array(memory.buffer).set([...SIGNED, ...UNSIGNED]);
  const run = new WebAssembly.Instance(new WebAssembly.Module(module), { env: { memory } }).exports.run as () => void;
  run();
  const pairAt = (i: number) => SIGNED[i] * UNSIGNED[i] + SIGNED[i + 1] * UNSIGNED[i + 1];
  return new Int16Array(memory.buffer, 16, 8).every((sum, lane) => sum === pairAt(2 * (lane % 2)));
}
