/** Ops that join, split, clean and match text. */

import * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { broadcastAxes } from "../implied-axes.ts";
import { oncePerOp } from "../tables.ts";
import { compileMatcher } from "./regex.ts";

export const textsOf = (tensor: Tensor) => tensor.data as readonly string[];

const concat: Definition = {
  type: "StringConcat",
  axes: (op, [y]) => broadcastAxes(op, y),
  infer: (op) => [op.broadcast(op.shape(0), op.shape(1))],
  evaluate(op) {
    const [heads, tails] = op.tensors().map((tensor) => textsOf(tensor.broadcastTo(op.outputShape())));
    return [op.result(heads.map((head, i) => head + tails[i]))];
  },
};

/** An empty text has no pieces, as in onnxruntime. A negative limit is none. */
function splitText(whole: string, delimiter: string, limit: number): string[] {
  const text = delimiter ? whole : whole.trim();
  const pieces = text ? text.split(delimiter || /\s+/) : [];
  if (limit < 0 || pieces.length <= limit + 1) return pieces;
  const kept = pieces.slice(0, limit);
  const after = (rest: string, piece: string) =>
    delimiter ? rest.slice(piece.length + delimiter.length) : rest.slice(piece.length).trimStart();
  return [...kept, kept.reduce(after, text)];
}

/** A list of texts for each element of a shape, along a new last axis that is as long as the longest. */
export function paddedRows(rows: readonly (readonly string[])[], shape: Shape, padding: string): Tensor {
  const width = rows.reduce((most, { length }) => Math.max(most, length), 0);
  const padded = rows.flatMap((row) => Array.from({ length: width }, (_, i) => row[i] ?? padding));
  return Tensor.from(padded, [...shape, width], "string");
}

const split: Definition = {
  type: "StringSplit",
  infer: (op) => [[...op.shape(0), D.fresh("data")], op.shape(0)],
  evaluate(op) {
    const [x, delimiter, limit] = [op.tensor(0), op.string("delimiter", ""), op.int("maxsplit", -1)];
    const rows = textsOf(x).map((text) => splitText(text, delimiter, limit));
    const counts = rows.map(({ length }) => length);
    return [paddedRows(rows, x.shape, ""), op.result(counts, 1)];
  },
};

/** Case changes one character into one, as in C: "ß" has no capital, and "Σ" has one small form. */
const normalisationOf = oncePerOp((op: OpContext) => {
  const locale = op.string("locale", "");
  if (/^(tr|az)/i.test(locale)) op.unsupported(`the locale ${quote(locale)} has case rules of its own`);
  const letters = locale === "C" || locale === "POSIX" ? /[a-z]/gi : /./gsu;
  const lower = (text: string) => text.replace(letters, (letter) => [...letter.toLowerCase()][0]);
  const upper = (text: string) =>
    text.replace(letters, (letter) => (letter.toUpperCase().length === letter.length ? letter.toUpperCase() : letter));
  const change = { NONE: String, LOWER: lower, UPPER: upper }[
    op.choice("case_change_action", ["NONE", "LOWER", "UPPER"])
  ];
  const fold: (text: string) => string = op.flag("is_case_sensitive") ? String : lower;
  return { change, fold, stopwords: new Set(op.strings("stopwords", []).map((word) => fold(word))) };
});

/** Where no word is left, the result is one empty text. */
const normalizer: Definition = {
  type: "StringNormalizer",
  infer(op) {
    const [{ stopwords }, shape] = [normalisationOf(op), op.shape(0)];
    if (shape.length !== 1) op.equal(op.shape(0, 2)[0], 1, (rows) => `input X must have one row, not ${rows}`);
    const words = stopwords.size > 0 ? D.fresh("data") : D.max(shape[shape.length - 1], 1);
    return [shape.length === 1 ? [words] : [1, words]];
  },
  evaluate(op) {
    const [{ change, fold, stopwords }, x] = [normalisationOf(op), op.tensor(0)];
    const kept = textsOf(x).filter((word) => !stopwords.has(fold(word)));
    const words = kept.length > 0 ? kept.map((word) => change(word)) : [""];
    return [Tensor.from(words, x.shape.with(-1, words.length), "string")];
  },
};

const matcherOf = oncePerOp((op) => compileMatcher(op.string("pattern")));

const fullMatch: Definition = {
  type: "RegexFullMatch",
  axes: (op) => axisByAxis(op),
  infer(op) {
    matcherOf(op);
    return [op.shape(0)];
  },
  evaluate: (op) => [op.result(textsOf(op.tensor(0)).map(matcherOf(op)))],
};

export const strings: Definition[] = [concat, split, normalizer, fullMatch];
