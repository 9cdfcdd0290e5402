import { expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

const vector = (dtype) => (values) => Tensor.from(values, undefined, dtype);

test.each([
  ["Add", "float32", [[1, 2], [0.5]], {}, [1.5, 2.5]],
  ["Add", "uint8", [[200], [100]], {}, [44]],
  ["Add", "int64", [[2n ** 60n], [1n]], {}, [2n ** 60n + 1n]],
  ["Add", "float16", [[2048], [1]], {}, [2048]],
  ["Sub", "uint32", [[0], [1]], {}, [2 ** 32 - 1]],
  ["Mul", "int32", [[2 ** 31 - 1], [2 ** 31 - 1]], {}, [1]],
  ["Div", "int32", [[7, -7], [2]], {}, [3, -3]],
  ["Div", "float32", [[1, -1, 0], [0]], {}, [Infinity, -Infinity, NaN]],
  [
    "Mod",
    "int8",
    [
      [7, -7, 7],
      [3, 3, -3],
    ],
    {},
    [1, 2, -2],
  ],
  ["Mod", "float32", [[7.5, -7.5], [2]], { fmod: 1 }, [1.5, -1.5]],
  [
    "Pow",
    "int64",
    [
      [3n, 2n, -1n],
      [39n, -1n, -3n],
    ],
    {},
    [3n ** 39n, 0n, -1n],
  ],
  [
    "Pow",
    "float32",
    [
      [1, -8, 4],
      [NaN, 0.5, -0.5],
    ],
    {},
    [1, NaN, 0.5],
  ],
  ["Sum", "float32", [[1], [2, 3], [4]], {}, [7, 8]],
  ["Mean", "float32", [[1], [2, 5], [3]], {}, [2, 3]],
  ["Min", "float32", [[1, NaN], [0]], {}, [0, NaN]],
  ["Max", "uint64", [[2n ** 63n, 0n], [1n]], {}, [2n ** 63n, 1n]],
  ["Max", "int32", [[4]], {}, [4]],
  ["Equal", "string", [["a", "b"], ["b"]], {}, [0, 1]],
  ["Less", "float32", [[1, 2, NaN], [2]], {}, [1, 0, 0]],
  ["LessOrEqual", "float32", [[2, 3, NaN], [2]], {}, [1, 0, 0]],
  ["Greater", "int64", [[2n ** 60n + 1n, 2n ** 60n], [2n ** 60n]], {}, [1, 0]],
  ["GreaterOrEqual", "float32", [[1, 2, NaN], [2]], {}, [0, 1, 0]],
  ["IsNaN", "float16", [[NaN, Infinity]], {}, [1, 0]],
  ["IsInf", "float32", [[-Infinity, NaN, Infinity]], {}, [1, 0, 1]],
  ["IsInf", "float32", [[-Infinity, NaN, Infinity]], { detect_negative: 0 }, [0, 0, 1]],
  ["IsInf", "float32", [[-Infinity, NaN, Infinity]], { detect_positive: 0 }, [1, 0, 0]],
  ["IsInf", "float32", [[-Infinity, Infinity]], { detect_positive: 0, detect_negative: 0 }, [0, 0]],
  [
    "And",
    "bool",
    [
      [0, 1, 1],
      [1, 0, 1],
    ],
    {},
    [0, 0, 1],
  ],
  [
    "Or",
    "bool",
    [
      [0, 1, 0],
      [1, 1, 0],
    ],
    {},
    [1, 1, 0],
  ],
  ["Xor", "bool", [[0, 1], [1]], {}, [1, 0]],
  ["Not", "bool", [[0, 1]], {}, [1, 0]],
  ["BitwiseAnd", "uint32", [[2 ** 32 - 1], [2 ** 31 + 1]], {}, [2 ** 31 + 1]],
  ["BitwiseOr", "int8", [[-128], [1]], {}, [-127]],
  ["BitwiseXor", "int64", [[-1n], [5n]], {}, [-6n]],
  ["BitwiseNot", "uint8", [[1]], {}, [254]],
  ["BitShift", "uint8", [[129], [1, 8, 200]], { direction: "LEFT" }, [2, 0, 0]],
  ["BitShift", "uint32", [[2 ** 31], [1, 32]], { direction: "RIGHT" }, [2 ** 30, 0]],
  ["Neg", "int8", [[-128, 3]], {}, [-128, -3]],
  ["Abs", "int64", [[-(2n ** 60n) - 1n]], {}, [2n ** 60n + 1n]],
  ["Sign", "float32", [[-3, 0, Infinity, NaN]], {}, [-1, 0, 1, NaN]],
  ["Sign", "uint64", [[0n, 9n]], {}, [0n, 1n]],
  ["Round", "float32", [[0.5, 1.5, -2.5, 2.6]], {}, [0, 2, -2, 3]],
  ["Reciprocal", "float32", [[4, -0]], {}, [0.25, -Infinity]],
])("%s on %s, case %#", (type, dtype, inputs, parameters, expected) => {
  expect([...runOp(type, inputs.map(vector(dtype)), parameters)[0].data]).toEqual(expected);
});

test.each("Floor Ceil Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh".split(" "))(
  "%s",
  (type) => {
    const x = withStrides(seededTensor([3, 4]), [1, 0]);
    assertClose(runOp(type, [x])[0], Tensor.from(x.data.map(Math[type.toLowerCase()]), [3, 4]));
  },
);

test("Where broadcasts all three inputs, and Pow takes an exponent of another type", () => {
  const [y] = runOp("Where", [Tensor.from([true, false], [2, 1]), Tensor.from(["a", "b"]), Tensor.scalar("c")]);
  expect([y.shape, y.data]).toEqual([
    [2, 2],
    ["a", "b", "c", "c"],
  ]);
  expect([...runOp("Pow", [vector("int32")([9]), Tensor.from([0.5])])[0].data]).toEqual([3]);
});

test("what cannot be computed is an error", () => {
  expect(() => runOp("Add", [seededTensor([2]), seededTensor([3])])).toThrow("do not broadcast");
  expect(() => runOp("Div", [[1], [0]].map(vector("int32")))).toThrow("divided by zero");
  expect(() => runOp("BitShift", [[1], [1]].map(vector("uint8")), { direction: "UP" })).toThrow("LEFT, RIGHT");
});
