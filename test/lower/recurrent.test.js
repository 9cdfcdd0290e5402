import fc from "fast-check";
import { test } from "vitest";
import { Tensor } from "../../src/tensor/tensor.ts";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const ACTIVATIONS =
  "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus".split(" ");

const layers = fc.record({
  steps: fc.nat(4),
  batch: fc.nat(9),
  features: fc.nat(5),
  hidden: fc.constantFrom(1, 3, 8, 13, 35),
  direction: fc.constantFrom("forward", "reverse", "bidirectional"),
  layout: fc.nat(1),
  flag: fc.nat(1),
  clip: fc.constantFrom(undefined, 0.7),
  names: fc.option(fc.array(fc.constantFrom(...ACTIVATIONS), { minLength: 3, maxLength: 3 })),
  given: fc.array(fc.boolean(), { minLength: 6, maxLength: 6 }),
  seed: fc.nat(),
});

test.each([
  ["RNN", 1, 1, undefined],
  ["GRU", 3, 2, "linear_before_reset"],
  ["LSTM", 4, 3, "input_forget"],
])("%s on kernels equals the reference", async (type, gates, functions, flagName) => {
  await fc.assert(
    fc.asyncProperty(settings, layers, async (setting, layer) => {
      const { steps, batch, features, hidden, direction, layout, flag, clip, names, given, seed } = layer;
      const directions = direction === "bidirectional" ? 2 : 1;
      const random = (shape, n) => seededTensor(shape, { seed: seed + n, low: -0.4, high: 0.4 });
      const state = (n) => fed(random(layout ? [batch, directions, hidden] : [directions, batch, hidden], n));
      const optional = [
        random([directions, 2 * gates * hidden], 3),
        fed(seededTensor([batch], { seed, dtype: "int32", low: 0, high: steps + 1 })),
        state(4),
        ...(type === "LSTM" ? [state(5), random([directions, 3 * hidden], 6)] : []),
      ];
      const inputs = [
        fed(random(layout ? [batch, steps, features] : [steps, batch, features], 0)),
        random([directions, gates * hidden, features], 1),
        random([directions, gates * hidden, hidden], 2),
        ...optional.map((input, i) => (given[i] ? input : undefined)),
      ];
      const activations = names ? new Array(directions).fill(names.slice(0, functions)).flat() : undefined;
      const parameters = { hidden_size: hidden, direction, layout, clip, activations };
      if (flagName) parameters[flagName] = flag;
      const outputs = given[5] ? 1 : type === "LSTM" ? 3 : 2;
      await expectOnKernels(setting, type, inputs, parameters, { outputs, tolerance: 2e-5 });
    }),
    { numRuns: Number(process.env.RUNS ?? 60) },
  );
});

test.each([-1, 3])("a sequence length of %i among 2 steps is refused", async (length) => {
  const [x, weights] = [fed(seededTensor([2, 1, 1])), seededTensor([1, 1, 1])];
  const lengths = fed(Tensor.from([length], [1], "int32"));
  await expectOnKernels({ engine: "wasm" }, "RNN", [x, weights, weights, undefined, lengths], { hidden_size: 1 });
});

test("weights whose gates a Concat reorders are packed at load", async () => {
  const hidden = 128;
  const build = (g, x) => {
    const [w, r] = [1, 2].map((seed) => {
      const stored = g.constant(seededTensor([1, 4 * hidden, hidden], { seed, low: -0.1, high: 0.1 }));
      const gates = g.ops("Split", [stored], { axis: 1, num_outputs: 4 }, 4);
      return g.op("Concat", [gates[0], gates[3], gates[1], gates[2]], { axis: 1 });
    });
    return g.op("LSTM", [x, w, r], { hidden_size: hidden });
  };
  const inputs = [fed(seededTensor([1, 1, hidden]))];
  await expectOnKernels({ engine: "wasm" }, build, inputs, {}, { tolerance: 2e-5, without: "copy" });
});

// Fixed cases, as a value that lies midway between two steps of the quantising may round to either.
test.each([
  ["forward", 1, "int8", false, false],
  ["reverse", 4, "uint8", true, false],
  ["bidirectional", 5, "int8", true, true],
  ["forward", 0, "uint8", false, true],
])(
  "DynamicQuantizeLSTM %s over %i sequences equals the reference",
  (direction, batch, dtype, isPerColumn, symbolic) => {
    const [directions, hidden] = [direction === "bidirectional" ? 2 : 1, 5];
    const each = isPerColumn ? [directions, 4 * hidden] : [directions];
    const bytes = (shape, seed) => seededTensor(shape, { dtype, low: 0, high: 120, seed });
    const scaling = (seed) => [seededTensor(each, { low: 0.004, high: 0.01, seed }), bytes(each, seed)];
    const [w, r] = [3, hidden].map((depth) => bytes([directions, depth, 4 * hidden], depth));
    const [h, c] = [1, 2].map((seed) => fed(seededTensor([directions, batch, hidden], { seed }), [0, 2]));
    const [bias, peepholes] = [8, 3].map((count) => seededTensor([directions, count * hidden], { seed: count }));
    const inputs = [
      fed(seededTensor([3, batch, 3]), [2]),
      w,
      r,
      bias,
      undefined,
      h,
      c,
      peepholes,
      ...scaling(1),
      ...scaling(2),
    ];
    const setting = { engine: "wasm", symbolic, channelsLast: isPerColumn };
    const parameters = { direction, hidden_size: hidden };
    return expectOnKernels(setting, "com.microsoft.DynamicQuantizeLSTM", inputs, parameters, {
      opsets: [["com.microsoft", 1]],
      outputs: 3,
      tolerance: 1e-5,
    });
  },
);
