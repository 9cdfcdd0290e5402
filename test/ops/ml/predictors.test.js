import { expect, test } from "vitest";
import { parsed } from "../literals.js";
import { runMl } from "./run.js";

const floats = (text) => [parsed(text, "float32")];

test.each([
  ["NONE", "[[0,0.5,1]]", "[[0,0.5,1]]"],
  ["LOGISTIC", "[[0,1,-1]]", "[[0.5,0.7311,0.2689]]"],
  ["SOFTMAX", "[[1000,1000,0]]", "[[0.5,0.5,0]]"],
  ["SOFTMAX_ZERO", "[[0,1,2]]", "[[0,0.2689,0.7311]]"],
  // Winitzki's approximation. The true quantile is 0.253347.
  ["PROBIT", "[[0.5,0.6,0.4]]", "[[0,0.2534,-0.2534]]"],
])("the transform %s", (post_transform, x, expected) => {
  const parameters = { targets: 3, coefficients: [1, 0, 0, 0, 1, 0, 0, 0, 1], post_transform };
  expect(runMl("LinearRegressor", floats(x), parameters)).toBe(expected);
});

test.each([
  ["LinearRegressor", "[1,2]", { coefficients: [3, 4], intercepts: [5] }, "[[16]]"],
  [
    "LinearClassifier",
    "[[1,2],[3,1]]",
    { coefficients: [1, 0, 0, 1], intercepts: [1, 0], classlabels_ints: [7, 3] },
    "[7,7] [[2,2],[4,1]]",
  ],
  [
    "LinearClassifier",
    "[[1],[-1]]",
    { coefficients: [0.25], intercepts: [0], classlabels_strings: ["n", "y"] },
    '["y","n"] [[0.75,0.25],[1.25,-0.25]]',
  ],
  ["SVMRegressor", "[[1,2],[1,-2]]", { coefficients: [1, 1], rho: [1], one_class: 1 }, "[[1],[-1]]"],
  [
    "SVMClassifier",
    "[[1],[-1]]",
    { coefficients: [1, 2, 0], rho: [1], classlabels_ints: [4, 5, 6] },
    "[5,6] [[2,3,1],[0,-1,1]]",
  ],
])("%s of %s with %j", (type, x, parameters, expected) => {
  expect(runMl(type, floats(x), parameters)).toBe(expected);
});

test.each([
  ["LINEAR", 2],
  ["POLY", 8],
  ["RBF", Math.exp(-1)],
  ["SIGMOID", Math.tanh(2)],
])("the kernel %s", (kernel_type, kernel) => {
  const parameters = {
    kernel_type,
    kernel_params: [0.5, 1, 3],
    n_supports: 1,
    support_vectors: [1, 1],
    coefficients: [2],
    rho: [1],
  };
  expect(JSON.parse(runMl("SVMRegressor", floats("[[0,2]]"), parameters))[0][0]).toBeCloseTo(2 * kernel + 1, 3);
});

const THREE = {
  vectors_per_class: [1, 1, 1],
  support_vectors: [1, 2, 3],
  coefficients: [1, -1, -1, 1, 2, -1],
  classlabels_ints: [4, 5, 6],
};

test("pairs of classes vote", () => {
  expect(runMl("SVMClassifier", floats("[[1],[-1]]"), { ...THREE, rho: [0, 0, 0] })).toBe("[5,4] [[-1,-2,1],[1,2,-1]]");
});

test("pairwise probabilities that agree are coupled into the ones that they come from", () => {
  const rho = [0.5 / 0.3, 0.5 / 0.2, 0.3 / 0.2].map(Math.log);
  const [, scores] = runMl("SVMClassifier", floats("[0]"), {
    ...THREE,
    rho,
    prob_a: [-1, -1, -1],
    prob_b: [0, 0, 0],
  }).split(" ");
  expect(JSON.parse(scores)).toEqual([[0.5, 0.3, 0.2].map((p) => expect.closeTo(p, 2))]);
});

test.each([
  ["LinearRegressor", { coefficients: [1, 2, 3] }, "reads 3 features, but a sample has 2"],
  ["LinearRegressor", { coefficients: [1, 2, 3], targets: 2 }, "do not make 2 rows"],
  ["LinearRegressor", { coefficients: [1, 2], post_transform: "TANH" }, "post_transform"],
  ["SVMClassifier", { ...THREE, rho: [0] }, "rho has 1 values, but needs 3"],
])("%s with %j is refused", (type, parameters, message) => {
  expect(() => runMl(type, floats("[[1,2]]"), parameters)).toThrow(message);
});
