/** Options of the form `OLD=NEW`. A model's names may hold `=` and `,` too, so they settle where a value splits. */
import { InputError, quote } from "../src/errors.ts";

const positionsOf = (character: string, text: string) =>
  text.split("").flatMap((other, at) => (other === character ? [at] : []));

interface PairSyntax {
  /** The option and its form, as in "--rename" and "OLD=NEW". */
  readonly option: string;
  readonly form: string;
  /** The names that may stand on the left. */
  readonly left: ReadonlySet<string>;
  /** The same for the right, where it is not free text. */
  readonly right?: ReadonlySet<string>;
}

/** `a=b`, or `a=b,c=d`. The longest known name wins, and an unknown one is left for the library to refuse. */
export function parsePairs(text: string, { option, form, left, right }: PairSyntax): [string, string][] {
  const pairs: [string, string][] = [];
  for (let rest: string | undefined = text; rest !== undefined; ) {
    const piece: string = rest;
    const signs = positionsOf("=", piece);
    const known = signs.filter((at) => left.has(piece.slice(0, at)));
    const sign = known.findLast((at) => right?.has(piece.slice(at + 1))) ?? known.at(-1) ?? signs[0];
    if (!(sign > 0 && sign < piece.length - 1)) throw new InputError(`${option} ${quote(text)}: write ${form}`);
    const tail = piece.slice(sign + 1);
    const commas = right?.has(tail) ? [] : positionsOf(",", tail).filter((at) => tail.includes("=", at));
    const end = commas.findLast((at) => right?.has(tail.slice(0, at))) ?? commas[0];
    pairs.push([piece.slice(0, sign), tail.slice(0, end)]);
    rest = end === undefined ? undefined : tail.slice(end + 1);
  }
  return pairs;
}
