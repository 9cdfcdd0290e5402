/** The IR as WebAssembly functions. */
import { WORD_BYTES } from "../contract.ts";
import { FLOAT16_ARITHMETIC } from "../ir/float16.ts";
import type { Block, Kernel, Routine, Store } from "../ir/kernel.ts";
import { IrValue, isNarrowCell, isVector, type Type } from "../ir/value.ts";
import { Code, type ValueType } from "./encoding.ts";

export const LANES = 4;
/** The address of an i32 that a failing kernel sets. */
export const FAILED = 0;

const ARGS = 0;
const TASK = 1;
const SCRATCH = 2;
const PARAMETERS = 3;

const PREFIXES = {
  index: "i32",
  bool: "i32",
  i32: "i32",
  i64: "i64",
  f32: "f32",
  f64: "f64",
  vf32: "f32x4",
  vi32: "i32x4",
  vbool: "i32x4",
} as const satisfies Record<Type, string>;

function valueTypeOf(type: Type): ValueType {
  const prefix = PREFIXES[type];
  return prefix === "f32x4" || prefix === "i32x4" ? "v128" : prefix;
}

/**
 * A module's vector constants. V8 builds a `v128.const` from integer registers wherever it is used, but reads a mutable
 * global with one load.
 */
export class ConstantPool {
  readonly globals: Code[] = [];
  private readonly indices = new Map<number, number>();

  indexOf(bits: number): number {
    const index = this.indices.get(bits) ?? this.globals.push(fill(new Code(0), bits)) - 1;
    this.indices.set(bits, index);
    return index;
  }
}

const fill = (code: Code, bits: number) => code.literal("v128.const", new Int32Array(LANES).fill(bits));

/** `functions` are the module's, in order. */
export function translate(
  kernel: Kernel | Routine,
  functions: readonly Kernel[],
  pool: ConstantPool,
  fusedMultiplyAdd: boolean,
): Code {
  const code = new Code("parameters" in kernel ? kernel.parameters : PARAMETERS);
  for (const type of kernel.locals) code.local(valueTypeOf(type));

  /**
   * A local with a 1 in each 16-bit half, if the kernel needs one. V8 would load a constant at each use, as it does for
   * `extadd_pairwise`, and those loads would bound a tile's speed.
   */
  let ones: number | undefined;

  function block(statements: Block): void {
    for (const statement of statements) {
      switch (statement.kind) {
        case "set":
          push(statement.value).set(code.parameters + statement.slot);
          break;
        case "store":
          store(statement);
          break;
        case "if":
          push(statement.condition).nest("if", () => {
            block(statement.body);
            if (statement.otherwise.length > 0) code.op("else");
            block(statement.otherwise);
          });
          break;
        case "repeat":
          code.nest("loop", () => {
            block(statement.body);
            push(statement.condition).op("br_if", 0);
          });
          break;
        case "call":
          push(...statement.args).op("call", functions.indexOf(statement.callee));
          break;
        case "builtin":
          block(statement.otherwise);
          break;
        case "prefetch":
          break;
        case "fail":
          code.integer(FAILED).integer(1).access("i32.store32", 0).op("return");
      }
    }
  }

  function store({ cell, address, offset, value, count }: Store): void {
    const width = !isNarrowCell(cell) ? 4 : cell.endsWith("16") ? 2 : 1;
    if (isNarrowCell(cell) && !count) {
      const vector = hold(value);
      const lowBytes = Array.from({ length: 16 }, (_, i) => (4 * Math.floor(i / width) + (i % width)) % 16);
      push(address).get(vector).get(vector);
      code.op("i8x16.shuffle", ...lowBytes).access(`v128.store${32 * width}_lane`, offset, 0);
      return;
    }
    if (!count) {
      push(address, value).access(`${PREFIXES[value.type]}.store${cell.replace(/\D+/, "")}`, offset);
      return;
    }
    const at = hold(address);
    const vector = hold(value);
    for (let lane = 0; lane < (count.known ?? LANES - 1); lane++) {
      const storeLane = () => {
        code.get(at).get(vector);
        code.access(`v128.store${8 * width}_lane`, offset + width * lane, (4 / width) * lane);
      };
      if (lane === 0 || count.known !== undefined) storeLane();
      else push(count.le(lane)).op("i32.eqz").nest("if", storeLane);
    }
  }

  function hold(value: IrValue): number {
    const local = code.local(valueTypeOf(value.type));
    push(value).set(local);
    return local;
  }

  const held = (value: IrValue) => new IrValue(value.type, { op: "local", slot: hold(value) - code.parameters });

  function push(...values: IrValue[]): Code {
    for (const value of values) expression(value);
    return code;
  }

  function expression({ type, term, args }: IrValue): Code {
    const own = PREFIXES[type];
    const operand = PREFIXES[args[0]?.type ?? type];
    switch (term.op) {
      case "constant":
        return literal(type, term.value);
      case "local":
        return code.get(code.parameters + term.slot);
      case "argument":
        return code.get(ARGS).access("i32.load_i32", term.slot * WORD_BYTES);
      case "parameter":
        return code.get(term.slot);
      case "task":
        return code.get(TASK);
      case "scratch":
        return code.get(SCRATCH);
      case "load":
        push(...args);
        if (term.cell !== "vi8" && term.cell !== "vu8") return code.access(`${own}.load_${term.cell}`, term.offset);
        return code.access("v128.load32_zero", term.offset).op(`i16x8.extend_${term.cell}`).op("i32x4.extend_vi16");
      case "lane":
        return push(...args).op(`${operand}.extract_lane`, term.lane);
      case "shuffle":
        return push(...args).op(
          "i8x16.shuffle",
          ...term.lanes.flatMap((lane) => [0, 1, 2, 3].map((i) => 4 * lane + i)),
        );
      case "splat":
        return push(...args).op(`${own}.splat`);
      case "pack":
        push(args[0].splat());
        for (let lane = 1; lane < LANES; lane++) push(args[lane]).op(`${own}.replace_lane`, lane);
        return code;
      case "bitcast":
        return push(...args);
      case "convert":
        return own === operand ? push(...args) : push(...args).op(`${own}.from_${operand}`);
      case "select":
        // `bitselect` takes three x86 instructions.
        if (isVector(type) && Object.is(args[1].known, 0)) return push(args[0], args[2]).op("i32x4.and");
        return push(...args).op(isVector(type) ? "v128.bitselect" : "select");
      case "fma":
        return fusedMultiplyAdd ? push(...args).op("f32x4.relaxed_madd") : push(args[0].mul(args[1]).add(args[2]));
      case "greater":
        return push(...args).op("f32x4.pmax");
      case "dot2":
        return push(...args).op("i16x8.relaxed_dot");
      case "add16":
        return push(...args).op("i16x8.add");
      case "dot4Small":
        // V8 11.3 gives wrong sums for the relaxed dot product that also adds, so the pairs are added apart from it.
        push(args[0], args[2], args[1]).op("i16x8.relaxed_dot");
        ones ??= code.local("v128");
        return code.get(ones).op("i32x4.dot").op("i32x4.add");
      case "min":
      case "max":
        return extreme(term.op, args[0], args[1]);
      case "lesser":
        return push(...args).op("f32x4.pmin");
      case "fromFloat16":
      case "toFloat16":
        return push(FLOAT16_ARITHMETIC[term.op](args[0], held));
      default:
        return push(...args).op(`${operand}.${term.op}`);
    }
  }

  function literal(type: Type, value: number | bigint): Code {
    if (type === "f32") return code.literal("f32.const", Float32Array.of(Number(value)));
    if (type === "f64") return code.literal("f64.const", Float64Array.of(Number(value)));
    if (!isVector(type)) return code.integer(value, type === "i64" ? "i64" : "i32");
    const number = Number(value);
    const bits = type === "vf32" ? new Int32Array(Float32Array.of(number).buffer)[0] : number | 0;
    if (bits === 0) return fill(code, 0);
    return code.op("global.get", pool.indexOf(type === "vbool" ? -1 : bits));
  }

  /** `f32x4.min` takes eight x86 instructions. `pmin` takes one, and keeps a NaN only on its left. */
  function extreme(op: "min" | "max", a: IrValue, b: IrValue): Code {
    const isNumber = ({ known }: IrValue) => known !== undefined && !Number.isNaN(known);
    if (a.type === "vi32") return push(a, b).op(`i32x4.${op}`);
    if (a.type !== "vf32") {
      const x = hold(a);
      const y = hold(b);
      code.get(op === "min" ? x : y).get(op === "min" ? y : x);
      return code.get(x).get(y).op(`${PREFIXES[a.type]}.lt`).op("select");
    }
    if (isNumber(b)) return push(a, b).op(`f32x4.p${op}`);
    if (isNumber(a)) return push(b, a).op(`f32x4.p${op}`);
    // A lane of all ones is a NaN.
    const right = hold(b);
    return push(a).get(right).op(`f32x4.p${op}`).get(right).get(right).op("f32x4.ne").op("i32x4.or");
  }

  block(kernel.body);
  if (ones !== undefined) code.bytes.unshift(...new Code(0).op("global.get", pool.indexOf(0x00010001)).set(ones).bytes);
  return code;
}
