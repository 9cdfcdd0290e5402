/** Queries that see few keys or none, on each engine and after optimising. */
import { describe, expect, test } from "vitest";
import { compile, Fact, optimize, Tensor } from "../../../src/index.ts";
import { range } from "../../../src/tensor/shape.ts";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor } from "../../support/tensors.js";
import { ints } from "../literals.js";

const [BATCH, HEADS, KEYS, SIZE] = [3, 2, 21, 4];
const SWAP = { perm: [0, 2, 1, 3] };
const OPERANDS = { q: ["b", "m", HEADS * SIZE], k: ["b", "n", HEADS * SIZE], v: ["b", "n", HEADS * SIZE] };

/** Attention by plain loops, on packed heads. A query that sees no key gets the value `blind`. */
function attend({ q, k, v }, sees, blind) {
  const y = [];
  for (const b of range(BATCH)) {
    for (const i of range(q.shape[1])) {
      const seen = range(KEYS).filter((j) => sees(b, i, j));
      for (const head of range(HEADS)) {
        const features = range(SIZE).map((d) => head * SIZE + d);
        const powers = seen.map((j) => Math.exp(features.reduce((sum, d) => sum + q.get(b, i, d) * k.get(b, j, d), 0)));
        const total = powers.reduce((sum, power) => sum + power, 0);
        const mix = (d) => seen.reduce((sum, j, at) => sum + (powers[at] / total) * v.get(b, j, d), 0);
        y.push(...features.map((d) => (seen.length > 0 ? mix(d) : blind)));
      }
    }
  }
  return Tensor.from(y, q.shape);
}

/** Heads are taken apart and packed as exporters do it, which the rules fold into the node. */
function withHeadsApart(inputs, build) {
  return buildModel(
    { ...OPERANDS, ...inputs },
    (g, x) => {
      const heads = [x.q, x.k, x.v].map((t) => g.op("Transpose", [g.op("Reshape", [t, [0, 0, HEADS, SIZE]])], SWAP));
      return g.op("Reshape", [g.op("Transpose", [build(g, heads, x)], SWAP), [0, 0, HEADS * SIZE]]);
    },
    { opset: 24 },
  );
}

const lengths = [KEYS, 7, 0];
const padding = [0, 5, KEYS];
const mask = Tensor.from(
  padding.flatMap((count) => range(KEYS).map((j) => Number(j >= count))),
  [BATCH, 1, 1, KEYS],
  "bool",
);
const MASK = { mask: Fact.tensor("bool", ["b", 1, 1, "n"]) };

const CASES = {
  "a causal mask ends at the last filled key": {
    model: () =>
      withHeadsApart({ filled: Fact.tensor("int64", ["b"]) }, (g, heads, { filled }) =>
        g.op("Attention", heads, { nonpad_kv_seqlen: filled, is_causal: 1, scale: 1 }),
      ),
    feeds: { filled: ints(lengths) },
    sees: (queries) => (b, i, j) => j <= i + lengths[b] - queries,
    blind: 0,
  },
  "left padding gives zeros": {
    model: () =>
      withHeadsApart(MASK, (g, heads, x) => g.op("Attention", [...heads, x.mask], { is_causal: 1, scale: 1 })),
    feeds: { mask },
    sees: () => (b, i, j) => j >= padding[b] && j <= i,
    blind: 0,
  },
  "a Softmax between two MatMuls keeps its NaN": {
    model: () =>
      withHeadsApart(MASK, (g, [q, k, v], x) => {
        const scores = g.op("MatMul", [q, g.op("Transpose", [k], { perm: [0, 1, 3, 2] })]);
        return g.op("MatMul", [g.op("Softmax", [g.op("Where", [x.mask, scores, -Infinity])]), v]);
      }),
    feeds: { mask },
    sees: () => (b, _, j) => j >= padding[b],
    blind: Number.NaN,
  },
};

describe.each(["reference", "wasm", ...(hasCompiler ? ["native"] : [])])("on %s", (engine) => {
  test.each(Object.entries(CASES))("%s", async (_, { model, feeds, sees, blind }) => {
    const session = await compile(optimize(model()).model, { engine, threads: 1 });
    // Few queries and many take different kernels.
    for (const queries of [1, 19]) {
      const [q, k, v] = [queries, KEYS, KEYS].map((n, seed) => seededTensor([BATCH, n, HEADS * SIZE], { seed }));
      const { y0 } = await session.run({ q, k, v, ...feeds });
      assertClose(y0, attend({ q, k, v }, sees(queries), blind), { atol: 1e-5 });
    }
    session.release();
  });
});

test("the rules fold the heads into an Attention that has a cache's lengths", () => {
  const { model } = optimize(CASES["a causal mask ends at the last filled key"].model());
  expect(model.order().map(({ op }) => op.type)).not.toContain("Transpose");
});
