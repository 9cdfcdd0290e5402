import { expect, test } from "vitest";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { InferenceSession, Tensor as OrtTensor } from "../../src/ort/index.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";

const KERNEL_ENGINES = ENGINES.filter((engine) => engine !== "reference");
const SUBNORMAL = 2 ** -130;
const LEAST_NORMAL = 2 ** -126;
const SIZE = 128;

const square = (valueAt, dtype) =>
  Tensor.from(
    Array.from({ length: SIZE * SIZE }, (_, i) => valueAt(i)),
    [SIZE, SIZE],
    dtype,
  );

/** A product that is large enough to be shared among threads. Its even columns have subnormal weights. */
const decayed = (dtype) =>
  buildModel({ x: Fact.tensor(dtype, [SIZE, SIZE]) }, (g, { x }) =>
    g.op("MatMul", [x, square((i) => (i % 2 === 0 ? SUBNORMAL : LEAST_NORMAL), dtype)]),
  );

const large = (dtype) => square(() => 2 ** 123, dtype);
const distinct = (results) => [...new Set(Object.values(results)[0].data)];

test.each(KERNEL_ENGINES)("%s takes subnormal weights for 0 only if it is asked to", async (engine) => {
  for (const dtype of ["float32", "bfloat16"]) {
    const model = decayed(dtype);
    const flushing = await compile(model, { engine, threads: 3, flushSubnormals: true });
    const exact = await compile(model, { engine, threads: 3 });
    for (let turn = 0; turn < 3; turn++) {
      expect(distinct(await flushing.run({ x: large(dtype) }))).toEqual([0, 16]);
      expect(distinct(await exact.run({ x: large(dtype) }))).toEqual([1, 16]);
    }
    flushing.release();
    exact.release();
  }
});

test.runIf(ENGINES.includes("native"))("a run that fails leaves JavaScript its subnormals", async () => {
  const model = buildModel({ i: Fact.tensor("int64", [1]) }, (g, { i }) => g.op("Gather", [Tensor.from([1, 2]), i]));
  const session = await compile(model, { engine: "native", flushSubnormals: true });
  await expect(session.run({ i: Tensor.from([5n]) })).rejects.toThrow("out of range");
  expect(Float32Array.of(SUBNORMAL)[0] * 2 ** 130).toBe(1);
  session.release();
});

test.each([
  [{ session: { set_denormal_as_zero: "1" } }, 0],
  [{ "session.set_denormal_as_zero": true }, 0],
  [{ session: { set_denormal_as_zero: "0" } }, 1],
])("tgc/ort reads the extra options %j", async (extra, expected) => {
  const session = await InferenceSession.create(toOnnx(decayed("float32")), { extra, intraOpNumThreads: 1 });
  const x = new OrtTensor("float32", large("float32").data, [SIZE, SIZE]);
  expect(distinct(await session.run({ x }))).toEqual([expected, 16]);
  await session.release();
});
