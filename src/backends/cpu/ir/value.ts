/** The IR's expressions: trees that are evaluated at each use. `KernelBuilder.let` evaluates one once. */

/** An `index` is as wide as an address. It compares and divides as a signed number, so addresses are never ordered. */
export type ScalarType = "index" | "i32" | "i64" | "f32" | "f64" | "bool";
/** Vectors have the target's lane count. */
export type VectorType = "vf32" | "vi32" | "vbool";
export type Type = ScalarType | VectorType;

export type ScalarMemoryType = "i8" | "u8" | "i16" | "u16" | "i32" | "u32" | "i64" | "f32" | "f64";
/** Narrow integers in memory, one for each lane of a vi32. `vi8x2` has two for each lane, and can only be loaded. */
export type NarrowMemoryType = "vi8" | "vu8" | "vi16" | "vu16" | "vi8x2";
/** The type of a value in memory. An integer widens as it is loaded, and wraps as it is stored. */
export type MemoryType = ScalarMemoryType | NarrowMemoryType | "vf32";

export const isNarrowCell = (cell: MemoryType): cell is NarrowMemoryType => cell.startsWith("v") && cell !== "vf32";

const INTEGERS = ["index", "i32", "i64", "vi32"] as const;
const FLOATS = ["f32", "f64", "vf32"] as const;
const NUMBERS = [...INTEGERS, ...FLOATS] as const;
const BITS = [...INTEGERS, "bool", "vbool"] as const;

/**
 * The types that each operation takes. Integers wrap, `div` truncates, `shr` keeps the sign, and `round` goes to even.
 * `min` and `max` give NaN if either side is NaN. `fma` is a * b + c, rounded once or twice as the target likes.
 * `greater` gives its first operand unless the second is greater, so it passes over a NaN in the second. `lesser` is alike.
 * `dot` multiplies the signed 16-bit halves of two lanes, and adds both products.
 * `dot2` multiplies signed bytes by bytes under 128, and adds each two products in a 16-bit half of the lane.
 * WebAssembly has it wherever it has `dot4Small`. `add16` adds the halves of lanes apart from each other.
 * `dot4` adds to its first operand the products of four unsigned bytes and four signed ones. It exists only in C.
 * `dot4Small` is `dot4` for operands whose first two products, and last two, each sum to a 16-bit signed integer.
 * WebAssembly has it only if the target says so. `dot4Signed` takes signed bytes on both sides, and exists only in C.
 */
const OPERAND_TYPES = {
  add: NUMBERS,
  sub: NUMBERS,
  mul: NUMBERS,
  div: ["index", "i64", ...FLOATS],
  rem: ["index", "i64"],
  min: ["index", "i64", "vf32", "vi32"],
  max: ["index", "i64", "vf32", "vi32"],
  greater: ["vf32"],
  lesser: ["vf32"],
  and: BITS,
  or: BITS,
  xor: BITS,
  shl: INTEGERS,
  shr: INTEGERS,
  eq: NUMBERS,
  ne: NUMBERS,
  lt: NUMBERS,
  le: NUMBERS,
  neg: ["vf32"],
  abs: ["vf32"],
  sqrt: ["vf32"],
  floor: ["vf32"],
  ceil: ["vf32"],
  round: ["vf32"],
  fma: ["vf32"],
  dot: ["vi32"],
  dot2: ["vi32"],
  add16: ["vi32"],
  dot4: ["vi32"],
  dot4Small: ["vi32"],
  dot4Signed: ["vi32"],
} as const satisfies Record<string, readonly Type[]>;

export type IrOperation = keyof typeof OPERAND_TYPES;

export type IrTerm =
  /** A constant of a vector type fills every lane. */
  | { readonly op: "constant"; readonly value: number | bigint }
  | { readonly op: "local" | "argument" | "parameter"; readonly slot: number }
  | { readonly op: "task" | "scratch" }
  /** A scalar cell loaded as a vector fills every lane. `args[0]` must itself be a valid address, and `offset` >= 0. */
  | { readonly op: "load"; readonly cell: MemoryType; readonly offset: number }
  | { readonly op: "lane"; readonly lane: number }
  /** Picks lanes from two vectors. The numbers of the second vector's lanes continue those of the first. */
  | { readonly op: "shuffle"; readonly lanes: readonly number[] }
  /** `convert` keeps the number: floats truncate and saturate, with NaN as 0. `pack` makes a vector of its lanes. */
  | { readonly op: IrOperation | "select" | "convert" | "bitcast" | "splat" | "pack" }
  | { readonly op: "fromFloat16" | "toFloat16" };

/** A plain number takes the type of the other operand. */
export type IrOperand = IrValue | number;

const VECTOR_OF: Partial<Record<Type, Type>> = { f32: "vf32", i32: "vi32" };
const LANE_OF: Partial<Record<Type, Type>> = { vf32: "f32", vi32: "i32" };

export const isVector = (type: Type): boolean => type.startsWith("v");

export function mistyped(what: string, ...types: Type[]): never {
  throw new TypeError(`kernel IR: ${what} cannot take ${types.join(", ")}`);
}

export class IrValue {
  constructor(
    readonly type: Type,
    readonly term: IrTerm,
    readonly args: readonly IrValue[] = [],
  ) {}

  /** The number, if this is a constant. */
  get known(): number | undefined {
    return this.term.op === "constant" ? Number(this.term.value) : undefined;
  }

  add(other: IrOperand): IrValue {
    return apply("add", this, other);
  }
  sub(other: IrOperand): IrValue {
    return apply("sub", this, other);
  }
  mul(other: IrOperand): IrValue {
    return apply("mul", this, other);
  }
  div(other: IrOperand): IrValue {
    return apply("div", this, other);
  }
  rem(other: IrOperand): IrValue {
    return apply("rem", this, other);
  }
  min(other: IrOperand): IrValue {
    return apply("min", this, other);
  }
  max(other: IrOperand): IrValue {
    return apply("max", this, other);
  }
  and(other: IrOperand): IrValue {
    return apply("and", this, other);
  }
  or(other: IrOperand): IrValue {
    return apply("or", this, other);
  }
  eq(other: IrOperand): IrValue {
    return apply("eq", this, other);
  }
  ne(other: IrOperand): IrValue {
    return apply("ne", this, other);
  }
  lt(other: IrOperand): IrValue {
    return apply("lt", this, other);
  }
  le(other: IrOperand): IrValue {
    return apply("le", this, other);
  }
  shl(bits: number): IrValue {
    return apply("shl", this, bits);
  }
  shr(bits: number): IrValue {
    return apply("shr", this, bits);
  }
  fma(factor: IrOperand, addend: IrOperand): IrValue {
    return apply("fma", this, factor, addend);
  }

  /** Chooses between two values by this condition, lane by lane. Both are computed. */
  select(ifTrue: IrValue, ifFalse: IrOperand): IrValue {
    const other = lift(ifFalse, ifTrue.type);
    if (this.type !== conditionOf(ifTrue.type)) mistyped("select", this.type, ifTrue.type);
    if (this.known !== undefined) return this.known ? ifTrue : other;
    return new IrValue(ifTrue.type, { op: "select" }, [ifTrue, other, this]);
  }

  convert(type: Type): IrValue {
    if (isVector(type) !== isVector(this.type)) mistyped("convert", this.type, type);
    return type === this.type ? this : new IrValue(type, { op: "convert" }, [this]);
  }

  /** The same bits as another vector type. */
  bitcast(type: "vf32" | "vi32"): IrValue {
    if (!LANE_OF[this.type]) mistyped("bitcast", this.type);
    return new IrValue(type, { op: "bitcast" }, [this]);
  }

  splat(): IrValue {
    const type = VECTOR_OF[this.type] ?? mistyped("splat", this.type);
    const folds = this.term.op === "constant" || (this.term.op === "load" && this.term.cell === this.type);
    return folds ? new IrValue(type, this.term, this.args) : new IrValue(type, { op: "splat" }, [this]);
  }

  lane(lane: number): IrValue {
    return new IrValue(LANE_OF[this.type] ?? mistyped("lane", this.type), { op: "lane", lane }, [this]);
  }
}

export const constant = (value: number | bigint, type: Type): IrValue => new IrValue(type, { op: "constant", value });

export function lift(operand: IrOperand, type: Type = "index"): IrValue {
  if (typeof operand === "number") return constant(operand, type);
  return operand.type === type ? operand : mistyped(`a place for ${type}`, operand.type);
}

export function pack(lanes: readonly IrValue[]): IrValue {
  const { type } = lanes[0];
  const args = lanes.map((lane) => lift(lane, type));
  return new IrValue(VECTOR_OF[type] ?? mistyped("pack", type), { op: "pack" }, args);
}

export const shuffle = (a: IrValue, b: IrValue, lanes: readonly number[]): IrValue =>
  new IrValue("vf32", { op: "shuffle", lanes }, [lift(a, "vf32"), lift(b, "vf32")]);

/** The floats whose float16 codes are in the low half of each lane. */
export const fromFloat16 = (codes: IrValue): IrValue =>
  new IrValue("vf32", { op: "fromFloat16" }, [lift(codes, "vi32")]);

/** The codes of the nearest float16s, with ties to even. */
export const toFloat16 = (floats: IrValue): IrValue => new IrValue("vi32", { op: "toFloat16" }, [lift(floats, "vf32")]);

export function checkCell(cell: MemoryType, type: Type): void {
  const holdsInteger = isNarrowCell(cell) ? type === "vi32" : type === "i64" || (type === "i32" && cell !== "i64");
  const fits = cell.includes("f") ? type === cell : holdsInteger;
  if (!fits) mistyped(`a cell of ${cell}`, type);
}

export function load(type: Type, cell: MemoryType, address: IrValue, offset = 0): IrValue {
  checkCell(cell, type);
  return new IrValue(type, { op: "load", cell, offset }, [lift(address)]);
}

const conditionOf = (type: Type): Type => (isVector(type) ? "vbool" : "bool");

const COMPARISONS: readonly IrOperation[] = ["eq", "ne", "lt", "le"];

const FOLDS: Partial<Record<IrOperation, (a: number, b: number) => number | boolean>> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => (b === 0 ? 0 : Math.trunc(a / b)),
  rem: (a, b) => (b === 0 ? 0 : a % b),
  min: Math.min,
  max: Math.max,
  and: (a, b) => a & b,
  eq: (a, b) => a === b,
  ne: (a, b) => a !== b,
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
};

/** Only indices and conditions fold: float identities such as x * 0 = 0 do not hold. */
function fold(op: IrOperation, type: Type, a: IrValue, b: IrValue): IrValue | undefined {
  const x = a.known;
  const y = b.known;
  const folded = x === undefined || y === undefined ? undefined : FOLDS[op]?.(x, y);
  if (folded !== undefined) return constant(Number(folded) + 0, type);
  if ((op === "add" || op === "sub") && y === 0) return a;
  if ((op === "mul" || op === "div") && y === 1) return a;
  if ((op === "add" && x === 0) || (op === "mul" && x === 1)) return b;
  if ((op === "mul" && (x === 0 || y === 0)) || (op === "rem" && y === 1)) return constant(0, type);
  return undefined;
}

export function apply(op: IrOperation, first: IrValue, ...rest: IrOperand[]): IrValue {
  const allowed: readonly Type[] = OPERAND_TYPES[op];
  if (!allowed.includes(first.type)) mistyped(op, first.type);
  const shiftsLanes = first.type === "vi32" && (op === "shl" || op === "shr");
  const args = [first, ...rest.map((operand) => lift(operand, shiftsLanes ? "i32" : first.type))];
  const type = COMPARISONS.includes(op) ? conditionOf(first.type) : first.type;
  const folded = first.type === "index" || first.type === "bool" ? fold(op, type, first, args[1]) : undefined;
  return folded ?? new IrValue(type, { op }, args);
}
