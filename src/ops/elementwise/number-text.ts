/** Numbers as Cast reads and writes them. */
import { InputError, quote } from "../../errors.ts";

/** The standard leaves the digits open. These are C's `%.8g`, which onnxruntime writes. */
export function formatNumber(x: number): string {
  if (Number.isNaN(x)) return "NaN";
  if (x < 0 || Object.is(x, -0)) return `-${formatNumber(-x)}`;
  if (x === Number.POSITIVE_INFINITY) return "INF";
  // C rounds a tie to the even digit, where toPrecision rounds it up.
  const tie = /^(\d\.\d{6}[02468])50*(e.+)/.exec(x.toExponential(30));
  const rounded = Number(tie ? tie[1] + tie[2] : x.toPrecision(8));
  if (x === 0 || (rounded >= 1e-4 && rounded < 1e8)) return String(rounded);
  return rounded.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
}

/** With `whole`, digits alone are read exactly, however many there are. */
export function parseNumber(text: string, whole: boolean): number | bigint {
  const word = text.trim().toLowerCase();
  if (whole && /^[+-]?\d+$/.test(word)) return BigInt(word);
  if (/^[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan)$/.test(word)) return Number(word);
  if (/^[+-]?inf(inity)?$/.test(word)) return word[0] === "-" ? Number.NEGATIVE_INFINITY : Number.POSITIVE_INFINITY;
  throw new InputError(`cannot cast the text ${quote(text)} to a number`);
}
