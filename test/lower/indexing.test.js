import fc from "fast-check";
import { test } from "vitest";
import { Tensor } from "../../src/tensor/tensor.ts";
import { withSpecialValues } from "../backends/cpu/harness.js";
import { seededTensor, shapes } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const between = (min, max) => fc.integer({ min, max });
const int64 = (value) => Tensor.scalar(value, "int64");

/** A tensor with ties in it, and one of its axes. */
const cases = ({ dtypes = ["float32", "int32", "int64", "uint8"], minRank = 1, minSize = 0 } = {}) =>
  fc
    .tuple(shapes({ minRank, maxRank: 3, minSize, maxSize: 6 }), fc.constantFrom(...dtypes), fc.nat(), fc.nat())
    .map(([shape, dtype, seed, axis]) => ({
      x: seededTensor(shape, { seed, dtype: "int32", low: -3, high: 4 }).cast(dtype),
      axis: axis % shape.length,
      seed,
    }));

const check = (name, ...rest) => {
  const body = rest.pop();
  test(`${name} on kernels equals the reference`, () =>
    fc.assert(fc.asyncProperty(settings, ...rest, body), { numRuns: Number(process.env.RUNS ?? 60) }));
};

/** One seed in eight gives some that are out of range. */
const indices = (shape, size, seed) =>
  seededTensor(shape, { seed, dtype: "int64", low: -size, high: size + Number(seed % 8 === 0) });

const filled = cases({ minSize: 1 });
const reductions = fc.constantFrom("none", "add", "mul", "min", "max");
const few = shapes({ maxRank: 2, minSize: 1 });

check("Gather", filled, few, (setting, { x, axis, seed }, at) =>
  expectOnKernels(setting, "Gather", [fed(x), fed(indices(at, x.shape[axis], seed))], { axis }),
);

check("GatherElements", filled, fc.nat(9), (setting, { x, axis, seed }, count) => {
  const shape = x.shape.map((size) => size - (seed % 2)).with(axis, count);
  return expectOnKernels(setting, "GatherElements", [fed(x), fed(indices(shape, x.shape[axis], seed))], { axis });
});

check("ScatterElements", filled, fc.nat(9), reductions, (setting, { x, axis, seed }, count, reduction) => {
  const shape = x.shape.with(axis, count);
  const inputs = [x, indices(shape, x.shape[axis], seed), seededTensor(shape, { dtype: "int32" }).cast(x.dtype)];
  return expectOnKernels(
    setting,
    "ScatterElements",
    inputs.map((input) => fed(input)),
    { axis, reduction },
  );
});

check("GatherND", filled, few, (setting, { x, axis, seed }, at) => {
  const width = 1 + (seed % (x.rank - axis));
  const tuples = indices([...x.shape.slice(0, axis), ...at, width], Math.min(...x.shape), seed);
  return expectOnKernels(setting, "GatherND", [fed(x), fed(tuples, [tuples.rank - 1])], { batch_dims: axis });
});

check("ScatterND", filled, few, reductions, (setting, { x, axis, seed }, at, reduction) => {
  const tuples = indices([...at, axis + 1], Math.min(...x.shape), seed);
  const updates = seededTensor([...at, ...x.shape.slice(axis + 1)], { dtype: "int32" }).cast(x.dtype);
  return expectOnKernels(setting, "ScatterND", [fed(x), fed(tuples, [at.length]), fed(updates)], { reduction });
});

const amounts = fc.array(between(-3, 8), { minLength: 6, maxLength: 6 });

check("Pad", cases(), amounts, fc.constantFrom("constant", "edge", "reflect", "wrap"), (setting, { x }, pads, mode) =>
  expectOnKernels(setting, "Pad", [fed(x), pads.slice(0, 2 * x.rank)], { mode }),
);

const images = shapes({ minRank: 4, maxRank: 4, maxSize: 3 });

check("DepthToSpace", images, between(1, 3), fc.constantFrom("DCR", "CRD"), (setting, shape, blocksize, mode) => {
  const x = seededTensor(shape.with(1, shape[1] * blocksize ** 2));
  return expectOnKernels(setting, "DepthToSpace", [fed(x)], { blocksize, mode });
});

check("SpaceToDepth", images, between(1, 3), (setting, [n, c, h, w], blocksize) =>
  expectOnKernels(setting, "SpaceToDepth", [fed(seededTensor([n, c, h * blocksize, w * blocksize]))], { blocksize }),
);

const steps = fc.constantFrom(1, 2, -1);

check("Range", cases(), between(-9, 9), steps, fc.boolean(), (setting, { x }, start, step, isFloat) => {
  const build = (g, input) => {
    const terms = [g.constant(int64(start)), g.op("Size", [input]), g.constant(int64(step))];
    return g.op("Range", isFloat ? terms.map((term) => g.op("Cast", [term], { to: 1 })) : terms);
  };
  return expectOnKernels(setting, build, [fed(x)]);
});

const matrices = cases({ minRank: 2, dtypes: ["float32", "int64", "bool"] });

check("Trilu", matrices, between(-4, 4), fc.nat(1), (setting, { x }, k, upper) =>
  expectOnKernels(setting, "Trilu", [fed(x), fed(int64(k))], { upper }),
);

check("EyeLike", fc.nat(6), fc.nat(6), between(-4, 4), (setting, rows, columns, k) =>
  expectOnKernels(setting, "EyeLike", [fed(seededTensor([rows, columns]))], { k }),
);

check("OneHot", cases({ dtypes: ["int32", "int64"] }), between(1, 5), (setting, { x, axis, seed }, depth) =>
  expectOnKernels(setting, "OneHot", [fed(x), int64(depth), Tensor.from([2, 5])], { axis: axis + (seed % 2) }),
);

check(
  "CumSum",
  cases({ dtypes: ["float32", "int32", "int64"] }),
  fc.nat(1),
  fc.nat(1),
  (setting, { x, axis }, exclusive, reverse) =>
    expectOnKernels(setting, "CumSum", [fed(x), int64(axis)], { exclusive, reverse }),
);

const integerReductions = fc.oneof(
  fc.tuple(fc.constantFrom("ReduceSum", "ReduceProd"), cases({ dtypes: ["int32", "int64"] })),
  fc.tuple(fc.constantFrom("ReduceMax", "ReduceMin"), cases({ dtypes: ["int8", "int64", "bool"] })),
);

check("a reduction of integers", integerReductions, fc.nat(1), (setting, [type, { x, axis, seed }], keepdims) =>
  expectOnKernels(setting, type, [fed(x)], { axes: [[axis], undefined, [...new Set([0, axis])]][seed % 3], keepdims }),
);

const spoilt = (x, seed) => (x.dtype === "float32" ? withSpecialValues(x, seed) : x);

for (const type of ["ArgMax", "ArgMin"]) {
  check(type, cases(), fc.nat(1), fc.nat(1), (setting, { x, axis, seed }, keepdims, select_last_index) =>
    expectOnKernels(setting, type, [fed(spoilt(x, seed))], { axis, keepdims, select_last_index }),
  );
}

test("ArgMax and ArgMin of long lines, and of many, equal the reference", () => {
  const choices = fc.tuple(fc.constantFrom("ArgMax", "ArgMin"), fc.nat(1), fc.nat(1), fc.boolean());
  const property = fc.asyncProperty(
    settings,
    choices,
    between(1, 70),
    between(1, 40),
    fc.nat(),
    (setting, chosen, rows, columns, seed) => {
      const [type, axis, select_last_index, isSpoilt] = chosen;
      const ties = seededTensor([rows, columns], { seed, dtype: "int32", low: -9, high: 9 }).cast("float32");
      return expectOnKernels(setting, type, [fed(isSpoilt ? spoilt(ties, seed) : ties)], { axis, select_last_index });
    },
  );
  return fc.assert(property, { numRuns: 30, seed: 14 });
});

check("TopK", filled, fc.nat(6), fc.nat(1), (setting, { x, axis, seed }, k, largest) =>
  expectOnKernels(setting, "TopK", [fed(spoilt(x, seed)), [k]], { axis, largest }, { outputs: 2 }),
);

check("TopK of a whole axis", between(0, 70), fc.nat(), fc.nat(1), (setting, size, seed, largest) => {
  const x = spoilt(seededTensor([size], { seed, dtype: "int32", low: -9, high: 9 }).cast("float32"), seed);
  return expectOnKernels(setting, (g, x) => g.ops("TopK", [x, g.op("Shape", [x])], { largest }, 2), [fed(x)]);
});

test("a Range that starts beyond 32 bits is exact", () => {
  const start = int64(2n ** 40n);
  const build = (g, x) => g.op("Range", [start, g.op("Add", [g.op("Size", [x]), start]), int64(1)]);
  return expectOnKernels({ engine: "wasm", symbolic: true }, build, [fed(seededTensor([5]))]);
});
