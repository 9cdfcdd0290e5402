import { test } from "vitest";
import { withSpecialValues } from "../../kernels/harness.js";
import { seededTensor } from "../../support/tensors.js";
import { expectOnKernels, fed } from "./on-kernels.js";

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
])("groups of %i inputs and %i outputs need no direct product", (inputs, outputs) =>
  convolve(true, seededTensor([2, 5 * inputs, 6, 11]), [5 * outputs, inputs, 3, 3], 5),
);
