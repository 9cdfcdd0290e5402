import fc from "fast-check";
import { expect, test } from "vitest";
import { withSpecialValues } from "../backends/cpu/harness.js";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const convolve = (symbolic, x, weightShape, group) => {
  const inputs = [fed(x, [1]), seededTensor(weightShape, { seed: 2 }), seededTensor([weightShape[0]], { seed: 3 })];
  const setting = { engine: "wasm", symbolic, channelsLast: false };
  return expectOnKernels(setting, "Conv", inputs, { group, pads: [1, 1, 1, 1] }, { without: "conv", tolerance: 1e-4 });
};

test.each([false, true])("a dense 3 by 3 Conv needs no direct product (symbolic sizes: %s)", async (symbolic) => {
  const x = seededTensor([2, 16, 21, 18]);
  await convolve(symbolic, x, [19, 16, 3, 3], 1);
  await convolve(symbolic, withSpecialValues(x, 1), [19, 16, 3, 3], 1);
});

test.each([
  [1, 1],
  [1, 3],
  [2, 1],
  [3, 2],
  [2, 2],
  [4, 4],
])("groups of %i inputs and %i outputs need no direct product", (inputs, outputs) =>
  convolve(true, seededTensor([2, 5 * inputs, 6, 11]), [5 * outputs, inputs, 3, 3], 5),
);

const pointwiseConv = (g, x, outputs, inputs, rank = 4) =>
  g.op("Relu", [g.op("Conv", [x, seededTensor([outputs, inputs, 1, 1].slice(0, rank), { seed: outputs })])]);

test("a convolution's input is written between its margins", async () => {
  const axes = fc.record({
    size: fc.integer({ min: 3, max: 7 }),
    before: fc.nat(3),
    after: fc.nat(3),
    stride: fc.integer({ min: 1, max: 3 }),
  });
  await fc.assert(
    fc.asyncProperty(settings, fc.array(axes, { minLength: 1, maxLength: 2 }), async (setting, spatial) => {
      const [sizes, before, after, strides] = ["size", "before", "after", "stride"].map((key) =>
        spatial.map((axis) => axis[key]),
      );
      const weights = seededTensor([4, 5, ...sizes.map(() => 3)], { seed: 4 });
      const build = (g, x) =>
        g.op("Conv", [pointwiseConv(g, x, 5, 2, 2 + sizes.length), weights], { pads: [...before, ...after], strides });
      await expectOnKernels(setting, build, [fed(seededTensor([2, 2, ...sizes]), [1])], {}, { tolerance: 1e-5 });
    }),
  );
});

test.each([
  ["no copy", (_, image) => [image], ["conv", "margins", "conv"]],
  [
    "a copy if it is cropped from a larger image",
    (g, image) => [g.op("Slice", [image, [1, 1], [-1, -1], [2, 3]]), image],
    ["conv", "copy", "copy", "margins", "conv"],
  ],
])("padding takes %s", async (_, imagesOf, steps) => {
  const model = buildModel({ x: [1, 1, 6, 7] }, (g, { x }) => {
    const [image, ...others] = imagesOf(g, pointwiseConv(g, x, 5, 1));
    return [g.op("Conv", [image, seededTensor([1, 5, 3, 3])], { pads: [1, 1, 1, 1] }), ...others];
  });
  expect(await stepsOfRun(model, { x: seededTensor([1, 1, 6, 7]) })).toEqual(steps);
});

test("Concats that each add to the one before share their memory", async () => {
  const model = buildModel({ x: ["n", 1, 3, 4] }, (g, { x }) => {
    const features = [pointwiseConv(g, x, 2, 1), pointwiseConv(g, x, 3, 1)];
    for (const channels of [5, 9, 13])
      features.push(pointwiseConv(g, g.op("Concat", features, { axis: 1 }), 4, channels));
    return g.op("ReduceSum", [g.op("Concat", features, { axis: 1 }), [1]]);
  });
  expect(await stepsOfRun(model, { x: seededTensor([2, 1, 3, 4]) })).not.toContain("copy");
});
