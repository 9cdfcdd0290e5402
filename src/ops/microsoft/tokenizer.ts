/** The tokenizer with which scikit-learn's text pipelines are exported. */
import * as D from "../../dims/index.ts";
import type { OpContext } from "../context.ts";
import { oncePerOp } from "../tables.ts";
import { compileSearch, type RegexSearch } from "../text/regex.ts";
import { paddedRows, textsOf } from "../text/strings.ts";
import { microsoft, signed } from "./domain.ts";

/** `mincharnum` counts code points, of which each takes one or two places in a string. */
const hasAtLeast = (text: string, count: number) => [...text.slice(0, 2 * count)].length >= count;

const nextCharacter = (text: string, at: number) => at + ((text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1);

/** After a match that is too short, the search goes on from its second character. */
function matches(text: string, search: RegexSearch, least: number): string[] {
  const tokens: string[] = [];
  for (let found = search(text, 0); found; ) {
    const token = text.slice(found.start, found.end);
    const isToken = hasAtLeast(token, least);
    if (isToken) tokens.push(token);
    found = search(text, isToken ? found.end : nextCharacter(text, found.start));
  }
  return tokens;
}

/** As in onnxruntime, a separator that matches nothing takes the character after it. */
function between(text: string, search: RegexSearch, least: number): string[] {
  const tokens: string[] = [];
  let from = 0;
  for (let found = search(text, from); found; found = search(text, from)) {
    tokens.push(text.slice(from, found.start));
    from = Math.max(found.end, nextCharacter(text, found.start));
  }
  return [...tokens, text.slice(from)].filter((token) => hasAtLeast(token, least));
}

const tokenizerOf = oncePerOp((op: OpContext): ((text: string) => string[]) => {
  const least = op.int("mincharnum");
  const expression = op.string("tokenexp", "");
  const separators = op.strings("separators", []);
  if (least < 1) op.fail(`mincharnum must be 1 or more, not ${least}`, "attribute");
  if (op.has("tokenexp") === op.has("separators") || (!expression && separators.length === 0)) {
    op.fail("it needs either tokenexp or separators", "attribute");
  }
  if (expression === "." || (separators.length === 1 && separators[0] === "")) {
    if (least > 1) op.fail(`each character is a token, so mincharnum cannot be ${least}`, "attribute");
    return (text) => [...text];
  }
  const searches = (expression ? [expression] : separators).map(compileSearch);
  if (expression) return (text) => matches(text, searches[0], least);
  return (text) => searches.reduce((parts, search) => parts.flatMap((part) => between(part, search, least)), [text]);
});

export const tokenizers = microsoft([
  {
    type: "Tokenizer",
    ...signed(
      "X:S",
      "Y:S",
      { mark: "int!", mincharnum: "int!", pad_value: "string!", separators: "strings", tokenexp: "string" },
      { S: "string" },
    ),
    infer(op) {
      tokenizerOf(op);
      const shape = op.rank(0) === 1 ? op.shape(0) : op.shape(0, 2);
      // onnxruntime's result has one axis fewer then.
      op.atMost(1, D.product(shape), () => "the input holds no text");
      return [[...shape, D.fresh("data")]];
    },
    evaluate(op) {
      const x = op.tensor(0);
      const rows = textsOf(x).map((text) => tokenizerOf(op)(text));
      const marks = op.flag("mark") && rows.some(({ length }) => length > 0);
      return [paddedRows(marks ? rows.map((row) => ["\x02", ...row, "\x03"]) : rows, x.shape, op.string("pad_value"))];
    },
  },
]);
