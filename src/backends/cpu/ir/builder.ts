import * as D from "../../../dims/index.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import type { Argument, Target } from "../contract.ts";
import type { Block, Builtin, Kernel, Routine, Statement } from "./kernel.ts";
import { checkCell, type IrOperand, IrValue, isVector, lift, type MemoryType, mistyped } from "./value.ts";

/** Writes one kernel, statement by statement, and collects the arguments that it needs. */
export class KernelBuilder {
  readonly scratch = new IrValue("index", { op: "scratch" });
  readonly args: Argument[] = [];
  private readonly locals: IrValue["type"][] = [];
  private readonly variables = new Set<IrValue>();
  private readonly sizes = new Map<string, IrValue>();
  private readonly prologue: Statement[] = [];
  private readonly callees = new Set<Routine>();
  private block: Statement[] = [];
  private taskNumber?: IrValue;

  constructor(readonly target: Target) {}

  /** The number of the task. Only the prologue reads it from the device, which `withFirstTask` relies on. */
  get task(): IrValue {
    this.taskNumber ??= this.declare(new IrValue("index", { op: "task" }), this.prologue);
    return this.taskNumber;
  }

  /** A dim as an index. A number becomes a constant, and a symbolic dim becomes an argument of the kernel. */
  size(dim: D.Dim): IrValue {
    if (typeof dim === "number") return lift(dim);
    const key = D.keyOf(dim);
    const size = this.sizes.get(key) ?? this.argument({ kind: "size", value: dim });
    this.sizes.set(key, size);
    return size;
  }

  address(kind: "read" | "write", buffer: PlanBuffer, byteOffset: D.Dim): IrValue {
    return this.argument({ kind, buffer, byteOffset });
  }

  /** The address of the weights that a later launch reads first, for prefetching. `own` are the weights of this one. */
  nextWeights(own: PlanBuffer): IrValue {
    return this.argument({ kind: "read", buffer: own, byteOffset: 0, isHint: true });
  }

  /** Evaluates an expression at this point, and returns a local that holds the result. */
  let(value: IrValue): IrValue {
    if (value.args.length === 0 && !this.variables.has(value)) return value;
    return this.declare(value, this.block);
  }

  variable(initial: IrValue): IrValue {
    const variable = this.declare(initial, this.block);
    this.variables.add(variable);
    return variable;
  }

  set(variable: IrValue, value: IrOperand): void {
    if (variable.term.op !== "local" || !this.variables.has(variable)) throw new TypeError("kernel IR: not a variable");
    this.block.push({ kind: "set", slot: variable.term.slot, value: lift(value, variable.type) });
  }

  store(cell: MemoryType, address: IrValue, offset: number, value: IrValue, count?: IrValue): void {
    checkCell(cell, value.type);
    if (count && !isVector(value.type)) mistyped("a partial store", value.type);
    this.block.push({ kind: "store", cell, address: lift(address), offset, value, count: count && lift(count) });
  }

  if(condition: IrValue, body: () => void, otherwise: () => void = () => {}): void {
    const { known } = lift(condition, "bool");
    if (known !== undefined) (known ? body : otherwise)();
    else this.block.push({ kind: "if", condition, body: this.nested(body), otherwise: this.nested(otherwise) });
  }

  /** do body while (condition) */
  repeat(body: () => void, condition: IrValue): void {
    this.block.push({ kind: "repeat", body: this.nested(body), condition: lift(condition, "bool") });
  }

  /** for (i = from; i < to; i += step) */
  for(from: IrOperand, to: IrOperand, step: number, body: (i: IrValue) => void): void {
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

  call(callee: Routine, args: readonly IrOperand[]): void {
    this.callees.add(callee);
    this.block.push({ kind: "call", callee, args: args.map((arg) => lift(arg)) });
  }

  builtin(name: Builtin, args: readonly IrOperand[], otherwise: () => void): void {
    this.block.push({ kind: "builtin", name, args: args.map((arg) => lift(arg)), otherwise: this.nested(otherwise) });
  }

  prefetch(address: IrValue, level: 1 | 2 = 2): void {
    this.block.push({ kind: "prefetch", address: lift(address), level });
  }

  fail(): void {
    this.block.push({ kind: "fail" });
  }

  finish(name: string): Kernel {
    return { name, locals: this.locals, body: [...this.prologue, ...this.block], callees: [...this.callees] };
  }

  private argument(argument: Argument): IrValue {
    return this.declare(new IrValue("index", { op: "argument", slot: this.args.push(argument) - 1 }), this.prologue);
  }

  private declare(value: IrValue, block: Statement[]): IrValue {
    const slot = this.locals.push(value.type) - 1;
    block.push({ kind: "set", slot, value });
    return new IrValue(value.type, { op: "local", slot });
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

/** The same kernel with one more argument, in `slot`, which is added to the number of each task. */
export function withFirstTask(kernel: Kernel, slot: number): Kernel {
  const first = new IrValue("index", { op: "argument", slot });
  const body = kernel.body.map((statement) =>
    statement.kind === "set" && statement.value.term.op === "task"
      ? { ...statement, value: statement.value.add(first) }
      : statement,
  );
  return { ...kernel, body };
}
