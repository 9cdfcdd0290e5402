/** The values that one run gives to symbols, and whether a plan is right for that run. */
import * as D from "../dims/index.ts";
import { InputError } from "../errors.ts";
import type { Condition, Fact } from "../graph/fact.ts";
import { isInteger } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { complaintOf, type Guard } from "./guards.ts";
import type { Outline } from "./plan.ts";

/** Values by the position of the input. One that is not given is `undefined`. */
export type InputValues = readonly (Value | undefined)[];

/** Values of symbols, by their keys, and of the dims that are made of them. */
export class Sizes {
  private readonly known = new Map<string, number>();

  constructor(readonly symbols: ReadonlyMap<string, number>) {}

  readonly of = (dim: D.Dim): number => {
    if (typeof dim === "number") return dim;
    const size = this.known.get(dim.key) ?? D.evaluate(dim, this.symbols);
    this.known.set(dim.key, size);
    return size;
  };

  holds({ relation, left, right }: Condition): boolean {
    const a = this.of(left);
    const b = this.of(right);
    return relation === "atMost" ? a <= b : a === b || (relation === "broadcasts" && (a === 1 || b === 1));
  }

  /** Refuses the run if it breaks a guard. */
  check(guards: readonly Guard[]): void {
    const guard = guards.find((candidate) => !this.holds(candidate));
    if (!guard) return;
    const { left, right, node, operands } = guard;
    const complaint = complaintOf(guard, `${this.of(left)}`, `${this.of(right)}`);
    if (operands) {
      const filled = [...operands].reduce((text, [name, dim]) => text.replaceAll(name, `${this.of(dim)}`), complaint);
      throw new InputError(`${node}: ${filled}`);
    }
    const symbols = new Map([left, right].flatMap(D.symbolsOf).map(({ key, name }) => [name, this.symbols.get(key)]));
    const given = [...symbols].map(([name, size]) => `${D.format(D.symbol(name))} = ${size}`).join(", ");
    throw new InputError(`${node} cannot run with the shapes of these inputs: ${complaint} (${given})`);
  }
}

/** For what is computed at load, where every size is a number. */
export const NO_SIZES = new Sizes(new Map());

/** A switch is a lone integer or flag. It may choose a branch, as a sample rate or "use the cache" does. */
export const isSwitch = ({ dtype, shape }: Fact): boolean =>
  dtype !== undefined && (dtype === "bool" || isInteger(dtype)) && shape?.every((dim) => dim === 1) === true;

/** Whether a dim has this value. A lone symbol that has none yet gets it. */
function hasValue(dim: D.Dim, value: number, symbols: Map<string, number>): boolean {
  const key = D.asSymbol(dim)?.key;
  if (key === undefined) return dim === value;
  const known = symbols.get(key);
  if (known === undefined) symbols.set(key, value);
  return known === undefined || known === value;
}

/** Gives values to the lone symbols of a fact, and returns whether the value fits the fact. */
function matches(fact: Fact, value: Value, symbols: Map<string, number>): boolean {
  if (!(value instanceof Tensor)) return fact.kind === value.kind;
  if (fact.dtype !== value.dtype || fact.shape?.length !== value.rank) return false;
  for (let axis = 0; axis < value.rank; axis++)
    if (!hasValue(fact.shape[axis], value.shape[axis], symbols)) return false;
  return !fact.values || hasValue(fact.values[0], Number(value.get()), symbols);
}

/** The values that the given inputs give the symbols, if they fit these facts. */
export function sizesFor(facts: readonly (Fact | undefined)[], inputs: InputValues): Sizes | undefined {
  const symbols = new Map<string, number>();
  const fits = inputs.every((value, slot) => !value || matches(facts[slot] ?? {}, value, symbols));
  return fits ? new Sizes(symbols) : undefined;
}

/** Whether a plan is the right variant for these inputs. */
export function accepts(plan: Pick<Outline, "inputs" | "conditions">, inputs: InputValues): boolean {
  const facts = plan.inputs.map((input) => input?.fact);
  const sizes = inputs.every((value, slot) => !value === !facts[slot]) ? sizesFor(facts, inputs) : undefined;
  return sizes !== undefined && plan.conditions.every((condition) => sizes.holds(condition));
}
