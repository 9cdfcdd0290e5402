import fc from "fast-check";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const between = (min, max) => fc.integer({ min, max });
const holds = (numRuns, ...terms) => fc.assert(fc.asyncProperty(settings, ...terms), { numRuns, seed: 14 });

/** A tensor of these values, and now and then of one of the `rare`. */
function drawn(shape, seed, values, rare = []) {
  const item = fc.constantFrom(...new Array(8).fill(values).flat(), ...rare);
  return Tensor.from(fc.sample(fc.noBias(item), { seed, numRuns: sizeOf(shape) }), shape, "float32");
}

const NOT_FINITE = [Number.NaN, Infinity, -Infinity];

test("NonMaxSuppression equals the reference, with tied scores and overlaps at the threshold", () => {
  const sizes = fc.tuple(between(0, 2), between(1, 3), fc.constantFrom(0, 1, 5, 17, 40));
  const setting = (dtype, ...values) =>
    fc.tuple(fc.constantFrom(...values), fc.boolean()).map(([value, isFed]) => {
      const tensor = Tensor.from(value === undefined ? [] : [value], undefined, dtype);
      return isFed ? fed(tensor, [0]) : tensor;
    });
  const limits = fc.tuple(
    setting("int64", 3, 100, 100, 2n ** 63n - 1n, 0, -1, undefined),
    setting("float32", 0, 0.25, 1 / 3, 0.5, 0.5, 1, 1.5, undefined),
    setting("float32", 0.5, -1, undefined, undefined),
  );
  return holds(60, sizes, limits, fc.nat(1), fc.nat(), (on, [batch, classes, count], given, centred, seed) => {
    // A call whose result is empty at every run is dropped, and its checks with it.
    fc.pre(on.symbolic || batch * count > 0);
    const boxes = drawn([batch, count, 4], seed, [0, 1, 2, 3, 4, 0.3], NOT_FINITE);
    const scores = drawn([batch, classes, count], seed + 1, [-0, 0, 0.5, 0.7, 0.9, -2], NOT_FINITE);
    const inputs = [fed(boxes), fed(scores), ...given];
    return expectOnKernels(on, "NonMaxSuppression", inputs, { center_point_box: centred });
  });
});

test.each(["wasm", "native"])("NonMaxSuppression keeps hundreds of boxes on %s", (engine) => {
  const corners = seededTensor([1, 600, 2], { low: 0, high: 100 });
  const build = (g, least, scores) =>
    g.op("NonMaxSuppression", [g.op("Concat", [least, g.op("Add", [least, 5])], { axis: 2 }), scores, [1000], 0.2]);
  return expectOnKernels({ engine }, build, [fed(corners), fed(seededTensor([1, 1, 600], { seed: 2 }))]);
});

test("RoiAlign equals the reference, also for regions that leave the image", () => {
  const alignments = fc.record({
    mode: fc.constantFrom("avg", "avg", "max"),
    coordinate_transformation_mode: fc.constantFrom("half_pixel", "output_half_pixel"),
    sampling_ratio: between(0, 2),
    output_height: between(1, 3),
    output_width: between(1, 3),
    spatial_scale: fc.constantFrom(1, 0.5, 0.3),
  });
  const shapes = fc.tuple(between(1, 2), fc.constantFrom(1, 4, 19), between(0, 6), between(1, 6));
  return holds(40, alignments, shapes, between(0, 4), fc.nat(), (on, alignment, shape, count, seed) => {
    const image = drawn(shape, seed, [-3, -1, 0.5, 2, 7], [Infinity]);
    const regions = drawn([count, 4], seed + 1, [-4, -1, -0.5, 0, 1, 2.5, 3, 6, 6.5, 13]);
    const images = seededTensor([count], { dtype: "int64", low: 0, high: shape[0], seed });
    return expectOnKernels(on, "RoiAlign", [fed(image), fed(regions), fed(images)], alignment, { tolerance: 1e-5 });
  });
});

test("RoiAlign names a region that it refuses", async () => {
  const facts = {
    x: Fact.tensor("float32", [2, 1, 3, 3]),
    rois: Fact.tensor("float32", [1, 4]),
    at: Fact.tensor("int64", [1]),
  };
  const { run } = watchedSession(buildModel(facts, (g, { x, rois, at }) => g.op("RoiAlign", [x, rois, at])));
  const attempt = (corner, image) =>
    run({
      x: seededTensor([2, 1, 3, 3]),
      rois: Tensor.from([0, 0, 1, corner], [1, 4]),
      at: Tensor.from([image], [1], "int64"),
    });
  await expect(attempt(1, 2)).rejects.toThrow("(RoiAlign): a region is in image 2, but the batch has 2");
  await expect(attempt(1, -1)).rejects.toThrow("(RoiAlign): a region is in image -1, but the batch has 2");
  await expect(attempt(Number.NaN, 0)).rejects.toThrow("(RoiAlign): rois holds a value that is not finite");
});
