/** Ops whose sizes depend on data give the reference's results on kernels, and refuse what it refuses. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const holds = (numRuns, arbitrary, check) =>
  fc.assert(fc.asyncProperty(settings, arbitrary, check), { numRuns, seed: 14 });
const int = (min, max) => fc.integer({ min, max });
const list = (item, length) => fc.array(item, { minLength: length, maxLength: length });
const counting = (shape) => Tensor.from(range(sizeOf(shape)), shape, "float32");
/** An operand that is fed, and whose length is fixed. */
const operand = (values, dtype = "int64") => fed(Tensor.from(values, [values.length], dtype), [0]);
const scalar = (value, dtype = "int64") => fed(Tensor.scalar(value, dtype));

const HUGE = [2n ** 31n - 1n, 2n ** 31n, 2n ** 40n, 2n ** 63n - 1n, -(2n ** 31n), -(2n ** 63n)];
const orHuge = (small) => fc.oneof({ arbitrary: small, weight: 4 }, { arbitrary: fc.constantFrom(...HUGE), weight: 1 });

describe("operands that are computed in the run", () => {
  test("Slice", () => {
    const positions = list(orHuge(int(-7, 7)), 2);
    const steps = fc.oneof(list(orHuge(int(-3, 3)), 2).map(operand), fc.constantFrom(undefined, [2, -1]));
    return holds(50, fc.tuple(list(int(0, 5), 3), positions, positions, steps), (setting, [shape, from, to, step]) =>
      expectOnKernels(setting, "Slice", [fed(counting(shape)), operand(from), operand(to), [2, 0], step]),
    );
  });

  test("Reshape", () =>
    holds(
      40,
      fc.tuple(list(fc.constantFrom(0, 1, 2, 2, 4), 2), list(fc.constantFrom(-2, -1, -1, 0, 1, 2, 4), 3), fc.boolean()),
      (setting, [shape, target, allowzero]) =>
        expectOnKernels(setting, "Reshape", [fed(counting(shape)), operand(target)], { allowzero }),
    ));

  test("Pad", () =>
    holds(
      25,
      fc.tuple(list(int(0, 4), 2), list(int(-2, 5), 4), fc.constantFrom("constant", "edge", "reflect", "wrap")),
      (setting, [shape, pads, mode]) =>
        expectOnKernels(setting, "Pad", [fed(counting(shape)), operand(pads)], { mode }),
    ));

  test("Expand, Tile and ConstantOfShape", () =>
    holds(
      30,
      fc.tuple(fc.constantFrom("Expand", "Tile", "ConstantOfShape"), list(int(1, 2), 2), list(int(-1, 3), 2)),
      (setting, [type, shape, sizes]) =>
        expectOnKernels(setting, type, [...(type === "ConstantOfShape" ? [] : [fed(counting(shape))]), operand(sizes)]),
    ));

  test("Split", () =>
    holds(12, fc.tuple(int(-1, 4), int(0, 4)), (setting, sizes) =>
      expectOnKernels(setting, "Split", [fed(counting([2, 4])), operand(sizes)], { axis: 1 }, { outputs: 2 }),
    ));

  test("TopK", () =>
    holds(12, fc.tuple(list(int(0, 3), 10), int(-1, 6)), (setting, [values, k]) =>
      expectOnKernels(setting, "TopK", [fed(Tensor.from(values, [2, 5], "float32")), operand([k])], {}, { outputs: 2 }),
    ));

  test("OneHot", () =>
    holds(8, int(-1, 4), (setting, depth) =>
      expectOnKernels(setting, "OneHot", [operand([0, 2, -1]), scalar(depth), counting([2])]),
    ));

  test("Range", () => {
    const far = 2n ** 60n;
    const ranges = fc.oneof(
      fc.tuple(fc.constantFrom("int64", "int32"), int(-5, 5), int(-5, 9), int(-2, 3)),
      fc.tuple(fc.constant("int64"), fc.constant(far), fc.constantFrom(far + 5n, far - 3n), int(-2, 2)),
      fc.tuple(fc.constant("float32"), fc.constantFrom(0, -0.3), fc.constantFrom(2.5, -1, 0.7, Number.NaN, Infinity)),
    );
    return holds(30, ranges, (setting, [dtype, start, limit, step]) => {
      const delta = step === undefined ? Tensor.scalar(0.5, dtype) : scalar(step, dtype);
      return expectOnKernels(setting, "Range", [scalar(start, dtype), scalar(limit, dtype), delta]);
    });
  });

  const reshaping = () =>
    watchedSession(
      buildModel({ x: Fact.tensor("float32", [6]), to: Fact.tensor("int64", [2]) }, (g, { x, to }) =>
        g.op("Neg", [g.op("Reshape", [x, g.op("Add", [to, to])])]),
      ),
    );

  test("a refusal names the node and the values", async () => {
    const { run } = reshaping();
    const to = (...sizes) => ({ x: counting([6]), to: Tensor.from(sizes, [2], "int64") });
    await expect(run(to(2, 1))).rejects.toThrow(/\(Reshape\): cannot reshape 6 elements to \[4, 2\]$/);
    await expect(run(to(2 ** 40, 1))).rejects.toThrow(/\(Reshape\): an axis would have the size 2199023255552/);
    await expect(run(to(3, 0))).rejects.toThrow(/the target's 0 has no axis 1 to copy/);
  });

  test("a result that is too large is refused", async () => {
    const model = buildModel({ to: Fact.tensor("int64", [3]) }, (g, { to }) => g.op("ConstantOfShape", [to]));
    const to = Tensor.from([2 ** 30, 2 ** 30, 2 ** 30], [3], "int64");
    await expect(watchedSession(model).run({ to })).rejects.toThrow(/would be \[1073741824, .* over 2147483647 elem/);
  });
});

describe("counts that depend on data", () => {
  const sparse = (shape, dtype, seed) => {
    const values = dtype === "float32" ? [0, -0, 0, Number.NaN, 1e-40, -2] : [0, 0, 1];
    return Tensor.from(
      fc.sample(list(fc.constantFrom(...values), sizeOf(shape)), { seed, numRuns: 1 })[0],
      shape,
      dtype,
    );
  };
  const shapes = (minLength) => fc.array(int(0, 5), { minLength, maxLength: 3 });

  test("NonZero", () =>
    holds(30, fc.tuple(shapes(0), fc.constantFrom("bool", "float32", "int64"), fc.nat()), (setting, given) =>
      expectOnKernels(setting, "NonZero", [fed(sparse(...given))]),
    ));

  test("Compress, whose condition may be shorter or longer than the axis", () =>
    holds(25, fc.tuple(shapes(1), int(0, 7), fc.constantFrom(undefined, 0, -1), fc.nat()), (setting, given) => {
      const [shape, length, axis, seed] = given;
      return expectOnKernels(setting, "Compress", [fed(counting(shape)), fed(sparse([length], "bool", seed))], {
        axis,
      });
    }));
});
