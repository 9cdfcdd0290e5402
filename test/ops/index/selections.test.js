import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../../src/tensor/shape.ts";
import { runOp } from "../../support/graphs.js";
import { counting, inferred, ints, listOf, parsed, runAsText, tensor } from "../literals.js";

const mask = (...bits) => tensor(bits, "bool");

test.each([
  ["Compress", [counting(2, 3), mask(0, 1)], { axis: -1 }, "[[1],[4]]"],
  ["Compress", [counting(2, 2), mask(1, 0, 1, 0, 0)], {}, "[0,2]"],
  ["NonZero", [parsed("[[0,3],[4,0],[0,5]]")], {}, "[[0,1,2],[1,0,1]]"],
  ["NonZero", [tensor([-0, Number.NaN])], {}, "[[1]]"],
  ["NonZero", [counting(2, 0)], {}, "[[],[]]"],
  ["Unique", [parsed("[[2,1],[1,10]]")], {}, "[1,2,10] [1,0,3] [1,0,0,2] [2,1,1]"],
  ["Unique", [tensor(["b", "a", "b"])], { sorted: 0 }, '["b","a"] [0,1] [0,1,0] [2,1]'],
  ["Unique", [parsed("[[1,1,1],[2,0,2]]")], { axis: -1 }, "[[1,1],[0,2]] [1,0] [1,0,1] [1,2]"],
  ["TopK", [parsed("[[1,5],[3,5],[2,6]]"), ints([2])], { axis: 0 }, "[[3,6],[2,5]] [[1,2],[2,0]]"],
  ["TopK", [counting(2, 2), [0]], {}, "[[],[]] [[],[]]"],
])("%s case %#", (type, inputs, parameters, expected) => {
  expect(runAsText(type, inputs, parameters, { outputs: expected.split(" ").length })).toBe(expected);
});

test("TopK agrees with a stable sort", () => {
  const values = fc.array(fc.integer({ min: -5, max: 5 }), { maxLength: 40, size: "max" });
  const property = fc.property(values, fc.nat(), fc.boolean(), (list, pick, largest) => {
    const k = pick % (list.length + 1);
    const [, indices] = runOp("TopK", [tensor(list), [k]], { largest }, { outputs: 2 });
    const order = range(list.length).sort((a, b) => (largest ? list[b] - list[a] : list[a] - list[b]));
    expect(listOf(indices)).toEqual(order.slice(0, k));
  });
  fc.assert(property);
});

test("TopK takes k as an attribute before opset 10", () => {
  expect(runAsText("TopK", [counting(3)], { k: 1 }, { opset: 9, outputs: 2 })).toBe("[2] [2]");
});

test("a count that data decides leaves the other sizes known", () => {
  const build = (g, { x }) => [g.op("NonZero", [x]), ...g.ops("Unique", [x], { axis: 0 }, 3)];
  expect(inferred({ x: ["n", 3] }, build)).toEqual(["int64[2, #]", "float32[#, 3]", "int64[#]", "int64[n]"]);
});

test("entries that are not there are refused", () => {
  expect(() => runOp("TopK", [counting(2), ints([3])], {}, { outputs: 2 })).toThrow("k is 3, but axis 0 has size 2");
});
