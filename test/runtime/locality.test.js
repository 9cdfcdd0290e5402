/** An extreme element changes only the outputs that read it: no running sum, padding lane or zero weight spreads it. */
import { describe, expect, test } from "vitest";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

const x = seededTensor([2, 6, 7, 9]);
const weights = (...shape) => seededTensor(shape, { seed: 3 });
const pads = [1, 1, 1, 1];
const scales = Tensor.from([1, 1, 3, 3]);
const rows = (g, x) => g.op("Reshape", [x, [4, 21, 9]]);

const CASES = {
  "a dense convolution": (g, x) => g.op("Conv", [x, weights(5, 6, 3, 3)], { pads, strides: [2, 1] }),
  "a grouped convolution": (g, x) => g.op("Conv", [x, weights(6, 2, 3, 3)], { pads, group: 3 }),
  "a dilated depthwise convolution": (g, x) => g.op("Conv", [x, weights(6, 1, 2, 3)], { group: 6, dilations: [2, 2] }),
  ConvTranspose: (g, x) => g.op("ConvTranspose", [x, weights(6, 2, 3, 3)], { strides: [2, 2], group: 2 }),
  AveragePool: (g, x) => g.op("AveragePool", [x], { kernel_shape: [3, 5], pads }),
  LpPool: (g, x) => g.op("LpPool", [x], { kernel_shape: [2, 3] }),
  LRN: (g, x) => g.op("LRN", [x], { size: 3, alpha: 1 }),
  "a linear Resize": (g, x) => g.op("Resize", [x, undefined, scales], { mode: "linear" }),
  "a cubic Resize": (g, x) => g.op("Resize", [x, undefined, scales], { mode: "cubic" }),
  "an antialiased Resize": (g, x) =>
    g.op("Resize", [x, undefined, Tensor.from([1, 1, 0.6, 0.4])], { mode: "linear", antialias: 1 }),
  GridSample: (g, x) =>
    g.op("GridSample", [
      x,
      Tensor.from(
        weights(2, 5, 5, 2).data.map((at) => 1.5 * at),
        [2, 5, 5, 2],
      ),
    ]),
  MatMul: (g, x) => g.op("MatMul", [x, weights(9, 5)]),
  "MatMul of the right operand": (g, x) => g.op("MatMul", [weights(3, 7), x]),
  ReduceMean: (g, x) => g.op("ReduceMean", [x, [-1]]),
  LayerNormalization: (g, x) => g.op("LayerNormalization", [x, weights(9)]),
  LogSoftmax: (g, x) => g.op("LogSoftmax", [x], { axis: 2 }),
  "an exclusive CumSum": (g, x) => g.op("CumSum", [x, Tensor.scalar(3n)], { exclusive: 1, reverse: 1 }),
  Trilu: (g, x) => g.op("Trilu", [x]),
  "a Pad that crops": (g, x) => g.op("Pad", [x, [0, 0, 1, -2, 0, 0, -3, 1]]),
  "GRU with short sequences": (g, x) => {
    const lengths = Tensor.from(
      Array.from({ length: 21 }, (_, i) => i % 5),
      [21],
      "int32",
    );
    return g.op("GRU", [rows(g, x), weights(1, 9, 9), weights(1, 9, 3), undefined, lengths], { hidden_size: 3 });
  },
};

const PLACES = [0, 8, 31, 62, 200, 377, 378, 500, x.size - 1];
const withValue = (place, value) => ({ x: Tensor.from(x.data.with(place, value), x.shape) });

/** All the cases are one model, which takes one build. */
const model = buildModel({ x: x.shape }, (g, inputs) => Object.values(CASES).map((build) => build(g, inputs.x)));

describe.each(ENGINES)("on the %s engine", (engine) => {
  test.each([1e9, Infinity, Number.NaN])("%d spoils no output that does not read it", async (extreme) => {
    const reference = await compile(model, { engine: "reference" });
    const session = await compile(model, { engine, threads: 1 });
    const [plain, usual] = [await reference.run({ x }), await session.run({ x })];
    const spoilt = new Set();
    for (const place of PLACES) {
      // An output reads the element if an ordinary change to it changes the reference's result.
      const moved = await reference.run(withValue(place, 40));
      const actual = await session.run(withValue(place, extreme));
      for (const [slot, name] of Object.keys(CASES).entries()) {
        const [a, b, before, after] = [plain, moved, usual, actual].map((results) => results[`y${slot}`].data);
        if (a.some((_, i) => a[i] === b[i] && before[i] !== after[i])) spoilt.add(name);
      }
    }
    session.release();
    expect([...spoilt]).toEqual([]);
  });
});
