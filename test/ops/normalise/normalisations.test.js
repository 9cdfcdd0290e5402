import { describe, expect, test } from "vitest";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

const x = withStrides(seededTensor([2, 4, 3]), [2, 0, 1]);
const values = [...x.data];
const average = (list) => list.reduce((a, b) => a + b) / list.length;
const channel = (i) => Math.floor(i / 3) % 4;
const parameters = (shape, count = 2) => range(count).map((seed) => seededTensor(shape, { seed: seed + 2, low: 0.5 }));

/** The tensor whose element `i` is made from x's and from all those in the same group. */
const byGroup = (groupOf, element) =>
  Tensor.from(
    values.map((value, i) =>
      element(
        value,
        values.filter((_, j) => groupOf(j) === groupOf(i)),
        i,
      ),
    ),
    x.shape,
  );

const variance = (group) => average(group.map((value) => (value - average(group)) ** 2));

const standardised = (groupOf, [scale, bias], parameterOf) =>
  byGroup(groupOf, (value, group, i) => {
    const standard = (value - average(group)) / Math.sqrt(variance(group) + 0.25);
    return standard * scale.data[parameterOf(i)] + (bias?.data[parameterOf(i)] ?? 0);
  });

test.each([
  ["LayerNormalization", 17, {}, parameters([3]), 3, (i) => i % 3],
  ["LayerNormalization", 17, { axis: -2 }, parameters([4, 1], 1), 12, channel],
  ["InstanceNormalization", 6, {}, parameters([4]), 3, channel],
  ["GroupNormalization", 21, { num_groups: 2 }, parameters([4]), 6, channel],
  ["GroupNormalization", 18, { num_groups: 2 }, parameters([2]), 6, (i) => channel(i) >> 1],
])("%s at opset %i %j", (type, opset, attributes, inputs, width, parameterOf) => {
  const [y] = runOp(type, [x, ...inputs], { epsilon: 0.25, ...attributes }, { opset });
  assertClose(
    y,
    standardised((i) => Math.floor(i / width), inputs, parameterOf),
  );
  expect(runOp(type, [Tensor.zeros([0, 4, 3]), ...inputs], attributes, { opset })[0].shape).toEqual([0, 4, 3]);
});

test("LayerNormalization gives its statistics in the stash type, and a large mean costs no accuracy", () => {
  const inputs = [
    [1e9 - 2, 1e9 + 2],
    [1, 1],
  ].map((list) => Tensor.from(list, [2], "float64"));
  const outputs = runOp("LayerNormalization", inputs, { epsilon: 0 }, { outputs: 3 });
  expect(outputs.map((y) => [String(y), ...y.data])).toEqual([
    ["float64[2]", -1, 1],
    ["float32[1]", 1e9],
    ["float32[1]", 0.5],
  ]);
});

test("RMSNormalization does not centre, and has the type of its scale", () => {
  const inputs = [Tensor.from([1, 7], [2], "float16"), Tensor.from([10, 20])];
  assertClose(runOp("RMSNormalization", inputs, { epsilon: 0 }, { opset: 23 })[0], Tensor.from([2, 28]));
});

describe("BatchNormalization", () => {
  test.each([
    [15, {}, [4], channel],
    [7, { spatial: 0 }, [4, 3], (i) => i % 12],
    [6, { is_test: 1 }, [4], channel],
  ])("infers at opset %i %j", (opset, attributes, shape, at) => {
    const inputs = parameters(shape, 4);
    const [scale, bias, mean, spread] = inputs.map(
      ({ data }) =>
        (i) =>
          data[at(i)],
    );
    const expected = values.map((value, i) => ((value - mean(i)) / Math.sqrt(spread(i) + 1e-5)) * scale(i) + bias(i));
    assertClose(runOp("BatchNormalization", [x, ...inputs], attributes, { opset })[0], Tensor.from(expected, x.shape));
  });

  test.each([
    [15, { training_mode: 1 }],
    [9, {}],
  ])("trains at opset %i", (opset, attributes) => {
    const inputs = parameters([4], 4);
    const settings = { epsilon: 0.25, momentum: 0.75, ...attributes };
    const [y, ...running] = runOp("BatchNormalization", [x, ...inputs], settings, { opset, outputs: 3 });
    assertClose(y, standardised(channel, inputs, channel));
    for (const [k, statistic] of [average, variance].entries()) {
      const blend = (old, c) => 0.75 * old + 0.25 * statistic(values.filter((_, i) => channel(i) === c));
      assertClose(running[k], Tensor.from(inputs[2 + k].data.map(blend)));
    }
  });

  test("takes a vector as one channel, and parameters of another type", () => {
    const inputs = [Tensor.from([1, 3], [2], "float16"), ...[4, 1, 1, 4].map((value) => Tensor.from([value]))];
    assertClose(runOp("BatchNormalization", inputs, { epsilon: 0 })[0], Tensor.from([1, 5], [2], "float16"));
  });
});

test("MeanVarianceNormalization", () => {
  const expected = byGroup(channel, (value, group) => (value - average(group)) / Math.sqrt(variance(group)));
  assertClose(runOp("MeanVarianceNormalization", [x], { axes: [0, -1] })[0], expected);
});

test.each([
  [{ p: 1 }, [3 / 7, -4 / 7, 0, 0]],
  [{}, [0.6, -0.8, 0, 0]],
  [{ axis: 0 }, [1, -1, 0, 0]],
])("LpNormalization %j", (attributes, expected) => {
  assertClose(
    runOp("LpNormalization", [Tensor.from([3, -4, 0, 0], [2, 2])], attributes)[0],
    Tensor.from(expected, [2, 2]),
  );
});

test.each([1, 2, 3, 21])("LRN over %i channels", (size) => {
  const expected = byGroup(
    (i) => `${Math.floor(i / 12)} ${i % 3}`,
    (value, group, i) => {
      const window = group.slice(
        Math.max(channel(i) - Math.floor((size - 1) / 2), 0),
        channel(i) + Math.floor(size / 2) + 1,
      );
      return value / (2 + (0.5 / size) * window.reduce((sum, v) => sum + v * v, 0)) ** 0.75;
    },
  );
  assertClose(runOp("LRN", [x], { size, alpha: 0.5, bias: 2 })[0], expected);
});

test.each([
  ["LayerNormalization", parameters([4]), {}, "not broadcast"],
  ["InstanceNormalization", parameters([1]), {}, "scale has 1 values, but the input needs 4"],
  ["BatchNormalization", parameters([3], 4), {}, "scale has 3 values"],
  ["GroupNormalization", parameters([4]), { num_groups: 3 }, "do not divide into 3 groups"],
  ["LpNormalization", [], { p: 3 }, "p is 3"],
  ["LRN", [], { size: 0 }, "at least 1"],
])("%s refuses what does not fit", (type, inputs, attributes, message) => {
  expect(() => runOp(type, [x, ...inputs], attributes)).toThrow(message);
});
