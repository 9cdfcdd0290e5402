import { expect, test } from "vitest";
import { DTYPES } from "../../../src/tensor/dtype.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { runOp } from "../../support/graphs.js";

const cast = (x, to, parameters, opset = 25) =>
  runOp("Cast", [x], { to: DTYPES[to].code, ...parameters }, { opset })[0];

test.each([
  ["float32", "int32", {}, [1.9, -1.9], [1, -1]],
  ["float32", "bool", {}, [-0, 0.1, NaN], [0, 1, 1]],
  ["int16", "int8", {}, [200], [-56]],
  ["int32", "int4", {}, [7, 8, -9], [7, -8, 7]],
  ["int64", "uint64", {}, [-1n], [2n ** 64n - 1n]],
  ["float32", "float16", {}, [70000, 2049], [Infinity, 2048]],
  ["float32", "float8_e4m3fn", {}, [1000, -Infinity, 17, NaN], [448, -448, 16, NaN]],
  ["float32", "float8_e4m3fn", { saturate: 0 }, [1000, 460], [NaN, 448]],
  ["float32", "float8_e5m2", { saturate: 0 }, [1e6, -Infinity], [Infinity, -Infinity]],
  ["float32", "float4_e2m1fn", {}, [100, 2.5], [6, 2]],
  ["float32", "float8_e8m0fnu", {}, [0, 1, 1.1, 3e38, Infinity], [2 ** -127, 1, 2, 2 ** 127, 2 ** 127]],
  ["float32", "float8_e8m0fnu", { round_mode: "down" }, [1.9], [1]],
  ["float32", "float8_e8m0fnu", { round_mode: "nearest", saturate: 0 }, [1.4, 1.5, 0, Infinity], [1, 2, NaN, NaN]],
  ["string", "float32", {}, ["1E3", " -.5", "+inf", "-INF", "nan"], [1000, -0.5, Infinity, -Infinity, NaN]],
  ["string", "int64", {}, ["9007199254740993", "100.5"], [2n ** 53n + 1n, 100n]],
  ["string", "bool", {}, ["0", "2"], [0, 1]],
  [
    "float32",
    "string",
    {},
    [0.1, -2, 1e-5, 1e8, -Infinity, NaN],
    ["0.1", "-2", "9.9999997e-06", "1e+08", "-INF", "NaN"],
  ],
  ["float32", "string", {}, [1.00390625, 1.01171875], ["1.0039062", "1.0117188"]],
  ["int64", "string", {}, [2n ** 53n + 1n], ["9007199254740993"]],
])("%s to %s %j", (from, to, parameters, values, expected) => {
  const y = cast(Tensor.from(values, undefined, from), to, parameters);
  expect([y.dtype, ...y.data]).toEqual([to, ...expected]);
});

test("text that is no number, and a type that the opset lacks, are errors", () => {
  for (const text of ["", "0x10", "1 2"])
    expect(() => cast(Tensor.from([text]), "float32")).toThrow("cannot cast the text");
  expect(() => cast(Tensor.from([1]), "int4", {}, 13)).toThrow("opset 13 allows");
  expect(() => runOp("Cast", [Tensor.from([1])], { to: 99 })).toThrow("no element type");
});

test("CastLike takes the type of its second input, and passes on its attributes", () => {
  const [y] = runOp("CastLike", [Tensor.from([1e6, 1]), Tensor.zeros([0], "float8_e5m2")], { saturate: 0 });
  expect([y.dtype, ...y.data]).toEqual(["float8_e5m2", Infinity, 1]);
});
