/** Reads RE2's syntax. JavaScript's own expressions only test single characters, which cannot backtrack. */
import { InvalidModelError, quote, UnsupportedError } from "../../errors.ts";
import type { Regex } from "./regex-machine.ts";

/** Characters, as the inside of a JavaScript class, or all others. */
interface CharacterSet {
  readonly source: string;
  readonly negated?: boolean;
}

/** RE2's named classes are ASCII. */
const NAMED = new Map(
  Object.entries({
    alnum: "0-9A-Za-z",
    alpha: "A-Za-z",
    ascii: "\\0-\\x7f",
    blank: "\\t ",
    cntrl: "\\0-\\x1f\\x7f",
    digit: "0-9",
    graph: "!-~",
    lower: "a-z",
    print: " -~",
    punct: "!-/:-@[-`{-~",
    space: "\\t-\\r ",
    upper: "A-Z",
    word: "\\w",
    xdigit: "0-9A-Fa-f",
  }),
);
const PERL: Record<string, string> = { d: "0-9", s: "\\t\\n\\f\\r ", w: "\\w" };
const CONTROLS: Record<string, number> = { a: 7, t: 9, n: 10, v: 11, f: 12, r: 13 };

const isWord = (character: string) => /\w/.test(character);
const BOUNDARIES: Record<string, (before: string, after: string) => boolean> = {
  "\\A": (before) => before === "",
  "\\z": (_, after) => after === "",
  "^": (before) => before === "" || before === "\n",
  $: (_, after) => after === "" || after === "\n",
  "\\b": (before, after) => isWord(before) !== isWord(after),
  "\\B": (before, after) => isWord(before) === isWord(after),
};

/** RE2's limit on a count, used here for the depth of groups too. */
const LIMIT = 1000;
const REPEAT = /(?:([*+?])|\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\})\??/y;

const spelled = (code: number) => `\\u{${code.toString(16)}}`;

class RegexParser {
  private at = 0;
  private flags = new Set<string>();

  constructor(private readonly pattern: string) {}

  whole(): Regex {
    const regex = this.choice(0);
    return this.at < this.pattern.length ? this.fail("a ) closes no group") : regex;
  }

  private take(token: RegExp): RegExpExecArray | null {
    token.lastIndex = this.at;
    const match = token.exec(this.pattern);
    this.at += match?.[0].length ?? 0;
    return match;
  }

  private fail(problem: string): never {
    throw new InvalidModelError(`the pattern ${quote(this.pattern)} is not RE2 syntax: ${problem}`);
  }

  private choice(depth: number): Regex {
    if (depth > LIMIT) throw new UnsupportedError(`the pattern has groups more than ${LIMIT} deep`);
    const alternatives: Regex[] = [];
    do {
      const parts: Regex[] = [];
      while (!this.take(/(?=[|)]|$)/y)) {
        const repeat = this.take(REPEAT);
        if (repeat) parts.push(this.repeated(parts.pop(), repeat));
        else for (const part of this.atoms(depth)) parts.push(part);
      }
      alternatives.push({ kind: "sequence", parts });
    } while (this.take(/\|/y));
    return { kind: "choice", parts: alternatives };
  }

  private repeated(part: Regex | undefined, [text, sign, least, comma, most]: RegExpExecArray): Regex {
    if (!part || this.take(REPEAT))
      this.fail(`${text} must follow something to repeat, and no other repeat may follow it`);
    const min = Number(least ?? sign === "+");
    const isBounded = sign ? sign === "?" : !comma || most !== undefined;
    const max = isBounded ? Number(most ?? least ?? 1) : Number.POSITIVE_INFINITY;
    if (min > max || (isBounded ? max : min) > LIMIT) this.fail(`the counts of ${text} must rise, to at most ${LIMIT}`);
    return { kind: "repeat", part, min, max };
  }

  /** One atom; but setting flags gives none, and \Q…\E gives many. */
  private atoms(depth: number): Regex[] {
    const literal = (code = 0) => this.character([{ source: spelled(code) }]);
    if (this.take(/\(/y)) return this.group(depth);
    if (this.take(/\[/y)) return [this.bracketed()];
    if (this.take(/\./y)) return [this.character(this.flags.has("s") ? [] : [{ source: "\\n" }], true)];
    if (this.take(/\\C/y)) throw new UnsupportedError("the pattern has \\C, which matches a byte and not a character");
    const boundary = this.take(/[$^]|\\[AzbB]/y)?.[0];
    if (boundary) {
      const name = this.flags.has("m") ? boundary : boundary.replace("^", "\\A").replace("$", "\\z");
      return [{ kind: "boundary", holds: BOUNDARIES[name] }];
    }
    const quoted = this.take(/\\Q(.*?)(?:\\E|$)/sy);
    if (quoted) return Array.from(quoted[1], (character) => literal(character.codePointAt(0)));
    const set = this.escapedSet();
    return [set ? this.character([set]) : literal(this.codePoint())];
  }

  /** Flags last to the end of the group in which they are set. */
  private group(depth: number): Regex[] {
    const outer = this.flags;
    const [, on = "", off = "", ending] = this.take(/\?([imsU]*)(?:-([imsU]+))?([:)])/y) ?? [];
    this.flags = new Set([...outer, ...on].filter((flag) => !off.includes(flag)));
    if (ending === ")") return [];
    if (!ending && !this.take(/\?P?<[\p{L}\p{N}_]+>/uy) && this.take(/\?/y))
      this.fail("it has no such (? group, and no lookaround");
    const inner = this.choice(depth + 1);
    this.flags = outer;
    return this.take(/\)/y) ? [inner] : this.fail("a group is not closed");
  }

  private bracketed(): Regex {
    const negated = this.take(/\^/y) !== null;
    const sets: CharacterSet[] = [];
    do sets.push(this.namedSet() ?? this.escapedSet() ?? this.range());
    while (!this.take(/\]/y));
    return this.character(sets, negated);
  }

  private range(): CharacterSet {
    const low = this.codePoint();
    const high = this.take(/-(?!\])/y) ? this.codePoint() : low;
    return low <= high ? { source: `${spelled(low)}-${spelled(high)}` } : this.fail("a range runs backwards");
  }

  private namedSet(): CharacterSet | undefined {
    const [text, caret, name] = this.take(/\[:(\^?)(.*?):\]/y) ?? [];
    if (text) return { source: NAMED.get(name) ?? this.fail(`it has no class ${quote(text)}`), negated: caret === "^" };
  }

  private escapedSet(): CharacterSet | undefined {
    const perl = this.take(/\\([dsw])/iy)?.[1];
    if (perl) return { source: PERL[perl.toLowerCase()], negated: perl < "a" };
    const [text, p, letter, caret, name = letter] = this.take(/\\(p)(?:(\w)|\{(\^?)(\w+)\})/iy) ?? [];
    if (!text) return undefined;
    const isCategory = /^([A-Z][a-z]?|Any)$/.test(name) && name !== "Yi";
    // RE2's category C leaves out what is unassigned.
    const source = name === "C" ? "\\p{Cc}\\p{Cf}\\p{Co}\\p{Cs}" : `\\p{${isCategory ? "" : "Script="}${name}}`;
    try {
      new RegExp(source, "u");
    } catch {
      this.fail(`it has no class ${text}`);
    }
    return { source, negated: (p === "P") !== (caret === "^") };
  }

  private codePoint(): number {
    const plain = this.take(/[^\\]|\\[ -/:-@[-`{-~]/uy)?.[0];
    if (plain) return plain.codePointAt(plain[0] === "\\" ? 1 : 0) ?? 0;
    const [text, control, octal, short, long] =
      this.take(/\\(?:([atnvfr])|(0[0-7]{0,2}|[1-7][0-7]{1,2})|x([\da-fA-F]{2})|x\{([\da-fA-F]+)\})/y) ?? [];
    if (!text) {
      const rest = this.pattern.slice(this.at, this.at + 2);
      this.fail(rest.length === 2 ? `it has no escape ${quote(rest)}` : "it ends inside a class or an escape");
    }
    const code = control ? CONTROLS[control] : Number.parseInt(octal ?? short ?? long, octal ? 8 : 16);
    return code <= 0x10ffff ? code : this.fail(`${text} is beyond Unicode`);
  }

  private character(sets: readonly CharacterSet[], negated = false): Regex {
    const flags = this.flags.has("i") ? "iu" : "u";
    const tests = sets.map((set) => ({ regex: new RegExp(`[${set.source}]`, flags), wanted: !set.negated }));
    const accepts = (character: string) =>
      tests.some(({ regex, wanted }) => regex.test(character) === wanted) !== negated;
    return { kind: "character", accepts };
  }
}

export const parseRegex = (pattern: string): Regex => new RegexParser(pattern).whole();
