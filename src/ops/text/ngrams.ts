/** TfIdfVectorizer: counts the n-grams of a pool in each row of tokens. */
import type { Scalar } from "../../tensor/dtype.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { checkKeys, numbersOf, oncePerOp, requiredList } from "../tables.ts";

/** The n-grams that start with some tokens. It has a column if those tokens are one themselves. */
interface Trie {
  column?: number;
  longer?: Map<Scalar, Trie>;
}

function trieOf(op: OpContext, pool: ArrayLike<Scalar>, columns: readonly number[]): Trie {
  const root: Trie = {};
  const starts = op.ints("ngram_counts");
  let count = 0;
  for (const [level, start] of starts.entries()) {
    const [length, end] = [level + 1, starts[level + 1] ?? pool.length];
    if (start < 0 || end < start || end > pool.length || (end - start) % length !== 0) {
      op.fail(`ngram_counts gives the ${length}-grams the items from ${start} to ${end}, in a pool of ${pool.length}`);
    }
    for (let at = start; at < end; at += length) {
      let node = root;
      for (let i = at; i < at + length; i++) {
        node.longer ??= new Map();
        const next = node.longer.get(pool[i]) ?? {};
        node.longer.set(pool[i], next);
        node = next;
      }
      if (node.column !== undefined) op.fail(`the ${length}-gram at ${at} is in the pool twice`);
      node.column =
        columns[count++] ?? op.fail(`the pool has more n-grams than the ${columns.length} of ngram_indexes`);
    }
  }
  return root;
}

const vocabularyOf = oncePerOp((op) => {
  const [pool, columns] = [requiredList(op, "pool_int64s", "pool_strings"), op.ints("ngram_indexes")];
  const [shortest, longest, skips] = ["min_gram_length", "max_gram_length", "max_skip_count"].map((name) =>
    op.int(name),
  );
  if (shortest < 1 || longest < shortest) op.fail(`n-grams cannot have from ${shortest} to ${longest} tokens`);
  if (skips < 0 || columns.some((column) => column < 0)) op.fail("max_skip_count and ngram_indexes must be 0 or more");
  const mode = op.choice("mode", ["TF", "IDF", "TFIDF"]);
  const width = columns.reduce((most, column) => Math.max(most, column + 1), 0);
  // The standard gives a weight to each n-gram. onnxruntime, ONNX's reference and the converters give it to each column.
  const isWeighted = mode !== "TF" && op.floats("weights", []).length > 0;
  const weights = isWeighted ? numbersOf(op, "weights", columns.length) : undefined;
  if (weights && weights.length < width) op.fail(`it has ${weights.length} weights for ${width} columns`);
  return { pool, trie: trieOf(op, pool.data, columns), shortest, longest, skips, mode, width, weights };
});

function vectorize(op: EvalContext) {
  const { pool, trie, shortest, longest, skips, mode, width, weights } = vocabularyOf(op);
  const [x, y] = [op.tensor(0), op.allocate()];
  const [tokens, counts, length] = [x.cast(pool.dtype).data, y.numbers(), x.shape.at(-1) ?? 1];
  for (let start = 0; start < tokens.length; start++) {
    const row = Math.floor(start / length);
    const end = (row + 1) * length;
    for (let step = 1; step <= Math.min(skips + 1, length); step++) {
      let node: Trie | undefined = trie;
      for (let n = 1, at = start; node && n <= longest && at < end; n++, at += step) {
        node = node.longer?.get(tokens[at]);
        // A single token is the same n-gram at every step.
        if (node?.column !== undefined && n >= shortest && (n > 1 || step === 1)) counts[row * width + node.column]++;
      }
    }
  }
  for (let i = 0; i < counts.length; i++) {
    if (counts[i] > 0) counts[i] = (mode === "IDF" ? 1 : counts[i]) * (weights?.[i % width] ?? 1);
  }
  return [y];
}

export const ngrams: Definition[] = [
  {
    type: "TfIdfVectorizer",
    infer(op) {
      const [{ pool, width }, shape] = [vocabularyOf(op), op.shape(0)];
      checkKeys(op, pool);
      if (shape.length > 2) op.fail(`input X must have 1 or 2 axes, not ${shape.length}`);
      return [[...shape.slice(0, -1), width]];
    },
    evaluate: vectorize,
  },
];
