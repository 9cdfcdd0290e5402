import fc from "fast-check";
import { test } from "vitest";
import { ROUNDINGS, TRANSFORMS } from "../../src/ops/resample/tables.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { withSpecialValues } from "../backends/cpu/harness.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const between = (min, max) => fc.integer({ min, max });
const pair = (arbitrary) => fc.tuple(arbitrary, arbitrary);

const resizes = fc.record({
  mode: fc.constantFrom("nearest", "linear", "cubic"),
  coordinate_transformation_mode: fc.constantFrom(...TRANSFORMS.filter((name) => name !== "tf_crop_and_resize")),
  nearest_mode: fc.constantFrom(...ROUNDINGS),
  exclude_outside: fc.nat(1),
  cubic_coeff_a: fc.constantFrom(-0.75, -0.5),
});

test("Resize by scales equals the reference", async () => {
  const scales = pair(fc.constantFrom(0.25, 0.5, 0.75, 1, 1.5, 2, 3));
  const shapes = fc.tuple(between(1, 2), between(1, 9), between(1, 7), between(1, 13));
  await fc.assert(
    fc.asyncProperty(
      settings,
      resizes,
      shapes,
      scales,
      fc.constantFrom(13, 19),
      (setting, resize, shape, by, opset) => {
        const inputs = [fed(seededTensor(shape)), undefined, Tensor.from([1, 1, ...by])];
        return expectOnKernels(setting, "Resize", inputs, resize, { opset, tolerance: 1e-5 });
      },
    ),
  );
});

test("Resize to the sizes of another tensor equals the reference", async () => {
  const sizes = pair(between(1, 30));
  await fc.assert(
    fc.asyncProperty(settings, resizes, between(1, 5), sizes, sizes, (setting, resize, channels, from, to) => {
      const build = (g, x, like) => g.op("Resize", [x, undefined, undefined, g.op("Shape", [like])], resize);
      const inputs = [from, to].map((size) => fed(seededTensor([1, channels, ...size]), [0, 1]));
      return expectOnKernels(setting, build, inputs, {}, { tolerance: 1e-5 });
    }),
  );
});

test("Resize with a crop, scales or sizes that are computed in the run equals the reference", async () => {
  const image = fc.tuple(between(1, 3), between(1, 7), between(1, 9)).map((sizes) => fed(seededTensor([1, ...sizes])));
  const scales = pair(fc.constantFrom(0.3, 0.6, 0.7, 1, 1.5, 2.1, 3, 0, Number.NaN));
  const target = fc.oneof(
    scales.map((by) => [Tensor.from(by)]),
    pair(between(0, 9)).map((to) => [undefined, Tensor.from(to, [2], "int64")]),
  );
  const end = fc.constantFrom(0, 0, 0.2, 0.5, 0.9, 1, 1, -0.3, 1.2, Number.NaN);
  const crop = fc.option(fc.tuple(end, end, end, end), { nil: undefined, freq: 2 });
  await fc.assert(
    fc.asyncProperty(settings, resizes, image, target, crop, fc.nat(3), (setting, resize, x, to, roi, constants) => {
      const given = (tensor, bit) => tensor && (constants & bit ? tensor : fed(tensor, [0]));
      const cropping = roi && { coordinate_transformation_mode: "tf_crop_and_resize", extrapolation_value: 7 };
      const inputs = [x, given(roi && Tensor.from(roi), 1), ...to.map((tensor) => given(tensor, 2))];
      return expectOnKernels(
        setting,
        "Resize",
        inputs,
        { ...resize, ...cropping, axes: [2, 3] },
        { opset: 19, tolerance: 1e-5 },
      );
    }),
    { numRuns: 60, seed: 14 },
  );
});

test.each([false, true])("a sample without weight may be infinite (symbolic: %s)", (symbolic) => {
  const inputs = [fed(withSpecialValues(seededTensor([1, 3, 6, 7]), 1)), undefined, Tensor.from([1, 1, 2, 2])];
  const resize = { mode: "linear", coordinate_transformation_mode: "asymmetric" };
  return expectOnKernels({ engine: "wasm", symbolic }, "Resize", inputs, resize, { tolerance: 1e-5 });
});

test("ConvTranspose equals the reference, with what follows it", async () => {
  const axis = fc.record({
    size: between(1, 6),
    kernel: between(1, 4),
    stride: between(1, 3),
    dilation: between(1, 2),
    pads: pair(fc.nat(3)),
    extra: fc.nat(1),
  });
  const tiling = (given) => ({ ...given, stride: given.kernel, dilation: 1, pads: [0, 0], extra: 0 });
  const axes = fc.oneof(...[axis, axis.map(tiling)].map((each) => fc.array(each, { minLength: 1, maxLength: 2 })));
  const counts = fc.tuple(fc.nat(2), fc.constantFrom(1, 1, 3), between(1, 3), fc.constantFrom(1, 2, 9));
  await fc.assert(
    fc.asyncProperty(settings, axes, counts, (setting, along, [batch, group, channels, filters]) => {
      const column = (name) => along.map((each) => each[name]);
      const parameters = {
        group,
        strides: column("stride"),
        dilations: column("dilation"),
        output_padding: column("extra"),
        pads: [0, 1].flatMap((end) => column("pads").map((pads) => pads[end])),
      };
      const inputs = [
        fed(seededTensor([batch, group * channels, ...column("size")])),
        seededTensor([group * channels, filters, ...column("kernel")], { seed: 2 }),
        seededTensor([group * filters], { seed: 3 }),
      ];
      const build = (g, ...terms) => g.op("Relu", [g.op("ConvTranspose", terms, parameters)]);
      return expectOnKernels(setting, build, inputs, {}, { tolerance: 1e-5 });
    }),
  );
});

test("a linear GridSample equals the reference, also for points that are outside or not finite", async () => {
  const samplings = fc.record({ padding_mode: fc.constantFrom("zeros", "border"), align_corners: fc.nat(1) });
  const axes = fc.array(pair(between(1, 5)), { minLength: 2, maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(
      settings,
      samplings,
      between(1, 9),
      axes,
      fc.nat(),
      (setting, sampling, channels, spatial, seed) => {
        const [sizes, points] = [0, 1].map((i) => spatial.map((axis) => axis[i]));
        const grid = withSpecialValues(
          seededTensor([2, ...points, sizes.length], { low: -1.6, high: 1.6, seed }),
          seed,
        );
        const inputs = [fed(seededTensor([2, channels, ...sizes])), fed(grid)];
        return expectOnKernels(setting, "GridSample", inputs, sampling, { opset: 20, tolerance: 1e-5 });
      },
    ),
  );
});

test.each(["zeros", "border"])(
  "a GridSample of an empty image gives zeros, with padding by %s",
  async (padding_mode) => {
    const inputs = [fed(seededTensor([2, 3, 0, 40])), fed(seededTensor([2, 4, 5, 2]), [3])];
    await expectOnKernels({ engine: "wasm", symbolic: true }, "GridSample", inputs, { padding_mode }, { opset: 20 });
  },
);
