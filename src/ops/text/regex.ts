/** Patterns in RE2's syntax, as ONNX specifies. The library does not backtrack, so no pattern can stall a run. */
import { loadRe2 } from "#re2";
import { InvalidModelError, printable, quote, UnsupportedError } from "../../errors.ts";

/** The most instructions in a compiled pattern. A character of text may cost a step for each. */
const MAX_INSTRUCTIONS = 100_000;

/** How the library refuses what RE2 itself accepts, so that the model is not at fault. */
const UNSUPPORTED =
  /invalid escape sequence: `\\C`|duplicate capture|named capture: `\(\?P?<[\p{L}\p{N}_]+>|too (large|deeply)/u;

function compile(pattern: string) {
  const { RE2JS, RE2JSSyntaxException } = loadRe2();
  try {
    const compiled = RE2JS.compile(pattern, RE2JS.LONGEST_MATCH);
    if (compiled.programSize() <= MAX_INSTRUCTIONS) return compiled;
  } catch (error) {
    if (!(error instanceof RE2JSSyntaxException)) throw error;
    const reason = printable(error.message.replace("error parsing regexp: ", ""));
    if (UNSUPPORTED.test(reason))
      throw new UnsupportedError(`tgc cannot read the pattern ${quote(pattern)}: ${reason}`);
    throw new InvalidModelError(`the pattern ${quote(pattern)} is not RE2 syntax: ${reason}`);
  }
  throw new UnsupportedError(`the pattern repeats to more than ${MAX_INSTRUCTIONS} parts`);
}

/** Gives a test of whether a whole text matches. */
export function compileMatcher(pattern: string): (text: string) => boolean {
  const compiled = compile(pattern);
  return (text) => compiled.matches(text);
}

/** The leftmost match at or after `from`, and of those the longest. Positions are indices of the string. */
export type RegexSearch = (text: string, from: number) => { start: number; end: number } | undefined;

export function compileSearch(pattern: string): RegexSearch {
  const compiled = compile(pattern);
  return (text, from) => {
    const matcher = compiled.matcher(text);
    return from <= text.length && matcher.find(from) ? { start: matcher.start(), end: matcher.end() } : undefined;
  };
}
