/** JSON with each value's place. JSON.parse would round int64 values, drop a repeated key, and give no line. */

import { InvalidModelError, printable, quote } from "../../errors.ts";

/** A number as it was typed. */
export class Numeral {
  constructor(readonly text: string) {}
}

/** Enough for control flow 100 deep. */
const MAX_DEPTH = 420;

export class Located {
  value: null | boolean | string | Numeral | Located[] | Map<string, Located> = null;

  constructor(
    readonly line: number,
    private readonly parent?: Located,
    private readonly step: string | number = "",
  ) {}

  /** Such as `graph.nodes[2].op`. */
  get path(): string {
    const { parent, step } = this;
    if (!parent) return "";
    if (typeof step === "number") return `${parent.path}[${step}]`;
    const outer = parent.path;
    return /^\w+$/.test(step) ? `${outer}${outer && "."}${step}` : `${outer}[${quote(step)}]`;
  }

  get place(): string {
    return `line ${this.line}${this.parent ? `, at ${this.path}` : ""}`;
  }

  fail(complaint: string): never {
    throw new InvalidModelError(`${this.place}: ${complaint}`);
  }

  expected(what: string): never {
    const { value } = this;
    if (value instanceof Map) this.fail(`expected ${what}, but found an object`);
    if (Array.isArray(value)) this.fail(`expected ${what}, but found a list`);
    const found = typeof value === "string" ? quote(value.slice(0, 60)) : value instanceof Numeral ? value.text : value;
    this.fail(`expected ${what}, but found ${found}`);
  }
}

const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?/y;
const WORD = /true|false|null/y;

const HINTS: readonly (readonly [RegExp, string])[] = [
  [/^\/[/*]|^#/, 'JSON has no comments, but the objects of a graph take a "doc" key'],
  [/^['“”‘’]/, "JSON needs straight double quotes"],
  [/^(NaN|-?Infinity)/, "write it in quotes"],
  [/^[\]}]/, "look for a comma too many, or a missing bracket"],
];

class JsonParser {
  private at = 0;
  private line = 1;

  constructor(private readonly text: string) {}

  document(): Located {
    const root = this.value(undefined, "", 0);
    if (this.peek() !== undefined) this.unexpected("the end of the file");
    return root;
  }

  private fail(complaint: string): never {
    throw new InvalidModelError(`line ${this.line}: ${complaint}`);
  }

  private unexpected(wanted: string): never {
    const rest = this.text.slice(this.at, this.at + 20).split(/[\r\n]/)[0];
    if (this.at >= this.text.length) this.fail(`expected ${wanted}, but the file ends: it may be truncated`);
    const hint = HINTS.find(([sign]) => sign.test(rest))?.[1];
    this.fail(`expected ${wanted}, but found \`${printable(rest)}\`${hint ? `; ${hint}` : ""}`);
  }

  /** The next character that is not white space. */
  private peek(): string | undefined {
    for (; ; this.at++) {
      const next = this.text[this.at];
      if (next === "\n" || (next === "\r" && this.text[this.at + 1] !== "\n")) this.line++;
      else if (next !== " " && next !== "\t" && next !== "\r") return next;
    }
  }

  private take(character: string): boolean {
    if (this.peek() !== character) return false;
    this.at++;
    return true;
  }

  private match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.text)?.[0];
    this.at += found?.length ?? 0;
    return found;
  }

  private string(): string {
    const { text, at } = this;
    let end = at + 1;
    while (end < text.length && text[end] !== '"' && text[end] !== "\n") end += text[end] === "\\" ? 2 : 1;
    if (text[end] !== '"') this.fail("a string has no closing quote");
    this.at = end + 1;
    let value: string;
    try {
      value = JSON.parse(text.slice(at, this.at));
    } catch {
      this.fail(
        "a string holds a control character or a lone backslash: write \\t for a tab, and \\\\ for a backslash",
      );
    }
    return /\p{Cs}/u.test(value) ? this.fail("a string holds half of a surrogate pair") : value;
  }

  private items(close: string, item: () => void): void {
    if (this.take(close)) return;
    do item();
    while (this.take(","));
    if (!this.take(close)) this.unexpected(`a comma or ${close}`);
  }

  private value(parent: Located | undefined, step: string | number, depth: number): Located {
    if (depth > MAX_DEPTH) this.fail(`it nests deeper than the limit of ${MAX_DEPTH}`);
    const next = this.peek();
    const located = new Located(this.line, parent, step);
    if (next === '"') located.value = this.string();
    else if (this.take("[")) {
      const list: Located[] = [];
      this.items("]", () => list.push(this.value(located, list.length, depth + 1)));
      located.value = list;
    } else if (this.take("{")) {
      const entries = new Map<string, Located>();
      this.items("}", () => {
        const key = this.peek() === '"' ? this.string() : this.unexpected("a key in double quotes");
        if (entries.has(key)) this.fail(`the key ${quote(key)} is given twice`);
        if (!this.take(":")) this.unexpected("a colon");
        entries.set(key, this.value(located, key, depth + 1));
      });
      located.value = entries;
    } else {
      const number = this.match(NUMBER);
      located.value = number ? new Numeral(number) : JSON.parse(this.match(WORD) ?? this.unexpected("a value"));
    }
    return located;
  }
}

export const parseJson = (text: string): Located => new JsonParser(text).document();
