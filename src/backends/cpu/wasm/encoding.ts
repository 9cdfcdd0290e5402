/** The WebAssembly binary format, as far as the kernels use it. */

export const VALUE_TYPES = { i32: 0x7f, i64: 0x7e, f32: 0x7d, f64: 0x7c, v128: 0x7b } as const;
export type ValueType = keyof typeof VALUE_TYPES;

/** Instructions that have consecutive opcodes. A `-` holds the place of one that is not used. */
function numbered(prefix: string, first: number, names: string, lead?: number): [string, number[]][] {
  const opcode = (code: number) => (lead === undefined ? [code] : [lead, ...unsigned(code)]);
  return names.split(" ").flatMap((name, i) => (name === "-" ? [] : [[prefix + name, opcode(first + i)]]));
}

const SIMD = 0xfd;
const INTEGER_TESTS = "eqz eq ne lt - - - le";
const INTEGER_ARITHMETIC = "add sub mul div - rem - and or xor shl shr";

/**
 * Where an integer instruction has a signed and an unsigned form, this is the signed one. Loads and stores are named by
 * their type in memory.
 */
const OPCODES = new Map([
  ...numbered("", 0x02, "block loop if else - - - - - end br br_if - return call call_indirect"),
  ...numbered("", 0x1b, "select - - - - local.get local.set local.tee global.get"),
  ...numbered("", 0x28, "i32.load_i32 i64.load_i64 f32.load_f32 f64.load_f64"),
  ...numbered("i32.load_", 0x2c, "i8 u8 i16 u16"),
  ...numbered("i64.load_", 0x30, "i8 u8 i16 u16 i32 u32"),
  ...numbered("", 0x36, "i32.store32 i64.store64 f32.store32 f64.store64 i32.store8 i32.store16"),
  ...numbered("i64.store", 0x3c, "8 16 32"),
  ...numbered("", 0x41, "i32.const i64.const f32.const f64.const"),
  ...numbered("i32.", 0x45, INTEGER_TESTS),
  ...numbered("i64.", 0x50, INTEGER_TESTS),
  ...numbered("f32.", 0x5b, "eq ne lt - le"),
  ...numbered("f64.", 0x61, "eq ne lt - le"),
  ...numbered("i32.", 0x6a, INTEGER_ARITHMETIC),
  ...numbered("i64.", 0x7c, INTEGER_ARITHMETIC),
  ...numbered("f32.", 0x92, "add sub mul div"),
  ...numbered("f64.", 0xa0, "add sub mul div"),
  ...numbered("", 0xa7, "i32.from_i64 - - - - i64.from_i32 - - - - - f32.from_i32 - f32.from_i64"),
  ...numbered("", 0xb6, "f32.from_f64 f64.from_i32 - f64.from_i64 - f64.from_f32"),
  ...numbered("", 0x00, "i32.from_f32 - i32.from_f64 - i64.from_f32 - i64.from_f64", 0xfc),
  ...numbered("f32x4.", 0x00, "load_vf32 - - - - - - - - load_f32 - store32", SIMD),
  ...numbered("i32x4.load_", 0x01, "vi8x2 - vi16 vu16 - - - - i32", SIMD),
  ...numbered("", 0x0c, "v128.const i8x16.shuffle - - - i32x4.splat - f32x4.splat", SIMD),
  ...numbered("", 0x1b, "i32x4.extract_lane i32x4.replace_lane - - f32x4.extract_lane f32x4.replace_lane", SIMD),
  ...numbered("i32x4.", 0x37, "eq ne lt - - - le", SIMD),
  ...numbered("f32x4.", 0x41, "eq ne lt - le", SIMD),
  ...numbered("i32x4.", 0x4e, "and - or xor", SIMD),
  ...numbered(
    "v128.",
    0x52,
    "bitselect - - - - - store8_lane store16_lane store32_lane store64_lane load32_zero",
    SIMD,
  ),
  ...numbered("f32x4.", 0x67, "ceil floor - round", SIMD),
  ...numbered("i16x8.extend_", 0x87, "vi8 - vu8", SIMD),
  ...numbered("i16x8.", 0x8e, "add", SIMD),
  ...numbered("i32x4.", 0xa7, "extend_vi16 - - - shl shr - add - - sub - - - mul min - max - dot", SIMD),
  ...numbered("f32x4.", 0xe0, "abs neg - sqrt add sub mul div - - pmin pmax", SIMD),
  ...numbered("", 0xf8, "i32x4.from_f32x4 - f32x4.from_i32x4", SIMD),
  ...numbered("f32x4.", 0x105, "relaxed_madd", SIMD),
  ...numbered("i16x8.", 0x112, "relaxed_dot", SIMD),
]);

function unsigned(value: number): number[] {
  const bytes = [];
  let rest = value;
  for (; rest >= 0x80; rest = Math.floor(rest / 0x80)) bytes.push((rest & 0x7f) | 0x80);
  return [...bytes, rest];
}

function signed(value: bigint): number[] {
  const low = Number(value & 0x7fn);
  return value >= -64n && value < 64n ? [low] : [low | 0x80, ...signed(value >> 7n)];
}

export const MAX_PAGES = 2 ** 16;

const NO_RESULT = 0x40;

/** A function's locals and instructions. */
export class Code {
  readonly bytes: number[] = [];
  readonly locals: ValueType[] = [];

  constructor(readonly parameters: number) {}

  local(type: ValueType): number {
    return this.parameters + this.locals.push(type) - 1;
  }

  op(name: string, ...immediates: number[]): this {
    const opcode = OPCODES.get(name);
    if (!opcode) throw new TypeError(`wasm has no instruction ${name}`);
    this.bytes.push(...opcode);
    for (const immediate of immediates) this.bytes.push(...unsigned(immediate));
    return this;
  }

  get(local: number): this {
    return this.op("local.get", local);
  }

  set(local: number): this {
    return this.op("local.set", local);
  }

  /** A load or store, which promises no alignment. */
  access(name: string, offset: number, ...lane: number[]): this {
    return this.op(name, 0, offset, ...lane);
  }

  integer(value: number | bigint, type: "i32" | "i64" = "i32"): this {
    this.op(`${type}.const`).bytes.push(...signed(BigInt.asIntN(type === "i32" ? 32 : 64, BigInt(value))));
    return this;
  }

  literal(name: "f32.const" | "f64.const" | "v128.const", values: Float32Array | Float64Array | Int32Array): this {
    this.op(name).bytes.push(...new Uint8Array(values.buffer));
    return this;
  }

  nest(name: "block" | "loop" | "if", body: () => void): this {
    this.op(name, NO_RESULT);
    body();
    return this.op("end");
  }
}

type ByteList = ArrayLike<number>;

function join(parts: readonly ByteList[]): Uint8Array<ArrayBuffer> {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let at = 0;
  for (const part of parts) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}

const list = (items: readonly ByteList[]) => join([unsigned(items.length), ...items]);
const sized = (bytes: ByteList) => join([unsigned(bytes.length), bytes]);
const text = (name: string) => sized(new TextEncoder().encode(name));

const SECTIONS = { type: 1, import: 2, function: 3, table: 4, global: 6, export: 7, element: 9, code: 10 } as const;
const section = (name: keyof typeof SECTIONS, items: readonly ByteList[]) =>
  join([[SECTIONS[name]], sized(list(items))]);

/**
 * A module that imports `env.memory` and exports its last function as `run`. Every function takes i32s and gives
 * nothing, and is in the table at its own index. Type 0 is that of `run`.
 * `globals` are the initialisers of mutable vectors.
 */
export function encodeModule(
  functions: readonly Code[],
  globals: readonly Code[],
  sharedMemory: boolean,
): Uint8Array<ArrayBuffer> {
  const { i32, v128 } = VALUE_TYPES;
  const FUNCTION_TYPE = 0x60;
  const FUNCTION = 0x00;
  const MEMORY = 0x02;
  const FUNCREF = 0x70;
  const MUTABLE = 0x01;
  const END = 0x0b;
  const limits = [sharedMemory ? 0x03 : 0x01, 0, ...unsigned(MAX_PAGES)];
  const body = ({ locals, bytes }: Code) => join([list(locals.map((type) => [1, VALUE_TYPES[type]])), bytes, [END]]);
  const arities = [...new Set(functions.map(({ parameters }) => parameters).reverse())];
  const types = arities.map((arity) => join([[FUNCTION_TYPE], list(new Array(arity).fill([i32])), list([])]));
  const signatures = functions.map(({ parameters }) => [arities.indexOf(parameters)]);
  const initialisers = globals.map(({ bytes }) => [v128, MUTABLE, ...bytes, END]);
  const bodies = functions.map((code) => sized(body(code)));
  return join([
    [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    section("type", types),
    section("import", [join([text("env"), text("memory"), [MEMORY], limits])]),
    section("function", signatures),
    section("table", [[FUNCREF, 0, ...unsigned(functions.length)]]),
    section("global", initialisers),
    section("export", [join([text("run"), [FUNCTION], unsigned(functions.length - 1)])]),
    section("element", [join([[0], new Code(0).integer(0).bytes, [END], list(functions.map((_, i) => unsigned(i)))])]),
    section("code", bodies),
  ]);
}
