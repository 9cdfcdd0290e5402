/** No assumption of tgc's own may change a result, or refuse a run. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { countOps } from "../../passes/census.ts";
import { optimize } from "../../passes/optimize.ts";
import { analyse, analyseForRewriting } from "../../src/analysis/index.ts";
import { grad } from "../../src/grad/grad.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";

/** As if read from a file, where the names of axes are only declared. */
function declared(inputs, build, options) {
  const model = buildModel(inputs, build, options);
  for (const { outlet } of model.inputs) model.outlet(outlet).given = undefined;
  return model;
}

const counting = (...shape) =>
  Tensor.from(
    Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, i) => i + 1),
    shape,
  );
const plain = (tensor) => ({ shape: [...tensor.shape], values: Array.from(tensor.numbers()) });
const sizeAt = (g, x, axis) => g.op("Shape", [x], { start: axis, end: axis + 1 });
const float = (g, x) => g.op("Cast", [x], { to: 1 });
const whole = (g, x) => g.op("Cast", [x], { to: 7 });
const inputFormats = (model) => model.inputs.map(({ outlet }) => Fact.format(model.fact(outlet)));

/** Checks the optimised model and one session against the original, and returns the original's results. */
async function resultsOf(model, runs) {
  const optimised = optimize(model).model;
  const session = await compile(model, { threads: 1 });
  const results = [];
  for (const inputs of runs) {
    const expected = interpret(model, inputs).map(plain);
    const feeds = new Map(model.inputs.map(({ name }, slot) => [name, inputs[slot]]));
    expect(interpret(optimised, inputs).map(plain)).toEqual(expected);
    expect(Object.values(await session.run(feeds)).map(plain)).toEqual(expected);
    results.push(expected);
  }
  session.release();
  return results;
}

describe("axes that share a name", () => {
  const difference = () =>
    declared({ q: ["n"], k: ["n"] }, (g, { q, k }) => g.op("Sub", [sizeAt(g, q, 0), sizeAt(g, k, 0)]));

  test("may differ in size", async () => {
    const runs = [3, 5].map((size) => [counting(5), counting(size)]);
    expect((await resultsOf(difference(), runs)).map(([y]) => y.values)).toEqual([[2], [0]]);
  });

  test("may differ within one input", async () => {
    const model = declared({ x: ["n", "n"] }, (g, { x }) =>
      g.op("Reshape", [x, g.op("Shape", [g.op("Transpose", [x])])]),
    );
    expect((await resultsOf(model, [[counting(2, 3)]]))[0][0].shape).toEqual([3, 2]);
  });

  test("keep the file's names in a report", () => {
    expect(inputFormats(difference().analyse())).toEqual(["float32[n]", "float32[n]"]);
  });

  test("are equal where the user says so", () => {
    expect(countOps(optimize(difference(), { tieAxes: true }).model).has("Sub")).toBe(false);
  });

  test("are equal where a node forces it", () => {
    const model = declared({ a: ["n", 2], b: ["n", 3], c: ["n", 3] }, (g, { a, b, c }) => [
      g.op("Concat", [a, b], { axis: 1 }),
      g.op("Add", [b, c]),
    ]);
    analyseForRewriting(model);
    expect(inputFormats(model)).toEqual(["float32[n, 2]", "float32[n, 3]", "float32[c_0, 3]"]);
  });

  test("are told apart where the model runs only if they differ", async () => {
    const model = declared({ past: ["past"], all: ["all"] }, (g, { past, all }) =>
      g.op("MatMul", [g.op("Concat", [past, counting(1)], { axis: 0 }), all]),
    );
    for (const port of model.inputs) port.type.shape[0].value = "length";
    analyse(model);
    expect(inputFormats(model)).toEqual(["float32[length]", "float32[all_0]"]);
    expect((await resultsOf(model, [[counting(2), counting(3)]]))[0][0].values).toEqual([8]);
  });

  test("may broadcast in a gradient", () => {
    const model = declared({ a: ["n"], b: ["n"] }, (g, { a, b }) => g.op("Mul", [a, b]));
    const outputs = interpret(grad(model, { wrt: ["b"] }).model, [counting(3), counting(1), counting(3)]);
    expect(plain(outputs[1])).toEqual({ shape: [1], values: [14] });
  });
});

describe("numbers computed from sizes", () => {
  // The second axis is empty, so the first can be long.
  const long = (n) => [counting(n, 0)];
  const resampled = (up, down) =>
    declared({ x: ["n", 0] }, (g, { x }) => {
      const scaled = g.op("Mul", [float(g, sizeAt(g, x, 0)), up]);
      return whole(g, g.op("Ceil", [g.op("Div", [scaled, down])]));
    });

  test.each([
    [160, 441, 4_410_003],
    [3, 2, 11_184_813],
    [3, 7, 16_777_217],
    [1, 2, 2 ** 24 + 1],
  ])("round as float32 does: ceil(%i n / %i) at n = %i", async (up, down, n) => {
    const sizes = [1000, n, 1001];
    const length = (size) => Math.ceil(Math.fround(Math.fround(Math.fround(size) * up) / down));
    const results = await resultsOf(resampled(up, down), sizes.map(long));
    expect(results.map(([y]) => y.values[0])).toEqual(sizes.map(length));
  });

  test("are integers again where a node bounds the size", () => {
    const model = declared({ x: ["n"] }, (g, { x }) => [
      g.op("MatMul", [x, g.op("Slice", [counting(512), [0], sizeAt(g, x, 0)])]),
      whole(g, g.op("Mul", [float(g, sizeAt(g, x, 0)), 3])),
    ]);
    expect(countOps(optimize(model).model).has("Cast")).toBe(false);
  });

  test("wrap as int32 does", async () => {
    const model = declared({ x: ["n", 0] }, (g, { x }) => {
      const n = g.op("Cast", [sizeAt(g, x, 0)], { to: 6 });
      return whole(g, g.op("Div", [g.op("Mul", [n, 1000]), 1000]));
    });
    const results = await resultsOf(model, [long(5), long(3_000_000)]);
    expect(results.map(([y]) => y.values[0])).toEqual([5, Math.trunc(Math.imul(3_000_000, 1000) / 1000)]);
  });
});

describe("a computed entry of a Reshape's target", () => {
  const reshaped = (entries) =>
    declared({ x: ["a", "b"], y: ["c"] }, (g, { x, y }) => {
      const sizes = { a: sizeAt(g, x, 0), b: sizeAt(g, x, 1), c: sizeAt(g, y, 0) };
      const all = { ...sizes, ab: g.op("Mul", [sizes.a, sizes.b]), less: g.op("Sub", [sizes.c, [1]]) };
      const target = g.op(
        "Concat",
        entries.map((entry) => all[entry] ?? [entry]),
        { axis: 0 },
      );
      const result = g.op("Reshape", [x, target]);
      return [result, g.op("Shape", [result])];
    });

  test("copies the input's size where it comes to 0", async () => {
    const runs = [6, 0].map((size) => [counting(3, 4), counting(size)]);
    const results = await resultsOf(reshaped(["c", -1]), runs);
    expect(results.map(([, shape]) => shape.values)).toEqual([
      [6, 2],
      [3, 4],
    ]);
  });

  test("takes what is left where it comes to -1", async () => {
    const [[, shape]] = await resultsOf(reshaped(["less", 2]), [[counting(3, 4), counting(0)]]);
    expect(shape.values).toEqual([6, 2]);
  });

  test("gives what the original gives, at all small sizes", async () => {
    const entry = fc.constantFrom("a", "b", "c", "ab", "less", 1, 2, -1);
    const sizes = [0, 1, 2].flatMap((a) => [0, 1, 2].flatMap((b) => [0, 1, 2].map((c) => [a, b, c])));
    const runs = (model, inputs) => {
      try {
        return interpret(model, inputs).length > 0;
      } catch {
        return false;
      }
    };
    const targets = fc.array(entry, { minLength: 1, maxLength: 3 });
    await fc.assert(
      fc.asyncProperty(targets, async (entries) => {
        fc.pre(entries.filter((value) => value === -1).length < 2);
        const model = reshaped(entries);
        const feeds = sizes.map(([a, b, c]) => [counting(a, b), counting(c)]);
        await resultsOf(
          model,
          feeds.filter((inputs) => runs(model, inputs)),
        );
      }),
    );
  });
});
