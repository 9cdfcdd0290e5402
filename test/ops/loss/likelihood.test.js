import { expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { counting, ints, tensor } from "../literals.js";

const logs = tensor([
  [-1, -2],
  [-Infinity, -4],
]);
const weights = tensor([3, 1]);

test.each([
  ["a mean", [logs, ints([0, 1])], {}, 2.5],
  ["a weighted mean", [logs, ints([0, 1]), weights], {}, 1.75],
  ["a sum", [logs, tensor([0, 1], "int32"), weights], { reduction: "sum" }, 7],
  ["nothing for an ignored target", [logs, ints([1, -100]), weights], { ignore_index: -100 }, 2],
  ["a loss for each place", [counting(1, 2, 2), ints([[1, 0]])], { reduction: "none" }, [[-2, -1]]],
  ["0 for no samples", [Tensor.zeros([0, 2]), ints([])], { reduction: "sum" }, 0],
])("NegativeLogLikelihoodLoss gives %s", (_, inputs, attributes, expected) => {
  assertClose(runOp("NegativeLogLikelihoodLoss", inputs, attributes, { opset: 12 })[0], tensor(expected));
});

test("SoftmaxCrossEntropyLoss takes the softmax along the classes alone", () => {
  const inputs = [
    tensor([
      [
        [0, 5],
        [Math.log(3), 5],
      ],
    ]),
    ints([[0, 1]]),
  ];
  const [loss, all] = runOp("SoftmaxCrossEntropyLoss", inputs, { reduction: "sum" }, { opset: 12, outputs: 2 });
  assertClose(loss, tensor(Math.log(8)));
  assertClose(all, tensor([[[0.25, 0.5].map(Math.log), [0.75, 0.5].map(Math.log)]]));
});

test("targets and weights must fit the scores", () => {
  expect(() => runOp("NegativeLogLikelihoodLoss", [logs, ints([0])])).toThrow("must be [2]");
  expect(() => runOp("NegativeLogLikelihoodLoss", [logs, ints([0, 1]), tensor([1])])).toThrow("must be [2]");
  expect(() => runOp("NegativeLogLikelihoodLoss", [logs, ints([0, 2])])).toThrow("out of range");
});
