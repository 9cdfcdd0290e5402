/** The IR as C with vector extensions. Only numbers are taken from a kernel, so no text of a model can reach it. */
import { range } from "../../../tensor/shape.ts";
import { FLOAT16_ARITHMETIC } from "../ir/float16.ts";
import type { Block, Kernel, Routine, Store } from "../ir/kernel.ts";
import { routinesOf } from "../ir/routine.ts";
import {
  type IrOperation,
  IrValue,
  isNarrowCell,
  isVector,
  type MemoryType,
  type NarrowMemoryType,
  type Type,
} from "../ir/value.ts";
import MATRICES from "./amx.c";
import { reciprocalParts } from "./division.ts";
import { float16Prelude } from "./float16.ts";
import { INTEGER_PRELUDE } from "./integers.ts";
import { prelude } from "./prelude.ts";

/** Compiler flags that keep the IR's semantics: integers wrap, and float operations are rounded one by one. */
export const C_FLAGS = ["-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-tree-vectorize"];

const TYPES: Record<Type, string> = {
  index: "intptr_t",
  bool: "int",
  i32: "int32_t",
  i64: "int64_t",
  f32: "float",
  f64: "double",
  vf32: "vf32",
  vi32: "vi32",
  vbool: "vi32",
};

type WholeCell = Exclude<MemoryType, NarrowMemoryType>;

const CELLS: Record<WholeCell, string> = {
  i8: "int8_t",
  u8: "uint8_t",
  i16: "int16_t",
  u16: "uint16_t",
  i32: "int32_t",
  u32: "uint32_t",
  i64: "int64_t",
  f32: "float",
  f64: "double",
  vf32: "vf32",
};

const INFIX: Partial<Record<IrOperation, string>> = {
  add: "+",
  sub: "-",
  mul: "*",
  rem: "%",
  and: "&",
  or: "|",
  xor: "^",
  shl: "<<",
  shr: ">>",
  eq: "==",
  ne: "!=",
  lt: "<",
  le: "<=",
};

function floatLiteral(value: number): string {
  const single = Math.fround(value);
  if (Number.isNaN(single)) return '__builtin_nanf("")';
  if (!Number.isFinite(single)) return `(${single < 0 ? "-" : ""}__builtin_inff())`;
  return Object.is(single, -0) ? "(-0.0f)" : `(${single.toExponential(9)}f)`;
}

const doubleLiteral = (value: number): string =>
  Number.isFinite(value) && value !== 0 ? `(${value.toExponential(17)})` : `((double)${floatLiteral(value)})`;

function literal(type: Type, value: number | bigint): string {
  if (type === "f32") return floatLiteral(Number(value));
  if (type === "f64") return doubleLiteral(Number(value));
  if (type === "vf32") return `splat_vf32(${floatLiteral(Number(value))})`;
  if (isVector(type)) return `splat_vi32(${type === "vbool" ? -Number(value) | 0 : Number(value) | 0})`;
  const whole = BigInt(value);
  // The least int64 has no literal of its own.
  return `((${TYPES[type]})${whole > -(2n ** 63n) && whole < 2n ** 63n ? whole : `${BigInt.asUintN(64, whole)}u`})`;
}

function converted(from: IrValue, type: Type): string {
  const x = expression(from);
  if (from.type === "vf32") return `truncate_vi32(${x})`;
  if (type === "vf32") return `__builtin_convertvector(${x}, vf32)`;
  if (from.type.startsWith("f") && !type.startsWith("f"))
    return `((${TYPES[type]})truncate_${type === "i32" ? "i32" : "i64"}(${x}))`;
  return `((${TYPES[type]})${x})`;
}

function extreme(op: "min" | "max", a: IrValue, b: IrValue): string {
  if (a.type === "vi32") return `${op}_vi32(${expression(a)}, ${expression(b)})`;
  if (a.type !== "vf32") return `((${TYPES[a.type]})${op}_integer(${expression(a)}, ${expression(b)}))`;
  const isNumber = ({ known }: IrValue) => known !== undefined && !Number.isNaN(known);
  const [first, second] = isNumber(a) ? [b, a] : [a, b];
  const name = isNumber(second) ? { min: "lesser", max: "greater" }[op] : `${op}_vf32`;
  return `${name}(${expression(first)}, ${expression(second)})`;
}

const place = (cell: WholeCell, address: IrValue, offset: number) =>
  `*(stored_${CELLS[cell]} *)(${expression(address)} + ${offset})`;

function expression({ type, term, args }: IrValue): string {
  const own = TYPES[type];
  const operands = () => args.map(expression);
  switch (term.op) {
    case "constant":
      return literal(type, term.value);
    case "local":
      return `v${term.slot}`;
    case "argument":
      return `args[${term.slot}]`;
    case "parameter":
      return `p${term.slot}`;
    case "task":
    case "scratch":
      return term.op;
    case "load": {
      if (isNarrowCell(term.cell)) return `load_${term.cell}(${operands()} + ${term.offset})`;
      const loaded = place(term.cell, args[0], term.offset);
      return isVector(type) && term.cell !== "vf32" ? `splat_${own}(${loaded})` : `((${own})${loaded})`;
    }
    case "lane":
      // The vector may be a macro that expands to a cast, which binds less tightly than an index.
      return `(${operands()})[${term.lane}]`;
    case "shuffle":
      return `SHUFFLE(${operands()}, ${term.lanes})`;
    case "splat":
      return `splat_${own}(${operands()})`;
    case "pack":
      return `((${own}){${operands()}})`;
    case "bitcast":
      return `((${own})${operands()})`;
    case "convert":
      return converted(args[0], type);
    case "select": {
      const [a, b, condition] = operands();
      return isVector(type) ? `select_${own}(${a}, ${b}, ${condition})` : `(${condition} ? ${a} : ${b})`;
    }
    case "min":
    case "max":
      return extreme(term.op, args[0], args[1]);
    case "fromFloat16": {
      const [codes] = args;
      const isLoaded = codes.term.op === "load" && codes.term.cell === "vu16";
      return isLoaded ? `load_vf16(${expression(codes.args[0])} + ${codes.term.offset})` : `fromFloat16(${operands()})`;
    }
    case "toFloat16":
    case "lesser":
    case "greater":
      return `${term.op}(${operands()})`;
    case "div": {
      const parts = type === "vf32" && args[1].known !== undefined ? reciprocalParts(args[1].known) : undefined;
      return parts ? `divide(${operands()}, ${parts.map(floatLiteral)})` : `(${operands().join(" / ")})`;
    }
    case "neg":
      return `(-${operands()})`;
    default: {
      const infix = INFIX[term.op];
      return infix ? `(${operands().join(` ${infix} `)})` : `${term.op}_${own}(${operands()})`;
    }
  }
}

function store({ cell, address, offset, value, count }: Store): string {
  const at = `${expression(address)} + ${offset}`;
  if (cell === "vu16" && value.term.op === "toFloat16" && !count)
    return `store_vf16(${at}, ${expression(value.args[0])});`;
  const operands = `${at}, ${expression(value)}`;
  if (isNarrowCell(cell)) {
    const name = `store_low${cell.replace(/\D+/, "")}`;
    return count ? `${name}_lanes(${operands}, ${expression(count)});` : `${name}(${operands});`;
  }
  if (count) return `store_lanes(${operands}, ${expression(count)});`;
  return `${place(cell, address, offset)} = ${expression(value)};`;
}

function assignment(local: string, value: IrValue): string {
  const isLoaded = value.term.op === "load" && value.term.cell === "vf32";
  return `${local} = ${expression(value)};${isLoaded ? ` KEEP(${local});` : ""}`;
}

function block(statements: Block, routines: readonly Routine[]): string {
  const lines = statements.map((statement) => {
    if (statement.kind === "set") return assignment(`v${statement.slot}`, statement.value);
    if (statement.kind === "store") return store(statement);
    if (statement.kind === "fail") return "return 1;";
    if (statement.kind === "prefetch")
      return `__builtin_prefetch((void *)${expression(statement.address)}, 0, ${statement.level === 1 ? 3 : 2});`;
    if (statement.kind === "call")
      return `routine${routines.indexOf(statement.callee)}(${statement.args.map(expression)});`;
    if (statement.kind === "builtin")
      return `if (!${statement.name}(${statement.args.map(expression)})) ${block(statement.otherwise, routines)}`;
    const condition = expression(statement.condition);
    const body = block(statement.body, routines);
    if (statement.kind === "repeat") return `do ${body} while (${condition});`;
    return `if (${condition}) ${body}${statement.otherwise.length > 0 ? ` else ${block(statement.otherwise, routines)}` : ""}`;
  });
  return `{\n${lines.join("\n")}\n}`;
}

/** A float16 conversion as an expression of `v0`. The C compiler finds the parts that repeat. */
const plainConversion = (op: keyof typeof FLOAT16_ARITHMETIC, from: Type) =>
  expression(FLOAT16_ARITHMETIC[op](new IrValue(from, { op: "local", slot: 0 }), (value) => value));

const PARAMETERS = "const int64_t *args, intptr_t task, intptr_t scratch";

function bodyOf({ locals, body }: Kernel, routines: readonly Routine[]): string {
  const declarations = locals.map((type, slot) => `${TYPES[type]} v${slot};`).join(" ");
  return `{\n${declarations}\n${block(body, routines)}\nreturn 0;\n}\n`;
}

export interface CFunction {
  readonly head: string;
  readonly body: string;
  /** The functions that it calls, by their places among all functions. */
  readonly callees: readonly number[];
}

export interface SourceParts {
  readonly prelude: string;
  readonly usesMatrices: boolean;
  /** Each comes after those that it calls. */
  readonly functions: readonly CFunction[];
  /** The definition of `tgc_kernels`, the table of kernels. A kernel returns 1 if it fails. */
  readonly table: string;
}

export function translateToParts(kernels: readonly Kernel[], lanes: number): SourceParts {
  const routines = routinesOf(kernels);
  const bodies = kernels.map((kernel) => bodyOf(kernel, routines));
  // Kernels that differ only in what their arguments stand for have one text, and share a function.
  const names = new Map([...new Set(bodies)].map((body, i) => [body, `kernel${i}`]));
  const table = `int (*const tgc_kernels[])(${PARAMETERS}) = {${bodies.map((body) => `${names.get(body)}, `).join("")}0};\n`;
  const indices = ({ parameters }: Routine) => range(parameters).map((slot) => `intptr_t p${slot}`);
  const calleesOf = ({ callees }: Kernel) => callees.map((callee) => routines.indexOf(callee));
  const functions = [
    ...routines.map((routine, i) => ({
      head: `int routine${i}(${indices(routine)})`,
      body: bodyOf(routine, routines),
      callees: calleesOf(routine),
    })),
    ...[...names].map(([body, name]) => ({
      head: `int ${name}(${PARAMETERS})`,
      body,
      callees: calleesOf(kernels[bodies.indexOf(body)]),
    })),
  ];
  const usesMatrices = functions.some(({ body }) => body.includes("multiply_matrices("));
  const preludes = [
    prelude(lanes),
    INTEGER_PRELUDE,
    ...(usesMatrices ? [MATRICES] : []),
    float16Prelude({
      fromFloat16: plainConversion("fromFloat16", "vi32"),
      toFloat16: plainConversion("toFloat16", "vf32"),
    }),
  ];
  return { prelude: preludes.join("\n"), usesMatrices, functions, table };
}

/** The start of a C file, whose further code can use `tgc_kernels`. */
export function translateToC(kernels: readonly Kernel[], lanes: number, linkage: "" | "static " = ""): string {
  const { prelude, functions, table } = translateToParts(kernels, lanes);
  const definitions = functions.map(({ head, body }) => `static __attribute__((noinline)) ${head} ${body}`);
  return [prelude, ...definitions, linkage + table].join("\n");
}
