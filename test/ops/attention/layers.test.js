import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, listOf, tensor } from "../literals.js";

describe("FlexAttention", () => {
  const body = (build) => buildModel({ x: ["b", "h", "q", "k"] }, (g, { x }) => build(g, x));
  const inputs = [
    Tensor.zeros([1, 4, 1, 1]),
    counting(1, 2, 2, 1),
    tensor([
      [
        [[3], [6]],
        [[30], [60]],
      ],
    ]),
  ];
  const flex = (attributes) =>
    runOp("ai.onnx.preview.FlexAttention", inputs, attributes, { opsets: [["ai.onnx.preview", 1]] })[0];

  test.each([
    [{}, [4.5, 4.5, 45, 45]],
    [{ score_mod: body((g, x) => g.op("Add", [x, [Math.log(2), 0]])) }, [4, 4, 40, 40]],
    [{ prob_mod: body((g, x) => g.op("Mul", [x, [0, 2]])) }, [6, 6, 60, 60]],
  ])("applies its bodies, on shared heads: %#", (attributes, expected) => {
    assertClose(flex(attributes), Tensor.from(expected, [1, 4, 1, 1]));
  });

  test("refuses a body that changes the shape", () => {
    expect(() => flex({ score_mod: body((g, x) => g.op("ReduceSum", [x])) })).toThrow("score_mod must give");
  });
});

describe("LinearAttention", () => {
  const tokens = (...values) => tensor([values.map((value) => [value])]);
  const [half, past] = [tokens(Math.log(0.5), Math.log(0.5)), tensor([[[[4]]]])];
  const linear = (rule, ...gates) => {
    const inputs = [
      tensor([
        [
          [1, 2],
          [1, 2],
        ],
      ]),
      tokens(1, 2),
      tokens(6, 3),
      past,
      ...gates,
    ];
    return runOp(
      "LinearAttention",
      inputs,
      { q_num_heads: 2, kv_num_heads: 1, update_rule: rule },
      { opset: 27, outputs: 2 },
    );
  };

  test.each([
    ["linear", [], [10, 16]],
    ["gated", [half], [8, 10]],
    ["delta", [undefined, tokens(0.5, 0.5)], [5, -2]],
    ["gated_delta", [half, tokens(0.5, 0.5)], [4, 1]],
  ])("follows the rule %s", (rule, gates, states) => {
    const [output, state] = linear(rule, ...gates);
    assertClose(output, tensor([states.map((value) => [value, 2 * value])]));
    assertClose(state, tensor([[[[states[1]]]]]));
  });

  test("refuses gates that do not fit the rule", () => {
    expect(() => linear("gated")).toThrow("needs decay");
    expect(() => linear("linear", half)).toThrow("takes no decay");
    expect(() => linear("gated", counting(1, 2, 3))).toThrow("decay is 3 wide");
  });
});

test.each([
  ["from zeros", [1, 2, 3], [1, 10, 100], undefined, [101, 211, 322], [2, 3]],
  ["from a state longer than the input", [3], [1, 10, 100], tensor([[[1, 2]]]), [322], [2, 3]],
  ["no tokens", [], [1, 10], tensor([[[7]]]), [], [7]],
  ["with one tap", [1, 2], [10], undefined, [11, 21], []],
])("CausalConvWithState convolves %s", (_, x, taps, past, ...expected) => {
  const inputs = [tensor([[x]]), tensor([[taps]]), tensor([1]), past];
  expect(runOp("CausalConvWithState", inputs, {}, { opset: 27, outputs: 2 }).map((y) => listOf(y)[0][0])).toEqual(
    expected,
  );
});
