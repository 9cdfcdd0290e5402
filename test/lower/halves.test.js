/** Weights, inputs and outputs of float16 and bfloat16 take two bytes, whichever kernel reads or writes them. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { cpuCapabilities } from "../../src/backends/cpu/capabilities.ts";
import { launchAccesses } from "../../src/backends/cpu/executable.ts";
import { CodeGenerator } from "../../src/backends/cpu/generate.ts";
import { WASM_TARGET } from "../../src/backends/cpu/wasm/device.ts";
import { Fact } from "../../src/graph/fact.ts";
import { lower } from "../../src/lower/lower.ts";
import { lifetimesOf } from "../../src/plan/liveness.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const TOLERANCES = { float16: 4e-3, bfloat16: 3e-2 };
const TO_FLOAT32 = { to: DTYPES.float32.code };
const indices = (...values) => Tensor.from(values, [values.length], "int64");

function attend(g, queries, pastKeys, newKeys, values) {
  const keys = g.op("Concat", [pastKeys, newKeys], { axis: 1 });
  const scores = g.op("MatMul", [queries, g.op("Transpose", [keys], { perm: [0, 2, 1] })]);
  return [g.op("MatMul", [g.op("Softmax", [scores], { axis: -1 }), values]), keys];
}

const attention = (count) => (t) => [
  attend,
  [fed(t(2, count, 20), [0, 2]), fed(t(2, 17, 20), [0, 2]), t(2, 2, 20), fed(t(2, 19, 9), [0, 2])],
];

/** Each case gives an op or a graph, its inputs and its attributes. `t` makes a tensor of the type under test. */
const CASES = {
  "a product of one row": (t) => ["MatMul", [fed(t(1, 19)), t(19, 150)]],
  "a product of many rows": (t) => ["Gemm", [fed(t(70, 19)), t(75, 19), t(75)], { transB: 1 }],
  "a deep product": (t) => [
    (g, ...operands) => g.op("Softsign", [g.op("MatMul", operands)]),
    [fed(t(15, 1030), [1]), t(1030, 70)],
  ],
  "a product of two inputs": (t) => ["MatMul", [fed(t(2, 7, 5)), fed(t(2, 5, 21))]],
  "a weight on the left": (t) => ["MatMul", [t(7, 5), fed(t(5, 21))]],
  "a convolution": (t) => ["Conv", [fed(t(1, 3, 6, 7), [1]), t(5, 3, 2, 2), t(5)]],
  "a padded convolution": (t) => ["Conv", [fed(t(1, 3, 6, 7), [1]), t(5, 3, 3, 3)], { pads: [1, 1, 1, 1] }],
  "Winograd's convolution": (t) => ["Conv", [fed(t(1, 16, 12, 12), [1]), t(16, 16, 3, 3)]],
  "a depthwise convolution": (t) => ["Conv", [fed(t(1, 5, 6, 7), [1]), t(5, 1, 3, 3)], { group: 5 }],
  "a transposed convolution": (t) => ["ConvTranspose", [fed(t(1, 3, 4, 4), [1]), t(3, 2, 3, 3)], { strides: [2, 2] }],
  "a pool": (t) => ["MaxPool", [fed(t(1, 5, 6, 7))], { kernel_shape: [2, 2] }],
  "a softmax": (t) => ["Softmax", [fed(t(3, 37))]],
  "a layer norm": (t) => ["LayerNormalization", [fed(t(3, 37), [1]), t(37), t(37)]],
  "a sum": (t) => ["ReduceSum", [fed(t(3, 37)), indices(1)]],
  "a running sum": (t) => ["CumSum", [fed(t(3, 5)), Tensor.scalar(1, "int64")]],
  "a transpose": (t) => ["Transpose", [fed(t(37, 19))]],
  "a table": (t) => [(g, ...inputs) => g.op("Neg", [g.op("Gather", inputs)]), [t(9, 37), fed(indices(8, 0, -2))]],
  "a scatter": (t) => ["ScatterElements", [fed(t(5)), indices(1, 1, 4), fed(t(3))], { reduction: "add" }],
  "a pad": (t) => ["Pad", [fed(t(3, 5)), indices(1, 2, 0, 1), t()]],
  "a recurrent layer": (t) => ["GRU", [fed(t(3, 2, 4), [2]), t(1, 15, 4), t(1, 15, 5)], { hidden_size: 5 }],
  "one query of a cache": attention(1),
  "many queries of a cache": attention(21),
  "a weight that is cast, as an output": (t) => [(g, w) => g.op("Cast", [w], TO_FLOAT32), [t(70, 70)]],
  "a weight that is cast": (t) => [
    (g, x, w) => g.op("MatMul", [x, g.op("Cast", [w], TO_FLOAT32)]),
    [fed(seededTensor([3, 70])), t(70, 90)],
  ],
};

test.each(Object.keys(CASES))("%s gives the reference's results", async (name) => {
  const property = fc.asyncProperty(settings, fc.constantFrom("float16", "bfloat16"), async (setting, dtype) => {
    let seed = 0;
    const [type, inputs, attributes] = CASES[name]((...shape) => seededTensor(shape, { dtype, seed: seed++ }));
    await expectOnKernels(setting, type, inputs, attributes, { tolerance: TOLERANCES[dtype], opset: 22 });
  });
  await fc.assert(property, { numRuns: 4 });
});

test.runIf(hasCompiler)("the native engine transposes the edges of a matrix an element at a time", async () => {
  const x = seededTensor([37, 19], { dtype: "float16" });
  await expectOnKernels({ engine: "native" }, "Transpose", [fed(x)]);
});

test("of the elements that round to one float16, TopK takes the first", async () => {
  const top = (g, x) => g.ops("TopK", [g.op("Softmax", [x]), indices(2)], {}, 2);
  const x = Tensor.from([0.5, 0.5, 0.5, 0.5, 0.5, -1], [6], "float16");
  await expectOnKernels({ engine: "wasm" }, top, [fed(x)], {}, { tolerance: 1e-3 });
});

/** The bytes of the constants that stay on the device. */
function constantBytes(model) {
  const executable = new CodeGenerator(WASM_TARGET).generate(lower(model, cpuCapabilities(WASM_TARGET)));
  return [...lifetimesOf(executable, launchAccesses).lasting].reduce((sum, { bytes }) => sum + bytes, 0);
}

test.each(["float16", "float32"])("a float16 weight takes two bytes in a product of %s", (dtype) => {
  const weight = seededTensor([64, 96], { dtype: "float16" });
  const model = buildModel({ x: Fact.tensor(dtype, ["n", 64]) }, (g, { x }) =>
    g.op("MatMul", [x, g.op("Cast", [weight], { to: DTYPES[dtype].code })]),
  );
  expect(constantBytes(model)).toBe(2 * weight.size);
});
