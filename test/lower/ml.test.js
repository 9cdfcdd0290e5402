import fc from "fast-check";
import { expect, test } from "vitest";
import { TRANSFORMS } from "../../src/ops/ml/scores.ts";
import { compile } from "../../src/runtime/compile.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const NAN = Number.NaN;
const WASM = { engine: "wasm", symbolic: true };

/** Seeded draws: `draw(n)` is a whole number below n, and `draw(list)` is one of its items. */
const draws = fc.integer({ min: 1, max: 2 ** 31 - 2 }).map((seed) => () => {
  let state = seed;
  return (choices) => {
    state = (state * 48271) % (2 ** 31 - 1);
    return typeof choices === "number" ? state % choices : choices[state % choices.length];
  };
});

const forAll = (numRuns, check) =>
  fc.assert(
    fc.asyncProperty(settings, draws, (setting, start) => check(setting, start())),
    { numRuns, endOnFailure: true },
  );

const listOf = (count, draw, values) => range(count).map(() => draw(values));
const drawn = (draw, shape, values, dtype = "float32") =>
  Tensor.from(listOf(sizeOf(shape), draw, values), shape, dtype);

const check = (setting, type, inputs, parameters, { version = 3, ...options } = {}) =>
  expectOnKernels(setting, `ai.onnx.ml.${type}`, inputs, parameters, {
    opsets: [["ai.onnx.ml", version]],
    outputs: type.endsWith("Classifier") ? 2 : 1,
    ...options,
  });

/** Neighbours in float32 and float64, both zeros, subnormals, and values that float32 cannot hold. */
const EDGES = [0, -0, 1, -1, 2, 0.1, Math.fround(0.1), 1 + 2 ** -23, 1 + 2 ** -30, 1 - 2 ** -30, 2 ** -149, -1e-60];
const FLOATS = [...EDGES, 3.4028234663852886e38, 1e300, -1e300, Infinity, -Infinity, NAN];
const SAMPLES = {
  float32: FLOATS,
  float64: FLOATS,
  int32: [0, 1, -1, 2, 2 ** 24 + 1, -(2 ** 31), 2 ** 31 - 1],
  int64: [0n, 1n, -1n, 2n, 2n ** 53n + 1n, -(2n ** 63n)],
};
const THRESHOLDS = [...FLOATS, 2 ** 24, 2 ** 53];
const MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"].map((mode) => `BRANCH_${mode}`);
const FEATURES = 3;

const samples = (draw, dtype) => fed(drawn(draw, [draw([0, 1, 3, 64, 70, 150]), FEATURES], SAMPLES[dtype], dtype));

/** Trees in the older spelling. In some, two branches lead to one node. `leaf` draws a leaf's weights, by target. */
function treesById(draw, prefix, leaf) {
  const nodes = [];
  const entries = [];
  for (const tree of range(draw([1, 3, 8, 19]))) {
    const shares = draw(4) === 0;
    const finished = [];
    const grow = (depth) => {
      if (shares && finished.length > 0 && draw(4) === 0) return draw(finished);
      const node = { treeids: tree, nodeids: nodes.length, modes: "LEAF", truenodeids: 0, falsenodeids: 0 };
      nodes.push(node);
      if (depth === 0 || draw(6) === 0) entries.push(...leaf().map((entry) => [tree, node.nodeids, ...entry]));
      else Object.assign(node, { modes: draw(MODES), truenodeids: grow(depth - 1), falsenodeids: grow(depth - 1) });
      finished.push(node.nodeids);
      return node.nodeids;
    };
    grow(draw([2, 2, 4]));
  }
  return {
    ...Object.fromEntries(Object.keys(nodes[0]).map((key) => [`nodes_${key}`, nodes.map((node) => node[key])])),
    nodes_featureids: listOf(nodes.length, draw, FEATURES),
    nodes_values_as_tensor: drawn(draw, [nodes.length], THRESHOLDS, "float64"),
    nodes_missing_value_tracks_true: listOf(nodes.length, draw, 2),
    ...Object.fromEntries(
      ["treeids", "nodeids", "ids", "weights"].map((key, at) => [
        `${prefix}_${key}`,
        entries.map((entry) => entry[at]),
      ]),
    ),
  };
}

const WEIGHTS = [0, -0, 0.01, 1 / 12, 1 / 24, 0.3, -0.3, -1.7, 1e-9];
const someLeaf = (draw, width, weights) => {
  const counts = draw([[1], [0, 1, 1, 3]]);
  return () => range(draw(counts)).map(() => [draw(width), draw(weights)]);
};

test("a regressor's trees give the reference's bits, for every mode, aggregate and type", () =>
  forAll(40, (setting, draw) => {
    const n_targets = draw([1, 3]);
    return check(setting, "TreeEnsembleRegressor", [samples(draw, draw(["float32", ...Object.keys(SAMPLES)]))], {
      ...treesById(draw, "target", someLeaf(draw, n_targets, [...WEIGHTS, 1e9, -1e9])),
      n_targets,
      aggregate_function: draw(["SUM", "AVERAGE", "MIN", "MAX"]),
      base_values: draw([undefined, listOf(n_targets, draw, WEIGHTS)]),
    });
  }));

test("a classifier's trees give the reference's labels and scores", () =>
  forAll(45, (setting, draw) => {
    const labels = draw([[0, 1], [7, -2], [0, 1, 2], [5, 2 ** 40, 3, 1], [4]]);
    const weights = draw([WEIGHTS, [0, 0.01, 0.05, 0.5]]);
    const column = draw([0, 0, 1]);
    const isBinary = labels.length === 2 && draw(4) > 0;
    const leaf = isBinary ? () => [[column, draw(weights)]] : someLeaf(draw, labels.length, weights);
    const parameters = {
      ...treesById(draw, "class", leaf),
      classlabels_int64s: labels,
      post_transform: draw(TRANSFORMS.filter((transform) => transform !== "PROBIT")),
      base_values: draw([undefined, listOf(isBinary ? draw([1, 2]) : labels.length, draw, WEIGHTS)]),
    };
    return check(setting, "TreeEnsembleClassifier", [samples(draw, "float32")], parameters, { tolerance: 1e-6 });
  }));

test("TreeEnsemble tests for membership, and keeps float64", () =>
  forAll(30, (setting, draw) => {
    const dtype = draw(["float32", "float32", "float64"]);
    const count = draw([1, 5, 12]);
    const modes = listOf(count, draw, [0, 3, 4, 5, 6, 6, 6]);
    const sets = modes.filter((mode) => mode === 6).map(() => [...listOf(draw(4), draw, EDGES), NAN]);
    const [ifTrue, ifFalse] = [1, 2].map((side) => range(count).map((at) => 2 * at + side));
    const parameters = {
      n_targets: 2,
      tree_roots: listOf(3, draw, count),
      nodes_modes: Tensor.from(modes, undefined, "uint8"),
      nodes_featureids: listOf(count, draw, FEATURES),
      nodes_splits: drawn(draw, [count], THRESHOLDS, dtype),
      nodes_missing_value_tracks_true: listOf(count, draw, [0, 0, 1]),
      nodes_truenodeids: ifTrue,
      nodes_falsenodeids: ifFalse,
      nodes_trueleafs: ifTrue.map((link) => Number(link >= count)),
      nodes_falseleafs: ifFalse.map((link) => Number(link >= count)),
      membership_values: Tensor.from(sets.flat(), undefined, dtype),
      leaf_targetids: listOf(2 * count + 1, draw, 2),
      leaf_weights: Tensor.from(range(2 * count + 1).map(Math.sqrt), undefined, dtype),
    };
    return check(setting, "TreeEnsemble", [samples(draw, dtype)], parameters, { version: 5 });
  }));

test("linear models give the reference's labels and scores", () =>
  forAll(40, (setting, draw) => {
    const rows = draw([1, 1, 2, 5]);
    const values = [0, 1, -2, 0.5, 0.25];
    const x = drawn(
      draw,
      draw([[FEATURES], [0, FEATURES], [21, FEATURES]]),
      draw([values, [...values, Infinity, NAN]]),
    );
    const common = {
      coefficients: listOf(rows * FEATURES, draw, values),
      intercepts: listOf(rows, draw, values),
      post_transform: draw(TRANSFORMS),
    };
    const classlabels_ints = range(Math.max(rows, 2)).map((label) => 3 - label);
    const [type, own] = draw([
      ["LinearRegressor", { targets: rows }],
      ["LinearClassifier", { classlabels_ints }],
    ]);
    return check(setting, type, [fed(x)], { ...common, ...own }, { tolerance: 1e-6 });
  }));

test("support vector machines give the reference's labels and scores", () =>
  forAll(30, (setting, draw) => {
    const values = [0, 1, -1, 0.5, 0.25];
    const classes = draw([2, 3, 4]);
    const vectors_per_class = listOf(classes, draw, [1, 2, 9]);
    const count = vectors_per_class.reduce((sum, each) => sum + each);
    const x = drawn(draw, [draw([0, 1, 9]), FEATURES], draw([values, [...values, NAN]]));
    const support = {
      support_vectors: listOf(count * FEATURES, draw, values),
      kernel_type: draw(["LINEAR", "POLY", "RBF", "SIGMOID"]),
      kernel_params: [0.5, 0.25, 3],
    };
    const classlabels_ints = range(classes).map((label) => 2 * label);
    const rho = (length) => listOf(length, draw, [0.3, -0.7]);
    const weights = (length) => listOf(length, draw, values);
    const [type, parameters] = draw([
      [
        "SVMRegressor",
        { ...support, n_supports: count, coefficients: weights(count), rho: rho(1), one_class: draw(2) },
      ],
      ["SVMRegressor", { coefficients: weights(FEATURES), rho: rho(1) }],
      ["SVMClassifier", { classlabels_ints, coefficients: weights(classes * FEATURES), rho: [0.5] }],
      ...range(2).fill([
        "SVMClassifier",
        {
          ...support,
          classlabels_ints,
          vectors_per_class,
          coefficients: weights((classes - 1) * count),
          rho: rho((classes * (classes - 1)) / 2),
          post_transform: draw(["NONE", "SOFTMAX", "LOGISTIC"]),
        },
      ]),
    ]);
    return check(setting, type, [fed(x)], parameters, { tolerance: 1e-5 });
  }));

test("PROBIT keeps its digits near 0, 1/2 and 1", () => {
  const x = Tensor.from([0, 1e-30, 1e-6, 0.1, 0.4999, 0.5, 0.5001, 0.9, 1 - 2 ** -24, 1, 2], [11, 1]);
  return check(WASM, "LinearRegressor", [fed(x)], { coefficients: [1], post_transform: "PROBIT" }, { tolerance: 1e-6 });
});

test("features are scaled, imputed, picked, joined and encoded exactly", () =>
  forAll(80, (setting, draw) => {
    const dtype = draw(["float32", "float32", "int32", "int64"]);
    const values = dtype === "float32" ? [...FLOATS, 2.5, -0.5, -1.5] : SAMPLES[dtype];
    const shape = draw([[FEATURES], [0, FEATURES], [19, FEATURES]]);
    const x = fed(drawn(draw, shape, values, dtype), [shape.length - 1]);
    const list = (choices) => listOf(draw([1, FEATURES]), draw, choices);
    const imputing =
      dtype === "float32"
        ? { imputed_value_floats: list(WEIGHTS), replaced_value_float: draw([0, 0.1, NAN]) }
        : { imputed_value_int64s: list([5, -6]), replaced_value_int64: draw([1, 2 ** 32]) };
    const [type, inputs, parameters] = draw([
      ["Scaler", [x], { offset: list(WEIGHTS), scale: list(WEIGHTS) }],
      ["Imputer", [x], imputing],
      ["ArrayFeatureExtractor", [x, drawn(draw, draw([[], [4], [2, 2]]), FEATURES, "int64")], {}],
      ["FeatureVectorizer", [x, fed(x.tensor)], { inputdimensions: listOf(2, draw, 6) }],
      ["OneHotEncoder", [x], { cats_int64s: listOf(5, draw, [0, 1, -1, 2, 9]) }],
    ]);
    return check(setting, type, inputs, parameters);
  }));

test.each(["MAX", "L1", "L2"])("Normalizer with %s takes rows of any size", (norm) => {
  const rows = [
    [3, -4, 0],
    [0, 0, 0],
    [-1, -2, -3],
    [3e38, 2e38, 1e30],
    [1e-30, -3e-31, 1e-44],
    [1, NAN, 2],
    [1, Infinity, 2],
  ];
  return check(WASM, "Normalizer", [fed(Tensor.from(rows.flat(), [7, 3]))], { norm }, { tolerance: 1e-6 });
});

test("what a kernel would not refuse is left to the interpreter", async () => {
  const x = fed(Tensor.from([1, 2, 3], [1, 3]));
  const options = { mayFallBack: true, without: "gather" };
  await check(WASM, "ArrayFeatureExtractor", [x, Tensor.from([-1n])], {}, options);
  await check(WASM, "OneHotEncoder", [x], { cats_int64s: [1, 2], zeros: 0 }, options);
});

test.each([
  ["LinearClassifier", { coefficients: [1, 0, 0, 0, 1, 0, 0, 0, 1] }, "matmul"],
  [
    "TreeEnsembleClassifier",
    treesById(
      (choices) => choices.at?.(-1) ?? choices - 1,
      "class",
      () => [[1, 0.5]],
    ),
    "trees",
  ],
])("%s with named classes leaves only the names to the interpreter", async (type, trained, kernel) => {
  const parameters = { ...trained, classlabels_strings: ["a", "b", "c"] };
  const x = Tensor.from([0, 1, 2, 5, 4, 3], [2, FEATURES]);
  const build = (g, inputs) => g.ops(`ai.onnx.ml.${type}`, [inputs.x], parameters, 2);
  const model = buildModel({ x: x.shape }, build, { opsets: [["ai.onnx.ml", 3]] });
  const { session, run, steps } = watchedSession(model, "wasm");
  const expected = await (await compile(model, { engine: "reference" })).run({ x });
  const actual = await run({ x });
  for (const name of session.outputNames) expect(actual[name].data).toEqual(expected[name].data);
  expect(steps).toContain(kernel);
  session.release();
});
