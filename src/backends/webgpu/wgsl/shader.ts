/** What a generator writes a kernel with. Its methods give pieces of WGSL, and note what those need declared. */
import * as D from "../../../dims/index.ts";
import { UnsupportedError } from "../../../errors.ts";
import type { PlanBuffer, View } from "../../../plan/buffers.ts";
import type { DataCheck } from "../../../plan/data-checks.ts";
import type { Epilogue } from "../../../plan/kernel-calls.ts";
import type { Formula } from "../../../tensor/formula.ts";
import { formulaCode } from "../formulas/emit.ts";
import { type Target, widthOf } from "../target.ts";
import type { BufferUse } from "./bindings.ts";
import { loadingCode, storingCode, vectorLoadingCode } from "./elements.ts";
import { int, typeOf } from "./types.ts";

/** WGSL for an i32 on each axis. */
export type Index = readonly string[];

export function requireInt32(size: number): number {
  if (Math.abs(size) < 2 ** 31) return size;
  throw new UnsupportedError(`the webgpu engine counts in 32 bits, and this model needs a size or a stride of ${size}`);
}

export const isMultiple = (dim: D.Dim, of: number): boolean => D.mod(dim, of) === 0;

/** Whether `load4` may read a view along an axis, at each index that is a multiple of 4 on that axis. */
export const hasVectors = ({ shape, strides, offset }: View, axis: number): boolean =>
  strides[axis] === 1 &&
  isMultiple(offset, 4) &&
  strides.every((stride, other) => other === axis || shape[other] === 1 || isMultiple(stride, 4));

export class Shader {
  readonly uses = new Map<PlanBuffer, BufferUse>();
  /** The dims that a run passes in. The first is a 0 that the compiler cannot see, for `settled` in `floats.ts`. */
  readonly args: D.Dim[] = [0];
  readonly declarations = new Set<string>();
  readonly checks: DataCheck[] = [];
  private readonly functions = new Map<string, string>();
  private readonly offsets = new Map<string, string>();

  /** The checks of a program are numbered, and `firstCheck` is the number for this kernel's first. */
  constructor(
    readonly target: Target,
    private readonly firstCheck: number,
  ) {}

  /** A dim as an i32. A number becomes part of the code, and any other dim an argument. */
  size(dim: D.Dim): string {
    if (typeof dim === "number") return int(requireInt32(dim));
    const known = this.args.findIndex((arg) => D.equals(arg, dim));
    return known < 0 ? this.argument(dim) : argumentAt(known);
  }

  /** A dim as an argument, even if it is a number. Kernels that differ in nothing else are then compiled once. */
  argument(dim: D.Dim): string {
    return argumentAt(this.args.push(dim) - 1);
  }

  /** Adds a declaration outside the entry point, such as a function or workgroup memory. The same text is added once. */
  declare(text: string): void {
    this.declarations.add(text);
  }

  /** Declares a function, given from its parameters on, and returns its name. The same text gets the same name. */
  function(stem: string, text: string): string {
    const name = this.functions.get(text) ?? `${stem}_${this.functions.size}`;
    this.functions.set(text, name);
    this.declare(`fn ${name}${text}`);
    return name;
  }

  /** The index along each of some extents, of a row-major position among them. */
  unravel(position: string, extents: readonly D.Dim[]): string[] {
    return extents.map((extent, axis) => {
      if (extent === 1) return "0i";
      // A constant divisor of 0 would not compile. Nothing runs for an empty tensor.
      const divisor = (dim: D.Dim) => `u32(${this.size(dim || 1)})`;
      const inner = D.product(extents.slice(axis + 1));
      const quotient = inner === 1 ? `u32(${position})` : `u32(${position}) / ${divisor(inner)}`;
      return `i32(${axis === 0 ? quotient : `(${quotient}) % ${divisor(extent)}`})`;
    });
  }

  /** How many elements past a view's first an index lies. */
  position({ shape, strides }: Pick<View, "shape" | "strides">, index: Index): string {
    const terms = strides.flatMap((stride, axis) => {
      if (stride === 0 || shape[axis] === 1) return [];
      return stride === 1 ? `(${index[axis]})` : `(${index[axis]}) * ${this.size(stride)}`;
    });
    return terms.join(" + ") || "0i";
  }

  /**
   * A view's element, in the type that `typeOf` gives. `at` is an index, or a position. It must lie in the buffer even if
   * the value is dropped, since WGSL lets an access out of bounds end the invocation.
   */
  load(view: View, at: Index | string): string {
    const body = loadingCode(view, this.use(view.buffer, "isRead").id);
    return `${this.function("load", `(i: i32) -> ${typeOf(view.dtype)} { ${body} }`)}(${this.address(view, at)})`;
  }

  /** A vec4 of the elements from `at` on, along an axis for which `hasVectors` holds. Those past the end may be anything. */
  load4(view: View, at: Index | string): string {
    const use = this.use(view.buffer, "isRead");
    use.hasVectors ||= widthOf(view) === 4;
    const type = `vec4<${typeOf(view.dtype)}>`;
    const oneByOne = () => [0, 1, 2, 3].map((lane) => this.load({ ...view, offset: 0 }, `i + ${lane}`)).join(", ");
    const body = vectorLoadingCode(view, use.id) ?? `return ${type}(${oneByOne()});`;
    return `${this.function("load4", `(i: i32) -> ${type} { ${body} }`)}(${this.address(view, at)})`;
  }

  /** A statement. */
  store(view: View, at: Index | string, value: string): string {
    const body = storingCode(view, this.use(view.buffer, "isWritten").id);
    const name = this.function("store", `(i: i32, x: ${typeOf(view.dtype)}) { ${body} }`);
    return `${name}(${this.address(view, at)}, ${value});`;
  }

  /** A formula of some values. */
  compute(formula: Formula, values: readonly string[]): string {
    const { text, args } = formulaCode(formula, values);
    return `${this.function("formula", text)}(${args.join(", ")})`;
  }

  /** An epilogue of the result at an index. */
  apply(epilogue: Epilogue | undefined, index: Index, result: string): string {
    if (!epilogue) return result;
    return this.compute(epilogue.formula, [...epilogue.inputs.map((view) => this.load(view, index)), result]);
  }

  /** A statement that fails the run, at a value of `check.values` that is not allowed. The kernel goes on regardless. */
  fail(check: DataCheck, value: string): string {
    const type = typeOf(check.values.dtype);
    const words = type === "vec2u" ? value : `vec2u(${type === "bool" ? "u32" : "bitcast<u32>"}(${value}), 0u)`;
    return `fail(${this.argument(this.firstCheck + this.checks.push(check) - 1)}, ${words});`;
  }

  use(buffer: PlanBuffer, how: "isRead" | "isWritten"): BufferUse {
    const fresh = { id: this.uses.size, buffer, isRead: false, isWritten: false, hasVectors: false };
    const use = this.uses.get(buffer) ?? fresh;
    this.uses.set(buffer, use);
    use[how] = true;
    return use;
  }

  /** An offset is an argument, so that the slices of a tensor share their kernels. */
  private address(view: View, at: Index | string): string {
    const position = typeof at === "string" ? at : this.position(view, at);
    if (view.offset === 0) return position;
    const offset = this.offsets.get(D.keyOf(view.offset)) ?? this.argument(view.offset);
    this.offsets.set(D.keyOf(view.offset), offset);
    return `${offset} + (${position})`;
  }
}

const argumentAt = (place: number) => `args[${place >> 2}].${"xyzw"[place & 3]}`;
