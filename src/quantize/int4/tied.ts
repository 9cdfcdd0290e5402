/** Groups the uses of one matrix, so that it is rounded and stored once however many copies of it the model has. */
import { progress } from "../../progress.ts";
import { isMultipleOf, type Matrix, type Summary, summarise } from "./matrix.ts";
import type { Use } from "./uses.ts";

export interface Group {
  readonly matrix: Matrix;
  /** The greatest magnitude in the matrix. */
  readonly largest: number;
  /** Each use, with its own matrix's ratio to this one. That is not 1 where a factor has been folded into a copy. */
  readonly ratios: Map<Use, number>;
}

/** A matrix is compared with at most this many that look like it, which keeps the cost linear. */
const MAX_COMPARED = 4;

export function groupByMatrix(uses: readonly Use[]): Group[] {
  const groups: Group[] = [];
  const alike = new Map<string, Group[]>();

  function place({ matrix, dtype }: Use, { largest, signs }: Summary): { group: Group; ratio: number } {
    const key = [dtype, matrix.depth, matrix.width, signs].join();
    const candidates = alike.get(key) ?? [];
    for (const group of Number.isFinite(largest) ? candidates : []) {
      const ratio = largest === group.largest ? 1 : largest / group.largest;
      // A result that is scaled only afterwards might leave the range of its type.
      const isSafe = ratio === 1 || (dtype === "float32" && Math.abs(Math.log2(ratio)) <= 16);
      if (isSafe && isMultipleOf(matrix, group.matrix, ratio)) return { group, ratio };
    }
    const group: Group = { matrix, largest, ratios: new Map() };
    groups.push(group);
    alike.set(key, [group, ...candidates].slice(0, MAX_COMPARED));
    return { group, ratio: 1 };
  }

  // Many nodes may read one weight in the same way, and it is then read only for the first.
  const placed = new Map<object, Map<string, ReturnType<typeof place>>>();
  for (const [index, use] of uses.entries()) {
    progress("reading weights", index / uses.length);
    const { weight, isTransposed, factor } = use.matrix;
    const views = placed.get(weight) ?? new Map<string, ReturnType<typeof place>>();
    const view = [use.dtype, isTransposed, factor].join();
    const found = views.get(view) ?? place(use, summarise(use.matrix));
    placed.set(weight, views.set(view, found));
    found.group.ratios.set(use, found.ratio);
  }
  return groups;
}
