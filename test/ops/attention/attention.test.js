import { describe, expect, test } from "vitest";
import { Analysis } from "../../../src/analysis/index.ts";
import { Fact } from "../../../src/graph/fact.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, describeOutputs, ints, listOf, tensor } from "../literals.js";

const zeros = (...shape) => Tensor.zeros(shape);
const column = (...values) => tensor([[values.map((value) => [value])]]);
const attention = (inputs, attributes, options) => runOp("Attention", inputs, attributes, { opset: 24, ...options });

describe("Attention", () => {
  // With queries of 0, a result is the mean of the values that its query may see.
  const even = [zeros(1, 1, 2, 1), column(1, 2, 3), column(3, 6, 12)];
  const [none, mask] = [undefined, (list) => tensor(list, "bool")];
  const least = -3.4028234663852886e38;

  test.each([
    ["no mask", [], {}, [7, 7]],
    ["a causal mask, from the upper left", [], { is_causal: 1 }, [3, 4.5]],
    ["a bool mask", [mask([1, 0, 1])], {}, [7.5, 7.5]],
    ["a bool and a causal mask", [mask([1, 0, 1])], { is_causal: 1 }, [3, 3]],
    ["a float mask", [tensor([Math.log(2), 0, 0])], {}, [6, 6]],
    ["a short mask", [mask([1, 1])], {}, [4.5, 4.5]],
    ["a past, which shifts the causal mask", [none, column(0), column(9)], { is_causal: 1 }, [6, 6]],
    ["an empty past", [none, zeros(1, 1, 0, 1), zeros(1, 1, 0, 1)], {}, [7, 7]],
    ["padded keys", [none, none, none, ints([2])], {}, [4.5, 4.5]],
    ["a causal mask that ends at the last filled key", [none, none, none, ints([3])], { is_causal: 1 }, [4.5, 7]],
    ["fewer filled keys than causal queries", [none, none, none, ints([1])], { is_causal: 1 }, [0, 3]],
    ["no filled key", [none, none, none, ints([0])], {}, [0, 0]],
    [
      "a row that a bool mask hides",
      [
        mask([
          [0, 0, 0],
          [0, 1, 1],
        ]),
      ],
      {},
      [0, 9],
    ],
    ["a row that two masks hide between them", [mask([0, 1, 1])], { is_causal: 1 }, [0, 6]],
    [
      "a row that -∞ hides",
      [
        tensor([
          [-Infinity, -Infinity, -Infinity],
          [0, 0, -Infinity],
        ]),
      ],
      {},
      [0, 4.5],
    ],
    [
      "a row that the least float hides",
      [
        tensor([
          [least, -Infinity, least],
          [-1e30, -1e30, -1e30],
        ]),
      ],
      {},
      [0, 7],
    ],
    [
      "a NaN in the mask",
      [
        tensor([
          [NaN, -Infinity, -Infinity],
          [0, 0, 0],
        ]),
      ],
      {},
      [NaN, 7],
    ],
  ])("with %s", (_, rest, attributes, expected) => {
    assertClose(attention([...even, ...rest], attributes)[0], column(...expected));
  });

  test("shows weights of 0 for a query that sees no key", () => {
    const outputs = attention([...even, mask([0, 1, 1])], { is_causal: 1, qk_matmul_output_mode: 3 }, { outputs: 4 });
    expect(listOf(outputs[3]).flat(3)).toEqual([0, 0, 0, 0, 1, 0]);
  });

  test("hides a key that is not filled, whatever it holds", () => {
    const inputs = [even[0], column(1, 2, NaN), even[2], none, none, none, ints([2])];
    assertClose(attention(inputs)[0], column(4.5, 4.5));
  });

  test("broadcasts a mask along the keys in opset 23", () => {
    assertClose(attention([...even, mask([[1], [1]])], {}, { opset: 23 })[0], column(7, 7));
  });

  const capped = 2 * Math.tanh(1.5);
  test.each([
    [0, [3, 0]],
    [1, [capped, 0]],
    [2, [capped, 1]],
    [3, [1 / (1 + Math.exp(1 - capped)), 1 / (1 + Math.exp(capped - 1))]],
  ])("shows stage %i of the scores", (mode, expected) => {
    const attributes = { scale: 0.5, softcap: 2, qk_matmul_output_mode: mode, softmax_precision: 11 };
    const outputs = attention([column(2), column(3, 0), column(1, 1), tensor([0, 1])], attributes, { outputs: 4 });
    assertClose(outputs[3], tensor([[[expected]]]));
  });

  test("shares each packed head among a run of query heads", () => {
    const inputs = [zeros(1, 1, 4), zeros(1, 1, 2), tensor([[[1, 2, 3, 4]]])];
    const [y, , values] = attention(inputs, { q_num_heads: 4, kv_num_heads: 2 }, { outputs: 3 });
    expect(listOf(y)).toEqual([[[1, 2, 1, 2, 3, 4, 3, 4]]]);
    expect(listOf(values)).toEqual([[[[1, 2]], [[3, 4]]]]);
  });

  test("expands on symbolic sizes to a graph that is right for each, 0 too", () => {
    const [packed, past] = [(width) => ["b", "s", width], ["b", 2, "p", 2]];
    const facts = { q: packed(8), k: packed(4), v: packed(4), m: Fact.tensor("bool", ["t"]), pk: past, pv: past };
    const attributes = { q_num_heads: 4, kv_num_heads: 2, is_causal: 1 };
    const model = buildModel(facts, (g, x) => g.ops("Attention", Object.values(x), attributes, 2), { opset: 24 });
    expect(describeOutputs(model)).toEqual(["float32[b, s, 8]", "float32[b, 2, p + s, 2]"]);
    const { body } = new Analysis().expand(model.node(model.outputs[0].outlet.node), (x) => model.fact(x));
    for (const [b, s, p] of [
      [2, 3, 1],
      [0, 2, 1],
      [1, 0, 2],
      [1, 2, 0],
    ]) {
      const fresh = [8, 4, 4].map((width) => counting(b, s, width));
      const inputs = [...fresh, mask([1, 1]), counting(b, 2, p, 2), counting(b, 2, p, 2)];
      assertClose(interpret(body, inputs)[0], interpret(model, inputs)[0]);
    }
  });

  test.each([
    [[zeros(1, 3, 1, 1), zeros(1, 2, 1, 1), zeros(1, 2, 1, 1)], "3 query heads cannot share 2"],
    [[zeros(1, 1, 2), zeros(1, 1, 2), zeros(1, 1, 2)], "q_num_heads must be at least 1"],
    [[...even, zeros(4)], "covers 4 keys, but there are 3"],
    [[...even, none, column(1)], "must be given together"],
  ])("refuses %#", (inputs, message) => expect(() => attention(inputs)).toThrow(message));
});

describe("RotaryEmbedding", () => {
  // Position 0 turns nothing, and position 1 makes a quarter turn.
  const table = (...rows) => tensor(rows.map((value) => [value, value]));
  const tables = [table(1, 0), table(0, 1), ints([[1]])];
  const rotate = (inputs, attributes) => listOf(runOp("RotaryEmbedding", inputs, attributes, { opset: 23 })[0]).flat(3);

  test.each([
    ["halves", [[[[1, 2, 3, 4]]]], {}, [-3, -4, 1, 2]],
    ["neighbours", [[[[1, 2, 3, 4]]]], { interleaved: 1 }, [-2, 1, -4, 3]],
    ["a head's start", [[[[1, 2, 3, 4, 5]]]], { rotary_embedding_dim: 4 }, [-3, -4, 1, 2, 5]],
    ["packed heads", [[[1, 2, 3, 4, 5, 6, 7, 8]]], { num_heads: 2 }, [-3, -4, 1, 2, -7, -8, 5, 6]],
  ])("turns %s", (_, x, attributes, expected) => expect(rotate([tensor(x), ...tables], attributes)).toEqual(expected));

  test("takes a row of angles for each token where there are no positions", () => {
    expect(rotate([tensor([[[[1, 2]]]]), tensor([[[0]]]), tensor([[[1]]])])).toEqual([-2, 1]);
  });

  test("refuses a table of the wrong width", () => {
    expect(() => rotate([zeros(1, 1, 1, 6), ...tables])).toThrow("cos_cache is [2, 2], but must be [2, 3]");
  });
});
