import { expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { tensor } from "../literals.js";
import { runMl } from "./run.js";

/** Trees of one branch, x[0] against 1. Each is its two leaves, and a leaf is its weights by target. */
function stumps(prefix, trees, mode = "BRANCH_LEQ") {
  const nodes = (...values) => trees.flatMap(() => values);
  const entries = trees.flatMap((leaves, tree) =>
    leaves.flatMap((leaf, side) =>
      Object.entries(leaf).map(([target, weight]) => [tree, 8 + side, Number(target), weight]),
    ),
  );
  const columns = ["treeids", "nodeids", "ids", "weights"].map((name, at) => [
    `${prefix}_${name}`,
    entries.map((entry) => entry[at]),
  ]);
  return {
    nodes_treeids: trees.flatMap((_, tree) => [tree, tree, tree]),
    nodes_nodeids: nodes(0, 9, 8),
    nodes_modes: nodes(mode, "LEAF", "LEAF"),
    nodes_featureids: nodes(0, 0, 0),
    nodes_values: nodes(1, 0, 0),
    nodes_truenodeids: nodes(8, 0, 0),
    nodes_falsenodeids: nodes(9, 0, 0),
    ...Object.fromEntries(columns),
  };
}

const stump = (mode) => ({ ...stumps("target", [[[1], [0]]], mode), n_targets: 1 });
const BOTH_SIDES = tensor([[0], [2]]);

test.each([
  ["BRANCH_LEQ", "1100"],
  ["BRANCH_LT", "1000"],
  ["BRANCH_GTE", "0110"],
  ["BRANCH_GT", "0010"],
  ["BRANCH_EQ", "0100"],
  ["BRANCH_NEQ", "1011"],
])("%s on less, equal, greater and NaN", (mode, expected) => {
  const taken = (more) =>
    runMl("TreeEnsembleRegressor", [tensor([[0], [1], [2], [Number.NaN]])], { ...stump(mode), ...more }).replace(
      /\D/g,
      "",
    );
  expect(taken()).toBe(expected);
  expect(taken({ nodes_missing_value_tracks_true: [1, 0, 0] })).toBe(`${expected.slice(0, 3)}1`);
});

test.each([
  ["SUM", "[[16,20],[4,25]]"],
  ["AVERAGE", "[[13,20],[7,22.5]]"],
  ["MIN", "[[12,20],[6,25]]"],
  ["MAX", "[[14,20],[8,25]]"],
])("%s comes before the base values", (aggregate_function, expected) => {
  const trees = stumps("target", [
    [[2], [-2, 5]],
    [[4], [-4]],
  ]);
  const parameters = { ...trees, n_targets: 2, aggregate_function, base_values: [10, 20] };
  expect(runMl("TreeEnsembleRegressor", [BOTH_SIDES], parameters, 1)).toBe(expected);
});

test("a float64 threshold keeps its precision", () => {
  const nodes_values_as_tensor = tensor([1 + 1e-12, 0, 0], "float64");
  const parameters = { ...stump(), nodes_values: undefined, nodes_values_as_tensor };
  expect(runMl("TreeEnsembleRegressor", [tensor([[1 + 1e-12], [1 + 2e-12]], "float64")], parameters)).toBe("[[1],[0]]");
});

test.each([
  ["a probability", "ab", [[0.25], [0.75]], {}, '["a","b"] [[0.75,0.25],[0.25,0.75]]'],
  ["a margin", "ab", [[-1], [0.25]], {}, '["a","b"] [[1,-1],[-0.25,0.25]]'],
  [
    "a logit",
    "ab",
    [[1], [2]],
    { post_transform: "LOGISTIC", base_values: [-1] },
    '["a","b"] [[0.5,0.5],[0.2689,0.7311]]',
  ],
  [
    "both of two classes",
    "ab",
    [
      [0.75, 0.25],
      [0.25, 0.75],
    ],
    {},
    '["a","b"] [[0.75,0.25],[0.25,0.75]]',
  ],
  ["a tie, and a class that nothing scores", "abc", [[0, 1, 1], { 2: -1 }], {}, '["b","c"] [[0,1,1],[0,0,-1]]'],
])("a classifier with %s", (_, labels, leaves, more, expected) => {
  const parameters = { ...stumps("class", [leaves]), classlabels_strings: [...labels], ...more };
  expect(runMl("TreeEnsembleClassifier", [BOTH_SIDES], parameters)).toBe(expected);
});

test("an even vote of ten trees is a tie, though 0.1 is rounded up", () => {
  const trees = stumps(
    "class",
    Array.from({ length: 10 }, (_, i) => [[(i % 2) / 10], [0.1]]),
  );
  expect(runMl("TreeEnsembleClassifier", [BOTH_SIDES], { ...trees, classlabels_int64s: [7, 3] })).toBe(
    "[7,3] [[0.5,0.5],[0,1]]",
  );
});

test("TreeEnsemble tests membership, and numbers its transforms as the standard does", () => {
  const parameters = {
    n_targets: 2,
    post_transform: 2,
    tree_roots: [0],
    nodes_modes: tensor([6, 6], "uint8"),
    nodes_featureids: [0, 0],
    nodes_splits: tensor([0, 0]),
    nodes_truenodeids: [0, 1],
    nodes_trueleafs: [1, 1],
    nodes_falsenodeids: [1, 2],
    nodes_falseleafs: [0, 1],
    membership_values: tensor([3, 5, Number.NaN, 4, Number.NaN]),
    leaf_targetids: [0, 1, 1],
    leaf_weights: tensor([1, 1, -1]),
  };
  expect(runMl("TreeEnsemble", [tensor([[5], [4], [0]])], parameters, 5)).toBe(
    "[[0.7311,0.5],[0.5,0.7311],[0.5,0.2689]]",
  );
});

test("no samples give no scores", () => {
  expect(runMl("TreeEnsembleRegressor", [Tensor.zeros([0, 1])], stump())).toBe("[]");
});

test.each([
  [{ nodes_truenodeids: [0, 0, 0] }, "cycle"],
  [{ nodes_truenodeids: [4, 0, 0] }, "tree 0 has no node 4"],
  [{ nodes_featureids: [1, 0, 0] }, "reads 2 features, but a sample has 1"],
  [{ nodes_values: [1] }, "nodes_values has 1 values, but needs 3"],
  [{ target_ids: [0, 1] }, "scores target 1"],
])("%j is refused", (fault, message) => {
  expect(() => runMl("TreeEnsembleRegressor", [BOTH_SIDES], { ...stump(), ...fault })).toThrow(message);
});
