/** Feeds that have lost their class to `structuredClone`, or that come from another realm. */
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { load } from "../../src/formats/load.ts";
import { InferenceSession, Tensor as OrtTensor } from "../../src/ort/index.ts";
import { lazyOrtTensorOf } from "../../src/ort/results.ts";
import { compile } from "../../src/runtime/compile.ts";
import { tensorToBytes } from "../../src/tensor/bytes.ts";
import { fixedBytes, LazyTensor } from "../../src/tensor/lazy.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { utf8 } from "../formats/files.js";

const graph = { inputs: ["x"], outputs: ["y"], nodes: [{ op: "Identity", inputs: ["x"], outputs: ["y"] }] };
const IDENTITY = utf8(JSON.stringify({ version: 1, opsets: { "": 21 }, graph }));

const through = async (x) => (await (await compile(await load(IDENTITY), { engine: "wasm" })).run({ x })).y;
const ortSession = () => InferenceSession.create(IDENTITY, { executionProviders: ["wasm"] });

const matrix = (dtype) => Tensor.from([1, 2, 3, 4, 5, 6], [2, 3], dtype);
const lazy = (dtype) => new LazyTensor(dtype, [2, 3], fixedBytes(tensorToBytes(matrix(dtype))));
const contentsOf = ({ dtype, shape, data }) => ({ dtype, shape, data: [...data] });

test.each(
  Object.entries({
    plain: () => matrix(),
    int64: () => matrix("int64"),
    strings: () => matrix("string"),
    scalar: () => Tensor.scalar(true),
    empty: () => matrix().slice(1, 3, 0),
    transposed: () => matrix("float16").transpose([1, 0]),
    reversed: () => matrix().slice(1, 2, 2, -2),
    broadcast: () => matrix().slice(0, 1, 1).broadcastTo([4, 3]),
    lazy: () => lazy("float16"),
  }),
)("a clone of a tensor is a feed: %s", async (_, make) => {
  expect(contentsOf(await through(structuredClone(make())))).toEqual(contentsOf(make()));
});

test("clones inside a sequence and an optional are feeds", async () => {
  const value = {
    kind: "optional",
    value: { kind: "sequence", dtype: "float32", items: [matrix().transpose([1, 0])] },
  };
  const [item] = (await through(structuredClone(value))).value.items;
  expect(contentsOf(item)).toEqual(contentsOf(value.value.items[0]));
});

function transferred(tensor, { buffer }) {
  structuredClone(buffer, { transfer: [buffer] });
  return tensor;
}

test.each(
  Object.entries({
    "went through JSON": (clone) => JSON.parse(JSON.stringify(clone)),
    "has lost its buffer": (clone) => transferred(clone, clone.storage),
    "reaches past its storage": (clone) => ({ ...clone, offset: 1 }),
    "reaches before its storage": (clone) => ({ ...clone, strides: [3, -1] }),
    "has storage of another type": (clone) => ({ ...clone, dtype: "int32" }),
    "has too few strides": (clone) => ({ ...clone, strides: [1] }),
  }),
)("a clone that %s is refused", async (_, spoil) => {
  await expect(through(spoil(structuredClone(matrix())))).rejects.toThrow(/input "x" .* not a Tensor of tgc/);
});

test("a typed array of another realm keeps its type, and is shared", () => {
  const values = runInNewContext("new Int32Array([0, 16777217]).subarray(1)");
  const tensor = Tensor.from(values);
  expect(contentsOf(tensor)).toEqual({ dtype: "int32", shape: [1], data: [16777217] });
  expect(tensor.data.buffer).toBe(values.buffer);
});

test.each(
  Object.entries({
    plain: () => new OrtTensor("int64", [1n, 2n], [2, 1]),
    strings: () => new OrtTensor(["a", "b"]),
    lazy: () => lazyOrtTensorOf(lazy("float32")),
    "lazy float16": () => lazyOrtTensorOf(lazy("float16")),
  }),
)("a clone of onnxruntime's tensor is a feed and a fetch: %s", async (_, make) => {
  const session = await ortSession();
  const { type, dims, data } = make();
  expect((await session.run({ x: structuredClone(make()) })).y).toMatchObject({ type, dims, data });
  const y = structuredClone(make());
  y.cpuData.reverse();
  await session.run({ x: make() }, { y });
  expect(y.cpuData).toEqual(data);
});

test("onnxruntime's tensor is refused if its data is gone", async () => {
  const session = await ortSession();
  const tensor = new OrtTensor(new Float32Array(2));
  await expect(session.run({ x: JSON.parse(JSON.stringify(tensor)) })).rejects.toThrow('the feed "x" has no data');
  await expect(session.run({ x: transferred(tensor, tensor.data) })).rejects.toThrow("may have been transferred");
  tensor.dispose();
  await expect(session.run({ x: structuredClone(tensor) })).rejects.toThrow('the feed "x" has no data');
});
