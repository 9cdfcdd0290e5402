/** Symbolic values. They are immutable and belong to no model, so any of them can be combined. */
import { InputError, printable, quote } from "../errors.ts";
import type { DeclaredType } from "../graph/declared.ts";
import { Fact } from "../graph/fact.ts";
import { isStructural, type Op, opName } from "../graph/op.ts";
import { checkOptions } from "../options.ts";
import type { CompileOptions } from "../runtime/options.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { Feed } from "./feed.ts";

/** One use of an op. Its outputs share it. */
export interface OpCall {
  readonly id: number;
  readonly name: string;
  readonly op: Op;
  /** An omitted input is `undefined`. */
  readonly inputs: readonly (Expression | undefined)[];
  /** What the op's bodies read from outside. */
  readonly captures: readonly Expression[];
  /** An omitted output is `undefined`. */
  readonly outputNames: readonly (string | undefined)[];
  /** The constructor of each output adds it to this list. */
  readonly outputs: Expression[];
}

export abstract class Expression {
  /** The values that this one is computed from. */
  readonly inputs: readonly Expression[];
  /** 0 without inputs, else one more than the highest among them. */
  readonly topologicalRank: number;
  /** The type that a called model declares for this output. It may be stale, so it never becomes a fact. */
  declaredType?: DeclaredType;

  /** Values come from `placeholder`, `constant`, `variable` and the operators. */
  constructor(
    readonly opCall: OpCall,
    readonly fact: Fact,
    readonly slot = 0,
  ) {
    opCall.outputs[slot] = this;
    this.inputs = [...opCall.inputs.filter((input) => input !== undefined), ...opCall.captures];
    this.topologicalRank = this.inputs.reduce((rank, input) => Math.max(rank, input.topologicalRank + 1), 0);
  }

  get name(): string {
    return this.opCall.outputNames[this.slot] ?? this.opCall.name;
  }

  /** Whether it is a placeholder, a constant or a variable. */
  get isSource(): boolean {
    return isStructural(this.opCall.op);
  }

  /** Visits this value and its ancestors, each before its inputs are: once, or once for every path that leads to it. */
  visit(visitor: (value: Expression) => void, options: { everyPath?: boolean } = {}): void {
    checkOptions("visit", options, { everyPath: "boolean" });
    const { everyPath = false } = options;
    if (!everyPath) {
      for (const value of ancestry([this]).reverse()) visitor(value);
      return;
    }
    const pending: Expression[] = [this];
    for (let value = pending.pop(); value; value = pending.pop()) {
      visitor(value);
      for (const input of value.inputs.toReversed()) pending.push(input);
    }
  }

  abstract eval<Output extends Value = Tensor>(feed?: Feed, options?: CompileOptions): Promise<Output>;

  toString(): string {
    const inputs = this.opCall.inputs.map((input) => input?.name ?? "_").join(", ");
    const origin = this.isSource ? "" : ` = ${opName(this.opCall.op)}(${inputs})`;
    return printable(`${this.name}: ${Fact.format(this.fact)}${origin}`);
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

/** For callers that have no type checker. */
export function requireExpression(given: Expression, role: string): Expression {
  if (given instanceof Expression) return given;
  const what = Array.isArray(given) ? "a list" : quote(String(given));
  throw new InputError(`${role} must be a value of the builder, but is ${what}`);
}

/** The values and all their ancestors, once each, in the order in which they were made: each after its inputs. */
export function ancestry(values: readonly Expression[]): Expression[] {
  const found = new Set(values);
  for (const value of found) for (const input of value.inputs) found.add(input);
  return [...found].sort((a, b) => a.opCall.id - b.opCall.id || a.slot - b.slot);
}
