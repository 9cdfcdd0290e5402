import fc from "fast-check";
import { expect, test } from "vitest";
import { gather } from "../../../src/backends/cpu/generators/gather.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor, shapes } from "../../support/tensors.js";
import { Bench, styles, tabulate } from "./harness.js";

function run(style, data, indices, axis) {
  const bench = new Bench(style);
  const output = bench.output(data.dtype, data.shape.toSpliced(axis, 1, ...indices.shape));
  const [from, at, { shape }] = [bench.input(data), bench.input(indices), output];
  const base = { ...from, shape, strides: from.strides.toSpliced(axis, 1, ...at.strides.map(() => 0)) };
  const spread = { ...at, shape, strides: from.strides.flatMap((_, i) => (i === axis ? at.strides : 0)) };
  const lookups = [{ indices: spread, extent: from.shape[axis], stride: from.strides[axis] }];
  gather(bench.schedule, { base, lookups }, output);
  return bench.result(output);
}

test("gather equals the plain loops", () => {
  const few = shapes({ maxRank: 2, maxSize: 6 });
  const types = fc.tuple(fc.constantFrom("float32", "int32", "int64", "uint8"), fc.constantFrom("int32", "int64"));
  const sizes = fc.integer({ min: 1, max: 5 });
  fc.assert(
    fc.property(styles, few, sizes, few, few, types, (style, before, size, after, at, [dtype, indexType]) => {
      const data = seededTensor([...before, size, ...after], { dtype, low: -99, high: 99 });
      const indices = seededTensor(at, { dtype: indexType, low: -size, high: size });
      const axis = before.length;
      const element = (index) => {
        const chosen = Number(indices.get(...index.slice(axis, axis + at.length)));
        return data.get(...index.toSpliced(axis, at.length, (chosen + size) % size));
      };
      const expected = tabulate([...before, ...at, ...after], element, dtype);
      assertClose(run(style, data, indices, axis), expected, { rtol: 0, atol: 0 });
    }),
  );
});

test.each([3n, -4n, 2n ** 32n, -(2n ** 63n)])("the index %i fails the run", (index) => {
  for (const axis of [0, 1]) expect(run({}, seededTensor([3, 3]), Tensor.from([0n, index]), axis)).toBeUndefined();
});
