/** The kernels that vendor operators run on. */
import { expect, test } from "vitest";
import { buildModel } from "../../support/graphs.js";
import { stepsOfRun } from "../../support/steps.js";
import { seededBytes, seededTensor } from "../../support/tensors.js";
import { tensor } from "../literals.js";
import { OPSETS } from "./run.js";

test.each([
  [
    "MatMulBnb4",
    () => [seededBytes([64], "uint8"), seededTensor([4])],
    { K: 32, N: 4, block_size: 32, quant_type: 1 },
    1,
  ],
  [
    "QMoE",
    (x) => [
      x.router,
      ...[1, 2].flatMap((seed) => [
        seededBytes([2, 32, 16], "uint8", seed),
        seededTensor([2, 32], { low: 0, high: 0.1 }),
        undefined,
      ]),
    ],
    { k: 2 },
    4,
  ],
])("the weights of %s stay packed in the kernels", async (type, operandsOf, attributes, products) => {
  const model = buildModel(
    { x: ["n", 32], router: ["n", 2] },
    (g, x) => g.op(`com.microsoft.${type}`, [x.x, ...operandsOf(x)], attributes),
    OPSETS,
  );
  const steps = await stepsOfRun(model, { x: seededTensor([3, 32]), router: seededTensor([3, 2]) }, { atol: 1e-4 });
  expect(steps.filter((step) => step === "block-product")).toHaveLength(products);
});

test("GroupQueryAttention with a bias and a window runs as one attention kernel", async () => {
  const shapes = { q: [1, 3, 16], k: [1, 3, 8], v: [1, 3, 8], bias: [1, 1, 3, 3] };
  const sizes = [2, 3].map((size) => tensor([size], "int32"));
  const settings = { num_heads: 2, kv_num_heads: 1, local_window_size: 2 };
  const model = buildModel(
    shapes,
    (g, { q, k, v, bias }) =>
      g.op("com.microsoft.GroupQueryAttention", [q, k, v, undefined, undefined, ...sizes], {
        ...settings,
        attention_bias: bias,
      }),
    OPSETS,
  );
  const feeds = Object.entries(shapes).map(([name, shape], seed) => [name, seededTensor(shape, { seed })]);
  expect(await stepsOfRun(model, Object.fromEntries(feeds))).toContain("attention");
});
