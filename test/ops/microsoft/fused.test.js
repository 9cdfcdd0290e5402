import { expect, test } from "vitest";
import { isStandard } from "../../../src/ops/registry.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { counting, listOf, tensor } from "../literals.js";
import { run } from "./run.js";

const [row, ones] = [tensor([[-1, 1]]), tensor([1, 1])];
const image = tensor([[[-2, 1, 5]]]);

test.each([
  ["Gelu", [row], {}, [[-0.1586553, 0.8413447]]],
  ["BiasGelu", [row, ones], {}, [[0, 1.9544997]]],
  ["FastGelu", [row], {}, [[-0.158808, 0.841192]]],
  ["QuickGelu", [row], { alpha: Math.log(3) }, [[-0.25, 0.75]]],
  ["BiasSplitGelu", [tensor([[2, 0]]), ones], {}, [[3 * 0.8413447]]],
  ["BiasAdd", [row, ones, row], {}, [[-1, 3]]],
  ["FusedMatMul", [row, row], { transA: 1, alpha: 2 }, JSON.parse("[[2, -2], [-2, 2]]")],
  ["FusedMatMul", [counting(1, 2, 2), counting(2, 2, 1)], { transBatchA: 1 }, [[[1]], [[13]]]],
  ["FusedGemm", [row, tensor([[3, 1]])], { transB: 1, activation: "LeakyRelu", activation_alpha: 0.25 }, [[-0.5]]],
  [
    "FusedConv",
    [image, tensor([[[2]]]), undefined, image],
    { activation: "Clip", activation_params: [0, 6] },
    [[[0, 3, 6]]],
  ],
  ["SkipLayerNormalization", [row, row, tensor([2, 3]), ones, ones], {}, [[-1, 4]]],
  ["SkipSimplifiedLayerNormalization", [row, tensor([[1, 5]]), ones, ones], {}, [[0.2, 1.4]]],
])("%s, case %#", (type, inputs, attributes, expected) => {
  assertClose(run(type, inputs, attributes)[0], tensor(expected));
});

test("EmbedLayerNormalization also gives the mask's lengths and the sum", () => {
  const [ids, table] = [tensor([[1, 0]], "int32"), counting(2, 2)];
  const [y, lengths, sum] = run("EmbedLayerNormalization", [ids, ids, table, table, table, ones, ones, ids], {}, 3);
  assertClose(
    y,
    tensor([
      [
        [0, 2],
        [0, 2],
      ],
    ]),
  );
  expect(JSON.stringify([lengths, sum].map(listOf))).toBe("[[1],[[[4,7],[2,5]]]]");
});

test.each([
  ["LayerNormalization", [[-1, 1]]],
  ["SimplifiedLayerNormalization", [[0.2, 1.4]]],
])("%s runs at opset 11, where it is not standard", (type, expected) => {
  assertClose(runOp(type, [tensor([[1, 7]]), ones], { epsilon: 0 }, { opset: 11 })[0], tensor(expected));
  expect([11, 17].map((version) => isStandard({ domain: "", type, version }))).toEqual([false, type[0] === "L"]);
});

test("refuses an activation by name, and a bias of another length", () => {
  expect(() => run("FusedGemm", [row, row], { transB: 1, activation: "Mish" })).toThrow(/"Mish"/);
  expect(() => run("BiasGelu", [row, tensor([1])])).toThrow(/must be \[2\]/);
});
