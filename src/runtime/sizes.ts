import * as D from "../dims/index.ts";
import { InputError } from "../errors.ts";
import { type Condition, conditionKey } from "../graph/fact.ts";
import type { Node } from "../graph/node.ts";
import type { Guard } from "./steps.ts";

/** Values of symbols, and of the dims that are made of them. */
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
    const [a, b] = [this.of(left), this.of(right)];
    return relation === "atMost" ? a <= b : a === b || (relation === "broadcasts" && (a === 1 || b === 1));
  }

  check(guards: readonly Guard[]): void {
    for (const guard of guards) {
      if (this.holds(guard)) continue;
      const { left, right, complaint, node } = guard;
      const [a, b] = [this.of(left), this.of(right)];
      const symbols = new Map([left, right].flatMap(D.symbolsOf).map(({ key, name }) => [name, this.symbols.get(key)]));
      const given = [...symbols].map(([name, size]) => `${D.format(D.symbol(name))} = ${size}`).join(", ");
      throw new InputError(
        `${node} cannot run with the shapes of these inputs: ${complaint(`${a}`, `${b}`)} (${given})`,
      );
    }
  }
}

export const isBoundBy = (symbols: ReadonlySet<string>, dim: D.Dim): boolean =>
  D.symbolsOf(dim).every(({ key }) => symbols.has(key));

/** A node's requirements that can be checked once these symbols have values. */
export const guardsOf = (node: Node, symbols: ReadonlySet<string>): Guard[] =>
  node.requirements
    .filter(({ left, right }) => isBoundBy(symbols, left) && isBoundBy(symbols, right))
    .map((requirement) => ({ ...requirement, node: String(node) }));

/** The first guard of each kind. Models repeat their layers, and with them the requirements. */
export function distinct(guards: readonly Guard[]): Guard[] {
  const first = new Map<string, Guard>();
  for (const guard of guards) {
    const key = conditionKey(guard);
    if (!first.has(key)) first.set(key, guard);
  }
  return [...first.values()];
}
