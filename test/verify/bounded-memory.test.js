import { expect, test } from "vitest";
import { Interpreter } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Evaluator, Workbench } from "../../src/verify/evaluator.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

test("the interpreter reads a weight only when its first reader is next", () => {
  const model = buildModel({ x: [2] }, (g, { x }) => {
    const [first, second] = [1, 2].map((seed) => g.constant(seededTensor([2], { seed })));
    return g.op("Mul", [g.op("Add", [x, first]), second]);
  });
  const order = [];
  new Interpreter().run(model, [seededTensor([2])], [], ({ node }) => order.push(model.node(node).op.type));
  expect(order).toEqual(["Input", "Initializer", "Add", "Initializer", "Mul"]);
});

test("a large matrix that is fed to a kernel in parts gives the whole product", () => {
  const [depth, width] = [512, 4200];
  const values = new Float32Array(width * depth).map((_, at) => (at % 1021) - 510);
  const table = new Tensor("float32", [width, depth], values);
  const model = buildModel({ x: ["batch", 1, depth] }, (g, { x }) => g.op("MatMul", [x, g.op("Transpose", [table])]));
  const bench = Object.assign(new Workbench(model), { feedsWeights: true });
  const x = Tensor.from(
    new Float32Array(2 * depth).map((_, at) => (at % 7) - 3),
    [2, 1, depth],
    "float32",
  );
  const evaluator = new Evaluator(bench, { mayUseKernels: true });
  const [y] = evaluator.run(model, [x]);
  bench.kernels.release();
  expect(evaluator.usedKernels).toBe(true);
  assertClose(y, new Interpreter().run(model, [x])[0], { rtol: 0, atol: 0 });
});
