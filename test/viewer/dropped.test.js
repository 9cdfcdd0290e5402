import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { joinBytes } from "../../src/formats/bytes.ts";
import { DataFileWriter } from "../../src/formats/data-files.ts";
import { encodeModel } from "../../src/formats/onnx/encode.ts";
import { Tensor, toOnnx } from "../../src/index.ts";
import { openChosen, select } from "../../src/viewer/dropped/selection.ts";
import { weightOf } from "../../src/viewer/inspect/graph.ts";
import { fixture } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { dense } from "./models.js";

/** Stands for a browser's file, and counts the bytes that are read of it. */
function given(path, bytes) {
  const file = {
    size: bytes.length,
    bytesRead: 0,
    read(offset, length) {
      file.bytesRead += length;
      return bytes.slice(offset, offset + length);
    },
  };
  return { path, file };
}

const open = (file) => file;
const drop = (files, earlier = [], compare = false) => select(earlier, files, compare, open);

const SIZE = 256;
const data = (path, value) => given(path, new Uint8Array(new Float32Array(SIZE).fill(value).buffer));

const sumOf = (count, size) =>
  buildModel({ x: [size] }, (g, { x }) =>
    g.op("Sum", [
      x,
      ...Array.from({ length: count }, () => g.constant(Tensor.from(new Float32Array(size).fill(9), [size]))),
    ]),
  );

/** A model with one weight at the start of each of these data files. */
function external(path, ...locations) {
  const model = Object.assign(sumOf(locations.length, SIZE), { properties: { hadExternalData: true } });
  const writer = { add: (weight) => new DataFileWriter(locations.shift()).add(weight) };
  return given(path, joinBytes(encodeModel(model, writer)));
}

/** For each model, the first element of each weight that it has, and then the files that it lacks. */
async function contents(chosen) {
  const viewed = await Promise.all(chosen.map((model) => openChosen(model, open)));
  return viewed.map(({ model, missingFiles }) => [
    ...model.nodes.flatMap((node) => weightOf(node)?.tensor().data[0] ?? []),
    ...missingFiles,
  ]);
}

test("a data file may lie in a subfolder, and have another's base name", async () => {
  const files = [external("top/m.onnx", "a/w.bin", "./b/w.bin"), data("top/b/w.bin", 2), data("top/a/w.bin", 1)];
  expect(await contents(drop([...files, given("top/config.json", Buffer.from("{}"))]))).toEqual([[1, 2]]);
  expect(await contents(drop([external("m.onnx", "weights/w.bin"), data("w.bin", 3)]))).toEqual([[3]]);
});

test("data may come after its model, but is never guessed", async () => {
  const alone = drop([external("m.onnx", "a/w.bin", "b/w.bin")]);
  expect(await contents(alone)).toEqual([["a/w.bin", "b/w.bin"]]);
  expect(() => drop([data("w.bin", 1)], alone)).toThrow(
    'needs "a/w.bin", "b/w.bin", and no file given is clearly that',
  );
  const half = drop([data("b/w.bin", 2)], alone);
  expect(await contents(half)).toEqual([[2, "a/w.bin"]]);
  const whole = drop([data("top/a/w.bin", 1), data("top/b/w.bin", 7)], half);
  expect(await contents(whole)).toEqual([[1, 2]]);
  expect(await contents(drop([data("a/w.bin", 5)], whole))).toEqual([[5, 2]]);
});

test("two models keep to their own data", async () => {
  const both = drop([external("v2/m.onnx", "w.bin"), external("v1/m.onnx", "w.bin"), data("v1/w.bin", 1)]);
  expect(await contents(both)).toEqual([[1], ["w.bin"]]);
  expect(await contents(drop([data("w.bin", 2)], both))).toEqual([[1], [2]]);
  const first = drop([external("m.onnx", "w.bin"), data("w.bin", 1)]);
  expect(await contents(drop([external("m.onnx", "w.bin")], first, true))).toEqual([[1], ["w.bin"]]);
});

test("large weights stay in their files until they are asked for", async () => {
  const model = given("m.onnx", toOnnx(sumOf(1, 5 * 2 ** 20)));
  const [chosen] = drop([model]);
  const viewed = await openChosen(chosen, open);
  viewed.data(true);
  expect(model.file.bytesRead).toBeLessThan(2 ** 16);
  expect(viewed.model.nodes.flatMap((node) => weightOf(node)?.tensor().data.at(-1) ?? [])).toEqual([9]);
});

test("a JSON graph opens, and what is no model is told apart", async () => {
  expect(await contents(drop([given("config.json", Buffer.from("{}")), given("g.json", dense())]))).toEqual([[1, -1]]);
  const faulty = (name) => [given(name, readFileSync(fixture(`faulty/${name}`)))];
  expect(() => drop(faulty("partial_download.onnx"))).toThrow('"partial_download.onnx": it is truncated');
  expect(() => drop(faulty("zero_bytes.onnx"))).toThrow("the file is empty");
  expect(() => drop([given("notes.txt", Buffer.from("hello"))])).toThrow(/^"notes.txt": not/);
  expect(() => drop([])).toThrow("there is no file");
  expect(() => drop(["a", "b", "c"].map((name) => external(`${name}.onnx`)))).toThrow("there are 3 models");
});
