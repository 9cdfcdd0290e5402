/** `verify` with `minCosine`, and the figures that it shares with `quantize`. */
import { describe, expect, test } from "vitest";
import { Fact, Tensor, verify } from "../../src/index.ts";
import { Deviation } from "../../src/verify/fidelity/figures.ts";
import { buildModel } from "../support/graphs.js";

const floats = (values, shape) => Tensor.from(values, shape, "float32");
const between = (expected, actual) => new Deviation().add(expected, actual);

describe("figures", () => {
  test("cosine, decibels and top-1 are as defined", () => {
    const deviation = between(floats([3, 4, 1, 0], [2, 2]), floats([4, 3, 1, 0], [2, 2]));
    expect(deviation.cosine).toBeCloseTo(25 / 26, 12);
    expect(deviation.decibels).toBeCloseTo(10 * Math.log10(13), 12);
    expect(deviation).toMatchObject({ rows: 2, sameTop: 1, fault: undefined });
  });

  test("a mask is left out, so it hides no error", () => {
    const deviation = between(floats([1, 0, -Infinity, -3e38]), floats([0, 1, -Infinity, -Infinity]));
    expect(deviation).toMatchObject({ cosine: 0, fault: undefined });
  });

  test("a lone number does not pass for its sign alone", () => {
    expect(between(floats([4]), floats([1])).cosine).toBeCloseTo(0.8, 12);
  });

  test("zeros match only zeros", () => {
    expect(between(floats([0, 0]), floats([0, 0]))).toMatchObject({ cosine: 1, decibels: Infinity });
    expect(between(floats([0, 0]), floats([0, 1]))).toMatchObject({ cosine: 0, decibels: -Infinity });
    expect(between(floats([0, 1]), floats([0, 0]))).toMatchObject({ cosine: 0, decibels: 0 });
  });

  test("labels are right or wrong, however near", () => {
    const labels = (values) => Tensor.from(values, undefined, "int64");
    expect(between(labels([900, 901]), labels([900, 902]))).toMatchObject({ cosine: undefined, score: 0.5 });
  });

  test("the tensors of a sequence count together", () => {
    const list = (...items) => ({ kind: "sequence", items: items.map((item) => floats(item)) });
    expect(between(list([3], [4]), list([4], [3])).cosine).toBeCloseTo(24 / 25, 12);
    expect(between(list([3], [4]), list([3])).fault).toBe("sequence of 1 in place of sequence of 2");
  });

  test.each([
    [[1, 2], [1, NaN], "NaN in place of 2"],
    [[1, NaN], [1, NaN], "the original gives NaN"],
    [[1, 2], [1, Infinity], "Infinity in place of 2"],
    [[1, Infinity], [1, -Infinity], "-Infinity in place of Infinity"],
    [[1, 2], [1], "float32[1] in place of float32[2]"],
  ])("%j against %j is a fault", (expected, actual, fault) => {
    expect(between(floats(expected), floats(actual))).toMatchObject({ fault, score: -2 });
  });
});

describe("verify with minCosine", () => {
  const unary = (build) => buildModel({ x: ["n"] }, (g, { x }) => build(g, x));
  const identity = unary((g, x) => g.op("Identity", [x]));
  const relu = unary((g, x) => g.op("Relu", [x]));
  const check = (a, b, ...samples) =>
    verify(a, b, { minCosine: 0.99, samples: samples.map((x) => ({ x: floats(x) })) });

  test("one small bad sample fails among large good ones", async () => {
    expect(await check(identity, relu, [100, 200], [100, -1])).toMatchObject({ same: true, failure: undefined });
    const { same, failure, outputs } = await check(identity, relu, [100, 200], [0.375, -0.5], [300, 100]);
    expect(same).toBe(false);
    expect(failure).toBe('on the sample "1", the output "y0" has a cosine of 0.6');
    expect(outputs[0]).toMatchObject({ worstSample: "1", top1: 1 });
  });

  test.each([
    [[NaN, 1], "the original gives NaN"],
    [[], "has no finite value on any sample"],
    [[0, 0], "every output is zero or empty"],
  ])("a model does not pass against itself on %j", async (sample, reason) => {
    expect(await check(identity, identity, sample)).toMatchObject({
      same: false,
      failure: expect.stringContaining(reason),
    });
  });

  test("a second model that cannot run fails, and an original that cannot is an error", async () => {
    const third = unary((g, x) => g.op("Gather", [x, Tensor.from([2], [1], "int64")]));
    expect((await check(identity, third, [1, 2])).failure).toContain("the run fails");
    await expect(check(third, identity, [1, 2])).rejects.toThrow(/^sample "0": node/);
  });

  test("float16 overflows inside a model, as it would on a GPU", async () => {
    const squared = (g, x) => g.op("Sqrt", [g.op("Mul", [x, x])]);
    const half = unary((g, x) => g.op("Cast", [squared(g, g.op("Cast", [x], { to: 10 }))], { to: 1 }));
    expect((await check(unary(squared), half, [3, 200])).same).toBe(true);
    expect((await check(unary(squared), half, [3, 300])).failure).toContain("Infinity in place of 300");
  });

  test("random nodes of one name draw the same numbers", async () => {
    const noisy = unary((g, x) => g.op("RandomNormalLike", [x]));
    expect((await check(noisy, noisy, [1, 2, 3], [4, 5, 6])).outputs[0].decibels).toBe(Infinity);
  });

  test("inputs are made up where none are given, and the result says so", async () => {
    expect(await verify(identity, relu, { minCosine: 0.99 })).toMatchObject({
      same: false,
      samples: { kind: "made-up" },
    });
  });

  test("another interface fails, and a tolerance or an impossible cosine is refused", async () => {
    const other = buildModel({ z: Fact.tensor("float32", ["n"]) }, (g, { z }) => g.op("Identity", [z]));
    expect((await check(identity, other, [1])).failure).toContain('the input "x" is missing');
    await expect(verify(relu, relu, { minCosine: 0.9, atol: 1 })).rejects.toThrow('has no option "atol"');
    await expect(check(relu, relu)).rejects.toThrow("the list of samples is empty");
    for (const minCosine of [0, 99, NaN]) await expect(verify(relu, relu, { minCosine })).rejects.toThrow("above 0");
  });
});
