/** What an equation between sizes, which a node requires, says about the inputs. */
import * as D from "../dims/index.ts";
import type { Requirement } from "../graph/fact.ts";
import { followsFromInputs } from "./ports.ts";

/** The sides without what they share, which is right where that is not 0: 64*batch*seq = 1024*batch is seq = 16. */
function cancelled({ left, right }: Requirement): D.Dim[] {
  const terms = [left, right].flatMap((side) =>
    typeof side === "number" ? [{ coefficient: side, atoms: [] }] : side.terms,
  );
  const common = D.ofTerms([D.commonFactor(terms)]);
  return [left, right].map((side) => D.exactDiv(side, common) ?? side);
}

/** Whether it can hold only where an input is empty, as 768*batch = 720*batch does. */
export function needsEmptyInput(requirement: Requirement): boolean {
  const { relation, left, right } = requirement;
  const isProduct = (dim: D.Dim) => typeof dim !== "number" && dim.terms.length === 1 && followsFromInputs(dim);
  if (relation !== "equal" || !isProduct(left) || !isProduct(right)) return false;
  const [a, b] = cancelled(requirement);
  return D.knownDifferent(a, b);
}

const PROBES = [1024, 3000];

/** The inputs' symbols that it ties to a number, as the equation that says so. One that broadcasts may be 1 too. */
export function pinned(requirement: Requirement): { dim: D.Dim; size: number } | undefined {
  const { relation, left, right } = requirement;
  if (relation === "atMost" || left === 0 || right === 0) return undefined;
  const [a, b] = relation === "equal" ? cancelled(requirement) : [left, right];
  const [dim, size] = typeof a === "number" ? [b, a] : [a, b];
  const symbols = D.symbolsOf(dim);
  if (typeof size !== "number" || symbols.length === 0 || !followsFromInputs(dim) || D.knownDifferent(a, b))
    return undefined;
  // An equation that analysis cannot prove may still hold at every size, but for the very smallest.
  const holdsAt = (probe: number) => D.evaluate(dim, new Map(symbols.map(({ key }) => [key, probe]))) === size;
  return PROBES.every(holdsAt) ? undefined : { dim, size };
}
