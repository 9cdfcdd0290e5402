import { expect, test } from "vitest";
import * as g from "../../src/builder/index.ts";

const x = g.placeholder("x", "float32", ["n"]);
const at = async (values, ...contents) =>
  (await g.evaluate(values, new g.Feed().add(x, contents))).map(({ data }) => Array.from(data, (value) => value + 0));

test("gradients have gradients", async () => {
  const [first] = g.gradients(g.mul(g.mul(x, x), x), [x]);
  const [second] = g.gradients(first, [x]);
  const [third] = g.gradients(second, [x]);
  expect(await at([first, second, third], 1, 2)).toEqual([
    [3, 12],
    [6, 12],
    [6, 6],
  ]);
});

test("any float value may be asked for, also one that y does not depend on", async () => {
  const [w, c, apart] = [g.variable("w", 3), g.constant(2), g.variable("apart", [1, 1, 1])];
  const inner = g.mul(x, w);
  const slopes = g.gradients(g.mul(inner, c), [w, c, inner, apart, w]);
  expect(await at(slopes, 1, 4)).toEqual([[10], [15], [2, 2], [0, 0, 0], [10]]);
});

test("a seed weighs the elements, and is held fixed", async () => {
  const y = g.mul(x, x);
  const slopes = [[1, 0], 2, x].flatMap((seed) => g.gradients(y, [x], seed));
  expect(await at(slopes, 3, 4)).toEqual([
    [6, 0],
    [12, 16],
    [18, 32],
  ]);
  expect(() => g.gradients(y, [x], [[1]])).toThrow(/the seed of .* is float32\[n\], but was given float32\[1, 1\]/);
});

test("a gradient sees the same random numbers as the value", async () => {
  const y = g.mul(x, g.randomUniform({ shape: [2] }));
  const [value, slope] = await at([y, ...g.gradients(y, [x])], 1, 1);
  expect(slope).toEqual(value);
});

test("what has no gradient is named", () => {
  expect(() => g.gradients(x, [g.placeholder("ids", "int64", [])])).toThrow('"ids" is int64[]');
  expect(() => g.gradients(g.det(g.reshape(x, [2, 2])), [x])).toThrow("Det");
});
