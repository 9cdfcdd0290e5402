import { expect, test } from "vitest";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { ints, tensor } from "../literals.js";

const DOMAIN = "ai.onnx.preview.training";

function step(type, count, values, attributes, outputs) {
  const inputs = [tensor(0.5), ints(count), ...values.map((value) => tensor([value], "float64"))];
  return runOp(`${DOMAIN}.${type}`, inputs, attributes, { opsets: [[DOMAIN, 1]], outputs });
}

const momentum = { alpha: 0.5, beta: 0.25, norm_coefficient: 0, mode: "standard" };
const adam = { alpha: 0.5, beta: 0.75, epsilon: 0 };

test.each([
  ["Adagrad", 2, [2, 2, 16], { decay_factor: 0.5, norm_coefficient: 0.5, epsilon: 1 }, [1.875, 25]],
  ["Adam", 0, [2, 2, 4, 4], { ...adam, norm_coefficient_post: 0.5 }, [0.625, 3, 4]],
  ["Adam", 2, [2, 2, 4, 4], adam, [2 - Math.sqrt(7) / 4, 3, 4]],
  ["Momentum", 0, [1, 4, 2], momentum, [-1.5, 5]],
  ["Momentum", 1, [1, 4, 2], { ...momentum, mode: "nesterov" }, [-1.5, 2]],
  ["Momentum", 1, [1, 10, 4, 8, 2, 6], momentum, [0, 7.5, 2, 5]],
])("%s after %i steps, on %j", (type, count, values, attributes, expected) => {
  const results = step(type, count, values, attributes, expected.length);
  for (const [slot, value] of expected.entries()) assertClose(results[slot], tensor([value], "float64"));
});

test("each tensor needs its gradient and its states", () => {
  expect(() => step("Adam", 0, [1, 2, 3], {}, 3)).toThrow("takes 4 inputs");
});
