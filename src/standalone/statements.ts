/**
 * A script as statements that read the same in C and in JavaScript. Sizes are doubles in the array `d`, so that one too
 * large shows as such and cannot wrap. Each target defines the few functions that are called here.
 */

import { ALIGNMENT, widthOf } from "../backends/cpu/contract.ts";
import * as D from "../dims/index.ts";
import type { View } from "../plan/buffers.ts";
import type { Guard } from "../plan/guards.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Action, Address, HostData, Script } from "./script.ts";

export interface Dialect {
  /** Declares a loop counter. */
  readonly counter: string;
  /** Converts a double to an integer that can be added to an address. */
  whole(text: string): string;
  input(index: number): string;
  list(dtype: DType, values: readonly string[]): string;
  /** The statement that ends the run with an error, because these two values break a guard. */
  refuse(guard: Guard, left: string, right: string): string;
}

export interface Statements {
  /** Fills `d`, which starts with the symbols, and checks the guards. */
  readonly sizes: readonly string[];
  readonly count: number;
  /** Expressions in `d`. */
  readonly arenaBytes: string;
  readonly outputShapes: readonly (readonly string[])[];
  readonly run: readonly string[];
}

const FUNCTIONS = { floorDiv: "quotient", mod: "modulo", min: "fmin", max: "fmax", broadcast: "broadcast" } as const;

const nested = (name: string, args: readonly string[]) => args.reduce((a, b) => `${name}(${a}, ${b})`);

class Writer {
  readonly sizes: string[] = [];
  readonly names: Map<string, string>;
  private readonly starts: string[] = [];

  constructor(
    private readonly script: Script,
    private readonly dialect: Dialect,
  ) {
    this.names = new Map(script.symbols.map(({ key }, index) => [`symbol ${key}`, `d[${index}]`]));
  }

  dim(dim: D.Dim): string {
    if (typeof dim === "number") return String(dim);
    const symbol = D.asSymbol(dim);
    if (symbol) return this.names.get(`symbol ${symbol.key}`) as string;
    const atom = (part: D.Atom) =>
      part.kind === "symbol"
        ? (this.names.get(`symbol ${part.symbol.key}`) as string)
        : nested(
            FUNCTIONS[part.kind],
            part.args.map((arg) => this.dim(arg)),
          );
    const term = ({ coefficient, atoms }: D.Term) =>
      [...(coefficient === 1 && atoms.length > 0 ? [] : [coefficient]), ...atoms.map(atom)].join(" * ");
    return this.named(D.structureOf(dim).map(term).join(" + "));
  }

  check(guard: Guard): void {
    const a = this.dim(guard.left);
    const b = this.dim(guard.right);
    const holds = { equal: `${a} == ${b}`, atMost: `${a} <= ${b}`, broadcasts: `broadcast(${a}, ${b}) >= 0` };
    this.sizes.push(`if (!(${holds[guard.relation]})) ${this.dialect.refuse(guard, a, b)}`);
  }

  /** Lays the slots end to end, and returns their total size. */
  layOut(): string {
    let end = "0";
    for (const sizes of this.script.slots) {
      this.starts.push(end);
      const largest = nested("fmax", [...new Set(["0", ...sizes.map((bytes) => this.dim(bytes))])]);
      end = this.named(`${end} + ${ALIGNMENT} * (quotient(${largest}, ${ALIGNMENT}) + 2)`);
    }
    return end;
  }

  action(action: Action): string {
    if (action.kind === "upload") return this.upload(action.from, action.to, action.view);
    if (action.kind === "download") {
      const { dtype, shape } = this.script.outputs[action.output];
      return `download(${action.output}, ${this.address(action.from)}, ${this.whole(D.mul(D.product(shape), widthOf(dtype)))});`;
    }
    if (action.kind === "turn") return "do {";
    const words = action.args.map((arg) =>
      typeof arg === "object" && "slot" in arg ? this.address(arg) : this.whole(arg),
    );
    if (action.kind !== "launch") {
      return action.kind === "enter" ? `if (enter(${words.join(", ")})) {` : `} while (next(${words.join(", ")})); }`;
    }
    return `launch(${[action.kernel, this.whole(action.tasks), ...words].join(", ")});`;
  }

  private named(text: string): string {
    if (!this.names.has(text)) {
      this.sizes.push(`d[${this.names.size}] = ${text};`);
      this.names.set(text, `d[${this.names.size}]`);
    }
    return this.names.get(text) as string;
  }

  private whole(dim: D.Dim): string {
    return typeof dim === "number" ? String(dim) : this.dialect.whole(this.dim(dim));
  }

  private address({ slot, offset }: Address): string {
    const start = slot === "weights" ? slot : `arena + ${this.dialect.whole(this.starts[slot])}`;
    return offset === 0 ? start : `${start} + ${this.whole(offset)}`;
  }

  /** Emits a loop for each axis outside the longest run that is contiguous in the arena. */
  private upload(from: HostData, to: Address, { dtype, shape, strides }: View): string {
    const { dialect } = this;
    const dense = D.denseLayout(shape).strides;
    const outer = shape.findLastIndex((extent, axis) => extent !== 1 && !D.equals(strides[axis], dense[axis])) + 1;
    const axes = shape.slice(0, outer);
    const bytes = (elements: D.Dim) => this.whole(D.mul(elements, widthOf(dtype)));
    const at = (start: string, steps: readonly D.Dim[]) =>
      [start, ...axes.map((_, i) => `i${i} * ${bytes(steps[i])}`)].join(" + ");
    const loops = axes.map(
      (extent, i) => `for (${dialect.counter} i${i} = 0; i${i} < ${this.whole(extent)}; i${i}++) `,
    );
    const source =
      "input" in from
        ? dialect.input(from.input)
        : dialect.list(
            dtype,
            from.values.map((value) => this.whole(value)),
          );
    return `${loops.join("")}upload(${at(this.address(to), strides)}, ${source}, ${at("0", dense)}, ${bytes(D.product(shape.slice(outer)))});`;
  }
}

export function statementsOf(script: Script, dialect: Dialect): Statements {
  const writer = new Writer(script, dialect);
  for (const guard of script.guards) writer.check(guard);
  const arenaBytes = writer.layOut();
  const run = script.actions.map((action) => writer.action(action));
  const outputShapes = script.outputs.map(({ shape }) => shape.map((dim) => writer.dim(dim)));
  return { sizes: [...new Set(writer.sizes)], count: writer.names.size, arenaBytes, outputShapes, run };
}

export const indented = (lines: readonly string[], depth = 1): string =>
  lines.map((line) => "  ".repeat(depth) + line).join("\n");
