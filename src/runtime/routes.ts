/** Which program serves which inputs. */
import * as D from "../dims/index.ts";
import type { Condition, Fact } from "../graph/fact.ts";
import { isInteger } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { Inputs } from "./feeds.ts";
import type { Program } from "./program.ts";
import { type Entry, Recent } from "./recent.ts";
import { Sizes } from "./sizes.ts";

/** A program, and the inputs that it is right for: those that fit the facts and meet the conditions. */
export interface Route {
  /** None for an input that is not given. */
  readonly facts: readonly (Fact | undefined)[];
  readonly conditions: readonly Condition[];
  readonly program: Program;
}

/** A lone integer or flag may choose a branch, as a sample rate or "use the cache" does. */
export const isSwitch = ({ dtype, shape }: Fact): boolean =>
  dtype !== undefined && (dtype === "bool" || isInteger(dtype)) && shape?.every((dim) => dim === 1) === true;

/** Binds the lone symbols of a fact, and says whether the value fits it. */
function matches(fact: Fact, value: Value, symbols: Map<string, number>): boolean {
  if (!(value instanceof Tensor)) return fact.kind === value.kind;
  if (fact.dtype !== value.dtype || fact.shape?.length !== value.rank) return false;
  const sizes = fact.values ? [...value.shape, Number(value.get())] : value.shape;
  return [...fact.shape, ...(fact.values ?? [])].every((dim, axis) => {
    const key = D.asSymbol(dim)?.key;
    if (key !== undefined && !symbols.has(key)) symbols.set(key, sizes[axis]);
    return (key === undefined ? dim : symbols.get(key)) === sizes[axis];
  });
}

/** The values that the given inputs give the symbols, if they fit these facts. */
export function sizesFor(facts: Route["facts"], inputs: Inputs): Sizes | undefined {
  const symbols = new Map<string, number>();
  const fits = inputs.every((value, slot) => !value || matches(facts[slot] ?? {}, value, symbols));
  return fits ? new Sizes(symbols) : undefined;
}

/** Remembers the program for inputs like recent ones, so that a call finds it with one look-up. */
export class Dispatcher {
  private readonly programs = new Recent<Program | undefined>();

  constructor(
    private readonly hasSwitches: boolean,
    private readonly find: (inputs: Inputs) => Program | undefined,
  ) {}

  /** Gives nothing if no program is found. */
  run(inputs: Inputs): Value[] | undefined {
    let entry = this.programs.start();
    for (const value of inputs) {
      if (!(value instanceof Tensor)) entry = entry.after(value?.kind);
      else {
        entry = entry.after(value.dtype);
        for (const extent of value.shape) entry = entry.after(extent);
        if (this.hasSwitches && value.size === 1 && isSwitch(value)) entry = entry.after("=").after(value.get());
      }
    }
    const program = entry.value ?? this.learn(entry, inputs);
    return program?.run(inputs.includes(undefined) ? inputs.filter((value) => value !== undefined) : inputs);
  }

  private learn(entry: Entry<Program | undefined>, inputs: Inputs): Program | undefined {
    return this.programs.fill(entry, () => this.find(inputs));
  }
}
