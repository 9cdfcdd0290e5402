import * as D from "../../../dims/index.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import type { Argument, Target } from "../contract.ts";
import type { Block, Kernel, Routine, Statement } from "./kernel.ts";
import { type Cell, checkCell, lift, mistyped, type Operand, Value } from "./value.ts";

/** Writes one kernel, statement by statement, and collects the arguments that it needs. */
export class Builder {
  readonly task = new Value("index", { op: "task" });
  readonly scratch = new Value("index", { op: "scratch" });
  readonly args: Argument[] = [];
  private readonly locals: Value["type"][] = [];
  private readonly variables = new Set<Value>();
  private readonly sizes = new Map<string, Value>();
  private readonly prologue: Statement[] = [];
  private readonly callees = new Set<Routine>();
  private block: Statement[] = [];

  constructor(readonly target: Target) {}

  /** A dim as an index. A number becomes a constant, and a symbolic dim becomes an argument of the kernel. */
  size(dim: D.Dim): Value {
    if (typeof dim === "number") return lift(dim);
    const key = D.keyOf(dim);
    const size = this.sizes.get(key) ?? this.argument({ kind: "size", value: dim });
    this.sizes.set(key, size);
    return size;
  }

  address(kind: "read" | "write", buffer: PlanBuffer, byteOffset: D.Dim): Value {
    return this.argument({ kind, buffer, byteOffset });
  }

  /** Evaluates an expression at this point, and returns a local that holds the result. */
  let(value: Value): Value {
    if (value.args.length === 0 && !this.variables.has(value)) return value;
    return this.declare(value, this.block);
  }

  variable(initial: Value): Value {
    const variable = this.declare(initial, this.block);
    this.variables.add(variable);
    return variable;
  }

  set(variable: Value, value: Operand): void {
    if (variable.term.op !== "local" || !this.variables.has(variable)) throw new TypeError("kernel IR: not a variable");
    this.block.push({ kind: "set", slot: variable.term.slot, value: lift(value, variable.type) });
  }

  store(cell: Cell, address: Value, offset: number, value: Value, count?: Value): void {
    checkCell(cell, value.type);
    if (count && cell !== "vf32") mistyped("a partial store", value.type);
    this.block.push({ kind: "store", cell, address: lift(address), offset, value, count: count && lift(count) });
  }

  if(condition: Value, body: () => void, otherwise: () => void = () => {}): void {
    const { known } = lift(condition, "bool");
    if (known !== undefined) (known ? body : otherwise)();
    else this.block.push({ kind: "if", condition, body: this.nested(body), otherwise: this.nested(otherwise) });
  }

  /** do body while (condition) */
  repeat(body: () => void, condition: Value): void {
    this.block.push({ kind: "repeat", body: this.nested(body), condition: lift(condition, "bool") });
  }

  /** for (i = from; i < to; i += step) */
  for(from: Operand, to: Operand, step: number, body: (i: Value) => void): void {
    const start = this.let(lift(from));
    const end = this.let(lift(to));
    this.if(start.lt(end), () => {
      if (end.le(start.add(step)).known) return body(start);
      const i = this.variable(start);
      this.repeat(() => {
        body(i);
        this.set(i, i.add(step));
      }, i.lt(end));
    });
  }

  call(callee: Routine, args: readonly Operand[]): void {
    this.callees.add(callee);
    this.block.push({ kind: "call", callee, args: args.map((arg) => lift(arg)) });
  }

  prefetch(address: Value): void {
    this.block.push({ kind: "prefetch", address: lift(address) });
  }

  fail(): void {
    this.block.push({ kind: "fail" });
  }

  finish(name: string): Kernel {
    return { name, locals: this.locals, body: [...this.prologue, ...this.block], callees: [...this.callees] };
  }

  private argument(argument: Argument): Value {
    return this.declare(new Value("index", { op: "argument", slot: this.args.push(argument) - 1 }), this.prologue);
  }

  private declare(value: Value, block: Statement[]): Value {
    const slot = this.locals.push(value.type) - 1;
    block.push({ kind: "set", slot, value });
    return new Value(value.type, { op: "local", slot });
  }

  private nested(emit: () => void): Block {
    const outer = this.block;
    const inner: Statement[] = [];
    this.block = inner;
    emit();
    this.block = outer;
    return inner;
  }
}
