import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { forEachIndex, range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

const upTo = (max, min = 1) => fc.integer({ min, max });
const axis = fc.record({
  kernel: upTo(3),
  stride: upTo(3),
  dilation: upTo(2),
  before: upTo(2, 0),
  after: upTo(2, 0),
  slack: upTo(3, 0),
});

const convs = fc
  .tuple(fc.array(axis, { minLength: 1, maxLength: 3 }), upTo(2), upTo(2), upTo(2), upTo(3))
  .map(([axes, batch, group, channels, filters]) => {
    const list = (key) => axes.map((settings) => settings[key]);
    const sizes = axes.map(({ kernel, dilation, slack }) => (kernel - 1) * dilation + 1 + slack);
    const x = seededTensor([batch, group * channels, ...sizes]);
    return {
      x: withStrides(x, range(x.rank).reverse()),
      w: seededTensor([group * filters, channels, ...list("kernel")], { seed: 2 }),
      parameters: {
        group,
        strides: list("stride"),
        dilations: list("dilation"),
        pads: [...list("before"), ...list("after")],
      },
      leftOver: axes.map(({ before, after, slack, stride }) => (before + after + slack) % stride),
    };
  });

const row = (...values) => Tensor.from(values, [1, 1, values.length]);
const dot = (a, b) => a.data.reduce((sum, value, i) => sum + value * b.storage[i], 0);

describe("Conv", () => {
  test("sums weights times taps", () => {
    const property = fc.property(convs, ({ x, w, parameters }) => {
      const { group, strides, dilations, pads } = parameters;
      const bias = seededTensor([w.shape[0]]);
      const [y] = runOp("Conv", [x, w, bias], parameters);
      const sums = [];
      forEachIndex(y.shape, ([n, f, ...position]) => {
        let sum = bias.get(f);
        const first = Math.floor((f * group) / w.shape[0]) * w.shape[1];
        forEachIndex(w.shape.slice(1), ([c, ...tap]) => {
          const at = tap.map((t, i) => position[i] * strides[i] + t * dilations[i] - pads[i]);
          if (at.every((p, i) => p >= 0 && p < x.shape[i + 2])) sum += w.get(f, c, ...tap) * x.get(n, first + c, ...at);
        });
        sums.push(sum);
      });
      assertClose(y, Tensor.from(sums, y.shape));
    });
    fc.assert(property, { numRuns: 40 });
  });

  test.each([
    ["SAME_UPPER", row(21, 3)],
    ["SAME_LOWER", row(10, 32)],
    ["VALID", row(21)],
  ])("auto_pad %s", (auto_pad, y) => {
    assertClose(runOp("Conv", [row(1, 2, 3), row(1, 10)], { auto_pad, strides: [2], kernel_shape: [2] })[0], y);
  });

  test("takes an empty batch", () => {
    expect(runOp("Conv", [seededTensor([0, 1, 3]), row(1, 1)])[0].shape).toEqual([0, 1, 2]);
  });

  test("symbolic sizes simplify", () => {
    const w = seededTensor([4, 4, 3]);
    const model = buildModel({ x: ["n", 4, "t"] }, (g, { x }) => {
      const halve = (input) => g.op("Conv", [input, w], { pads: [1, 1], strides: [2] });
      return [g.op("Conv", [x, w], { pads: [1, 1] }), halve(halve(x))];
    });
    const facts = model.outputs.map(({ outlet }) => Fact.format(model.fact(outlet)).replaceAll(" ", ""));
    expect(facts).toEqual(["float32[n,4,t]", "float32[n,4,(t+3)//4]"]);
  });

  test.each([
    [[1, 2, 3], {}, "the input has 1 channels, but the weight expects 2"],
    [[1, 1, 4], {}, "the window spans 4 on axis 2, but the input has only 3"],
    [[1, 1, 2], { kernel_shape: [3] }, "kernel_shape is [3]"],
    [[1, 1, 2], { strides: [0] }, "below 1"],
    [[1, 1, 2], { pads: [1] }, "pads must have 2 entries"],
    [[1, 1, 2], { group: 2 }, "group 2 does not divide 1 channels"],
  ])("refuses weight %j with %j", (shape, parameters, message) => {
    expect(() => runOp("Conv", [row(1, 2, 3), seededTensor(shape)], parameters)).toThrow(message);
  });
});

describe("ConvTranspose", () => {
  test("is the adjoint of Conv", () => {
    const property = fc.property(convs, ({ x, w, parameters, leftOver }) => {
      const [y] = runOp("Conv", [x, w], parameters);
      const probe = seededTensor(y.shape, { seed: 3 });
      const [back] = runOp("ConvTranspose", [probe, w], { ...parameters, output_padding: leftOver });
      expect(back.shape).toEqual(x.shape);
      expect(dot(x, back)).toBeCloseTo(dot(y, probe), 3);
    });
    fc.assert(property, { numRuns: 40 });
  });

  test.each([
    [{}, row(1, 2, 13, 20, 30)],
    [{ auto_pad: "SAME_UPPER" }, row(1, 2, 13, 20)],
    [{ auto_pad: "SAME_LOWER" }, row(2, 13, 20, 30)],
    [{ output_shape: [4] }, row(2, 13, 20, 30)],
    [{ output_shape: [1, 1, 6] }, row(1, 2, 13, 20, 30, 0)],
  ])("%j", (parameters, y) => {
    assertClose(runOp("ConvTranspose", [row(1, 10), row(1, 2, 3)], { strides: [2], ...parameters })[0], y);
  });
});
