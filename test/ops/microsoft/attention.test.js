import { expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { range, sizeOf } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { inferred, ints, listOf, tensor } from "../literals.js";
import { OPSETS, run, standard } from "./run.js";

const int32 = (list) => tensor(list, "int32");
const wave = (phase, ...shape) =>
  Tensor.from(
    range(sizeOf(shape)).map((i) => Math.sin(i * i + phase)),
    shape,
  );
const joined = (axis, ...parts) => standard("Concat", parts, { axis });
const [q, k, v] = [1, 2, 3].map((phase) => wave(phase, 1, 3, 8));
const HEADS = { q_num_heads: 2, kv_num_heads: 2 };
const middle = [0, 1, 0];

test.each([
  ["an end", [2], [1, 1, 0]],
  ["an end and a start", [2, 1], middle],
  ["keys", [middle], middle],
  ["queries and keys", [[middle, middle, middle]], middle],
  ["the longest sequence", [[range(4).map(() => [...middle, 1])]], middle],
])("a mask of %s", (_, mask, seen) => {
  const [y] = run("MultiHeadAttention", [q, k, v, undefined, int32(mask)], { num_heads: 2 });
  assertClose(y, standard("Attention", [q, k, v, tensor([seen, seen, seen], "bool")], HEADS));
});

test("packed operands give what separate ones do", () => {
  const [bias, parts] = [wave(4, 24), [q, k, v].map((x) => x.reshape([1, 3, 2, 1, 4]))];
  const attend = (...operands) => run("MultiHeadAttention", Object.assign(operands, { 3: bias }), { num_heads: 2 })[0];
  const biased = [q, k, v].map((x, at) => standard("Add", [x, bias.slice(0, 8 * at, 8)]));
  const expected = standard("Attention", biased, HEADS);
  assertClose(attend(joined(3, ...parts)), expected);
  assertClose(attend(q, joined(3, ...parts.slice(1))), expected);
});

test("Attention in two calls, through its past, is causal attention", () => {
  const [weights, attributes] = [wave(5, 8, 24), { num_heads: 2, unidirectional: 1 }];
  const [first, past] = run("Attention", [q.slice(1, 0, 1), weights], attributes, 2);
  const [rest] = run("Attention", [q.slice(1, 1, 2), weights, undefined, undefined, past], attributes);
  const projected = range(3).map((at) => standard("MatMul", [q, weights.slice(1, 8 * at, 8)]));
  assertClose(joined(1, first, rest), standard("Attention", projected, { ...HEADS, is_causal: 1 }));
});

test("QAttention is Attention on dequantised operands", () => {
  const [scale, bias] = [tensor(1 / 64), wave(6, 24)];
  const [x, weights] = [q, wave(5, 8, 24)].map((real) => standard("QuantizeLinear", [real, scale, tensor(0, "int8")]));
  const reals = [x, weights].map((levels) => standard("DequantizeLinear", [levels, scale]));
  const [y] = run("QAttention", [x, weights, bias, scale, scale], { num_heads: 2 });
  assertClose(y, run("Attention", [...reals, bias], { num_heads: 2 })[0]);
});

const [cos, sin] = [7, 8].map((phase) => wave(phase, 6, 2));

test("RotaryEmbedding counts on from one position, with heads as wide as the cache", () => {
  const expected = standard("RotaryEmbedding", [q, cos, sin, ints([[2, 3, 4]])], { num_heads: 2 });
  assertClose(run("RotaryEmbedding", [q, ints([2]), cos, sin])[0], expected);
});

test("GroupQueryAttention, as a prompt and then a step, is windowed attention on turned heads", () => {
  const query = wave(9, 1, 3, 16);
  const attributes = { num_heads: 4, kv_num_heads: 2, do_rotary: 1, softcap: 0.5, local_window_size: 2 };
  const call = (start, end, past) => {
    const packed = joined(2, query, k, v).slice(1, start, end - start);
    const inputs = [packed, undefined, undefined, past[0], past[1], int32([end - 1]), int32(end), cos, sin];
    return run("GroupQueryAttention", inputs, attributes, 3);
  };
  const [prompt, ...past] = call(0, 2, []);
  const turned = (x, heads) => standard("RotaryEmbedding", [x, cos, sin, ints([[0, 1, 2]])], { num_heads: heads });
  const window = tensor(JSON.parse("[[1, 0, 0], [1, 1, 0], [0, 1, 1]]"), "bool");
  const settings = { ...HEADS, q_num_heads: 4, softcap: 0.5 };
  const expected = standard("Attention", [turned(query, 4), turned(k, 2), v, window], settings);
  assertClose(joined(1, prompt, call(2, 3, past)[0]), expected);
});

/** One step of two sequences, with equal scores, on a cache of 3 slots. */
function step(last, attributes = {}) {
  const [zeros, past] = [Tensor.zeros([2, 1, 1]), Tensor.from([1, 2, 99, 4, 99, 99], [2, 1, 3, 1])];
  const inputs = [zeros, zeros, tensor([[[9]], [[8]]]), past, past, int32(last), int32(3)];
  return run("GroupQueryAttention", inputs, { num_heads: 1, kv_num_heads: 1, ...attributes }, 3);
}

test("each sequence fills the cache to its own length", () => {
  const [y, , values] = step([2, 1]);
  assertClose(y, tensor([[[4]], [[6]]]));
  expect(listOf(values).flat(3)).toEqual([1, 2, 9, 4, 8, 0]);
  assertClose(step([2, 1], { smooth_softmax: 1 })[0], tensor([[[3]], [[4]]]));
  expect(() => step([3, 1])).toThrow(/out of range/);
});

test("the cache's size follows from sizes", () => {
  const inputs = { x: ["b", "s", 16], past: ["b", 1, "p", 4], mask: ["b", "t"], last: Fact.tensor("int32", ["b"]) };
  const build = (g, { x, past, mask, last }) => {
    const total = g.op("Cast", [g.op("Gather", [g.op("Shape", [mask]), 1])], { to: 6 });
    const terms = [x, undefined, undefined, past, past, last, total];
    return g.ops("com.microsoft.GroupQueryAttention", terms, { num_heads: 2, kv_num_heads: 1 }, 2);
  };
  const [y, keys] = inferred(inputs, build, OPSETS);
  expect(y).toBe("float32[b, s, 8]");
  expect(keys).toBe("float32[b, 1, max(p, t), 4]");
});

test("refuses by name what it does not support", () => {
  expect(() => step([2, 1], { qk_output: 3 })).toThrow(/qk_output is 3/);
  expect(() => run("Attention", [q, wave(5, 8, 24)], { num_heads: 2, do_rotary: 1 })).toThrow(/do_rotary/);
});
