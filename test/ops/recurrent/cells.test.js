import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";

const column = (...values) => Tensor.from(values, [1, values.length, 1]);
const row = (...values) => Tensor.from(values, [1, values.length]);
const linear = (count) => ({ activations: new Array(count).fill("Affine") });

describe("cells, with activations that do nothing", () => {
  const [x, h, c] = [column(1), column(2), column(3)];

  test.each([
    [{}, 3 + 8 + 11],
    [{ clip: 5 }, 5],
    [{ activation_alpha: [2], activation_beta: [1] }, 45],
  ])("RNN %j", (parameters, y) => {
    const inputs = [x, column(3), column(4), row(5, 6), undefined, h];
    expect(runOp("RNN", inputs, { ...linear(1), ...parameters })[0].get()).toBe(y);
  });

  // z = 3 and r = 4, so y = -2 * candidate + 3 * 2.
  test.each([
    [0, 3 + (4 * 2 * 5 + 7)],
    [1, 3 + 4 * (2 * 5 + 7)],
  ])("GRU with linear_before_reset %i", (linear_before_reset, candidate) => {
    const inputs = [x, column(1, 2, 3), column(1, 1, 5), row(0, 0, 0, 0, 0, 7), undefined, h];
    expect(runOp("GRU", inputs, { ...linear(2), linear_before_reset })[0].get()).toBe(6 - 2 * candidate);
  });

  // i = 3 + 3, f = 5 + 9, the candidate is 6, and o = 4 + 2 * cell.
  test.each([
    [0, 14 * 3 + 36],
    [1, -5 * 3 + 36],
  ])("LSTM with peepholes and input_forget %i", (input_forget, cell) => {
    const inputs = [x, column(1, 2, 3, 4), column(1, 1, 1, 1), undefined, undefined, h, c, row(1, 2, 3)];
    const outputs = runOp("LSTM", inputs, { ...linear(3), input_forget }, { outputs: 3 });
    expect(outputs.map((y) => y.get())).toEqual([(4 + 2 * cell) * cell, (4 + 2 * cell) * cell, cell]);
  });

  test("only activations that have an alpha take one", () => {
    const parameters = { activations: ["Relu", "LeakyRelu"], activation_alpha: [0.5] };
    expect(runOp("GRU", [x, column(0, 0, -4), column(0, 0, 0)], parameters)[0].get()).toBe(-2);
  });
});

describe("the driver", () => {
  test("LSTM's defaults are sigmoid, tanh and tanh", () => {
    const [y] = runOp("LSTM", [column(1), column(0, 0, 0, 1), column(0, 0, 0, 0)], {}, { opset: 7 });
    expect(y.get()).toBeCloseTo(0.5 * Math.tanh(0.5 * Math.tanh(1)), 6);
  });

  const ones = Tensor.from([1, 1], [2, 1, 1]);
  const sequence = Tensor.from([1, 10, 2, 20, 3, 30], [3, 2, 1]);
  const sums = (lengths) =>
    runOp(
      "RNN",
      [sequence, ones, ones, undefined, Tensor.from(lengths, [2], "int32")],
      { ...linear(2), direction: "bidirectional" },
      { outputs: 2 },
    );

  test("each sequence is reversed within its own length", () => {
    const [y, last] = sums([3, 2]);
    assertClose(y, Tensor.from([1, 10, 6, 30, 3, 30, 5, 20, 6, 0, 3, 0], [3, 2, 2, 1]));
    assertClose(last, Tensor.from([6, 30, 6, 30], [2, 2, 1]));
  });

  test("layout 1 only moves the batch axis", () => {
    const shapes = [
      [3, 4, 5],
      [2, 8, 5],
      [2, 8, 2],
      [2, 4, 2],
    ];
    const [x, w, r, h] = shapes.map((shape, seed) => seededTensor(shape, { seed }));
    const run = (layout, input, state) =>
      runOp("LSTM", [input, w, r, undefined, undefined, state], { direction: "bidirectional", layout }, { outputs: 3 });
    const [plain, moved] = [run(0, x, h), run(1, x.transpose([1, 0, 2]), h.transpose([1, 0, 2]))];
    assertClose(moved[0], plain[0].transpose([2, 0, 1, 3]));
    assertClose(moved[2], plain[2].transpose([1, 0, 2]));
  });

  test("refuses what does not fit", () => {
    expect(() => sums([4, 1])).toThrow("sequence_lens holds 4, but there are 3 steps");
    expect(() => runOp("RNN", [sequence, ones, ones])).toThrow("input W is [2, 1, 1], but must be [1, 1, 1]");
    expect(() => runOp("RNN", [sequence, column(1), column(1)], { activations: ["Gelu"] })).toThrow("is not known");
  });
});
