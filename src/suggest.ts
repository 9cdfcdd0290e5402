/** Help with a name that was not found. */
import { quote } from "./errors.ts";

const MAX_LISTED = 12;

/** The fewest insertions, deletions, replacements and swaps of neighbours that turn one text into the other. */
function distance(a: string, b: string): number {
  let older: number[] = [];
  let above = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      row[j] = Math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] === b[j - 1] ? 0 : 1));
      if (i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1]) row[j] = Math.min(row[j], older[j - 2] + 1);
    }
    [older, above] = [above, row];
  }
  return above[b.length];
}

/** The known name that `name` is likely a slip for. */
export function nearest(name: string, known: Iterable<string>): string | undefined {
  let best: string | undefined;
  let bound = Math.min(Math.floor(name.length / 3), 3) + 1;
  for (const candidate of known) {
    if (Math.abs(candidate.length - name.length) >= bound) continue;
    const edits = distance(name.toLowerCase(), candidate.toLowerCase());
    if (edits < bound) [best, bound] = [candidate, edits];
  }
  return best;
}

/** The end of a message: a suggestion, or nothing. */
export function didYouMean(name: string, known: Iterable<string>): string {
  const guess = nearest(name, known);
  return guess === undefined ? "" : `; did you mean ${quote(guess)}?`;
}

/** The first few names, quoted. */
export const listNames = (names: readonly string[]): string =>
  [...names.slice(0, MAX_LISTED).map(quote), ...(names.length > MAX_LISTED ? ["…"] : [])].join(", ");

/** The end of a message: a suggestion, or else what there is to choose from. */
export function choices(name: string, known: readonly string[]): string {
  return didYouMean(name, known) || (known.length > 0 ? `; choose from ${listNames(known)}` : "; there is none");
}
