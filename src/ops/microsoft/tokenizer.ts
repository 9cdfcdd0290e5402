/** The tokenizer with which scikit-learn's text pipelines are exported. */
import * as D from "../../dims/index.ts";
import type { OpContext } from "../context.ts";
import { oncePerOp } from "../tables.ts";
import { compileSearch, type RegexSearch } from "../text/regex-machine.ts";
import { parseRegex } from "../text/regex-syntax.ts";
import { paddedRows, textsOf } from "../text/strings.ts";
import { microsoft, signed } from "./domain.ts";

/** A text as its code points. */
type Characters = readonly string[];

/** After a match that is too short, the search goes on from its second character. */
function matches(text: Characters, search: RegexSearch, least: number): Characters[] {
  const tokens: Characters[] = [];
  for (let found = search(text, 0); found; ) {
    const { start, end } = found;
    const isToken = end - start >= least;
    if (isToken) tokens.push(text.slice(start, end));
    found = search(text, isToken ? end : start + 1);
  }
  return tokens;
}

/** As in onnxruntime, a separator that matches nothing takes the character after it. */
function between(text: Characters, search: RegexSearch, least: number): Characters[] {
  const tokens: Characters[] = [];
  let from = 0;
  for (let found = search(text, from); found; found = search(text, from)) {
    tokens.push(text.slice(from, found.start));
    from = Math.max(found.end, found.start + 1);
  }
  return [...tokens, text.slice(from)].filter(({ length }) => length >= least);
}

const tokenizerOf = oncePerOp((op: OpContext): ((text: Characters) => Characters[]) => {
  const least = op.int("mincharnum");
  const expression = op.string("tokenexp", "");
  const separators = op.strings("separators", []);
  if (least < 1) op.fail(`mincharnum must be 1 or more, not ${least}`, "attribute");
  if (op.has("tokenexp") === op.has("separators") || (!expression && separators.length === 0)) {
    op.fail("it needs either tokenexp or separators", "attribute");
  }
  if (expression === "." || (separators.length === 1 && separators[0] === "")) {
    if (least > 1) op.fail(`each character is a token, so mincharnum cannot be ${least}`, "attribute");
    return (text) => text.map((character) => [character]);
  }
  const searches = (expression ? [expression] : separators).map((pattern) => compileSearch(parseRegex(pattern)));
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
      const rows = textsOf(x).map((text) => tokenizerOf(op)([...text]).map((token) => token.join("")));
      const marks = op.flag("mark") && rows.some(({ length }) => length > 0);
      return [paddedRows(marks ? rows.map((row) => ["\x02", ...row, "\x03"]) : rows, x.shape, op.string("pad_value"))];
    },
  },
]);
