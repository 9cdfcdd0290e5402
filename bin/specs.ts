/** The small languages of the options. A model's names are free text, so they settle where a value splits. */
import { InvalidArgumentError } from "commander";
import * as D from "../src/dims/index.ts";
import { InputError, quote } from "../src/errors.ts";
import { Fact } from "../src/graph/fact.ts";
import { didYouMean, nearest } from "../src/suggest.ts";
import { DTYPES, type DType, isDType } from "../src/tensor/dtype.ts";

const TYPE_PREFIXES = Object.entries({ f: "float", fp: "float", bf: "bfloat", i: "int", u: "uint" });
const TYPE_ALIASES = new Map(Object.entries({ half: "float16", float: "float32", double: "float64" }));
const NAMELESS_AXES = new Set(["?", "-1", "None"]);

/** A type by its NumPy name, or a short one such as f32, bf16, i64 or u8. */
function parseType(text: string): DType | undefined {
  const word = text.toLowerCase();
  const spelled = TYPE_PREFIXES.map(([short, long]) => word.replace(new RegExp(`^${short}(?=\\d)`), long));
  return [TYPE_ALIASES.get(word) ?? word, ...spelled].find(isDType);
}

export function parseCount(text: string): number {
  if (!/^\d+$/.test(text) || !Number.isSafeInteger(Number(text))) {
    throw new InvalidArgumentError("Give a whole number, 0 or more.");
  }
  return Number(text);
}

/** For an option that says what to check. If it were repeated, all but its last value would go unchecked. */
export function parseOnce(text: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("The option can be given only once.");
  return text;
}

export function parseTolerance(text: string): number {
  const value = Number(text);
  if (text.trim() && value >= 0 && Number.isFinite(value)) return value;
  throw new InvalidArgumentError("Give a number, 0 or more, such as 1e-4.");
}

export function parseCosine(text: string): number {
  const value = Number(text);
  if (value > 0 && value <= 1) return value;
  throw new InvalidArgumentError("Give a number above 0 and at most 1, such as 0.99.");
}

/** `a,b` as two names, unless the model has one named "a,b". */
export function parseNames(option: string, text: string, known: ReadonlySet<string>): string[] {
  const pieces = text.split(",");
  const names: string[] = [];
  while (pieces.length > 0) {
    const runs = pieces.map((_, last) => pieces.slice(0, last + 1).join(","));
    const last = runs.findLastIndex((run) => known.has(run) || known.has(run.trim()));
    if (last < 0) {
      const name = pieces[0].trim();
      const hint = /\.(np[yz]|pb|onnx|json)$/i.test(name)
        ? `; it cuts the graph, and files go with ${option.slice(0, -1)}`
        : didYouMean(name, known);
      throw new InputError(`${option}: the model has no tensor or node named ${quote(name)}${hint}`);
    }
    names.push(known.has(runs[last]) ? runs[last] : runs[last].trim());
    pieces.splice(0, last + 1);
  }
  return names;
}

/** `batch=1`, or `batch=1,seq=8`. A symbol may stand in backticks, as `analyse` prints it. */
export function parseSizes(text: string, known: ReadonlySet<string>): [symbol: string, size: number][] {
  const pairs = [...text.matchAll(/(.+?)=\s*(\d+)\s*(?:,|$)/gsy)];
  if (pairs.length === 0 || pairs.map(([whole]) => whole).join("") !== text) {
    throw new InputError(`--set ${quote(text)}: write SYMBOL=SIZE with a whole number, as in batch=1`);
  }
  return pairs.map(([, written, digits]) => {
    const name = written.trim();
    if (!known.has(written) && /[^`]=.*,/s.test(name) && !name.endsWith("`")) {
      throw new InputError(`--set ${quote(text)}: each size must be a whole number, 0 or more`);
    }
    const symbol = known.has(written) ? written : /^`[^`]*`$/.test(name) ? D.asSymbol(D.parse(name))?.name : name;
    return [symbol ?? name, checkedSize(`--set ${quote(text)}`, Number(digits))];
  });
}

function checkedSize(where: string, size: number): number {
  if (size < 0 || size > D.MAX_SIZE) throw new InputError(`${where}: a size must be from 0 to ${D.MAX_SIZE}`);
  return size;
}

/** `NAME=FACT` as its two parts. Only a backticked symbol can put a `=` into the fact. */
export function splitFact(text: string): [name: string, fact: string] {
  const parts = /^(.+?)=((?:`[^`]*`|[^=])+)$/s.exec(text);
  if (!parts) throw new InputError(`--input-fact ${quote(text)}: write NAME=SIZES,TYPE, as in x=1,3,H,W,f32`);
  return [parts[1], parts[2]];
}

/** `1,3,H,W,f32` or `float32[1,3,H,W]`. A shape or type that is left out stays as in `current`. */
export function parseFact(input: string, text: string, current: Fact): Fact {
  const where = `--input-fact ${quote(`${input}=${text}`)}`;
  const refuseType = (word: string): never => {
    throw new InputError(`${where}: ${quote(word)} is not a type${didYouMean(word, Object.keys(DTYPES))}`);
  };
  const items = (list: string) => list.split(/,(?=(?:[^`]*`[^`]*`)*[^`]*$)/).map((item) => item.trim());
  const axisOf = (item: string, axis: number): D.Dim => {
    if (NAMELESS_AXES.has(item)) return D.symbol(`${input}_${axis}`);
    if (/^-?\d+$/.test(item)) return checkedSize(where, Number(item));
    if (/^([\p{ID_Start}_]\p{ID_Continue}*|`[^`]+`)$/u.test(item)) return D.parse(item);
    throw new InputError(`${where}: axis ${axis} is ${quote(item)}; give a size, a name, or ?, with commas between`);
  };
  if (current.kind && current.kind !== "tensor") {
    throw new InputError(`${where}: the input is ${Fact.format(current)}, and only a tensor's fact can be set`);
  }

  const [, before, inside, after] = /^\s*(\w*)\s*\[(.*)\]\s*,?\s*(\w*)\s*$/s.exec(text) ?? [];
  if (inside !== undefined) {
    const word = before + after;
    const dtype = word ? (parseType(word) ?? refuseType(word)) : current.dtype;
    return Fact.tensor(dtype, inside.trim() ? items(inside).map(axisOf) : []);
  }
  const axes = items(text);
  const last = axes[axes.length - 1];
  const dtype = parseType(last);
  if (dtype) axes.pop();
  // A mistyped type would pass for one more symbolic axis.
  else if (axes.length !== current.shape?.length && (/^[fiu]\d+$/.test(last) || nearest(last, Object.keys(DTYPES)))) {
    refuseType(last);
  }
  return Fact.tensor(dtype ?? current.dtype, axes.length > 0 ? axes.map(axisOf) : current.shape);
}
