/** No command writes over a file that it reads, except the model that it was told to replace. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/formats/load.ts";
import { valuesOf } from "../formats/files.js";
import { BIN, fixture, node, scratch } from "./process.js";

/** y = x * w + k, with w in a data file. */
function writeModel(folder, name, location, number) {
  fs.writeFileSync(join(folder, location), new Float32Array(64).fill(number));
  const graph = {
    inputs: [{ name: "x", type: "float32[1, 8, 8]" }],
    initializers: [
      { name: "w", type: "float32[8, 8]", file: { location }, storage: "external" },
      { name: "k", type: "float32[]", data: number },
    ],
    nodes: [
      { op: "Mul", inputs: ["x", "w"], outputs: ["t"] },
      { op: "Add", inputs: ["t", "k"], outputs: ["y"] },
    ],
    outputs: ["y"],
  };
  fs.writeFileSync(join(folder, name), JSON.stringify({ version: 1, opsets: { "": 17 }, graph }));
}

test.each([
  "run m.json --input x.npy -o x.npy",
  "run m.json --input x.npy -o alias/x.npy",
  "run m.json --input link.npy -o x.npy",
  "run m.json --input x.npy -o hard.npy",
  "run m.json --input x.npy -o new/../x.npy",
  "run m.json --random --expect x.npy -o x.npy",
  "compile m.json -o .",
  "analyse m.json --graph model.dot",
  "optimize m.json --check --report model.html",
  "optimize m.json --verify --input sample.onnx -o sample.onnx",
])("%s is refused", (line) => {
  const cwd = scratch();
  const at = (name) => join(cwd, name);
  writeModel(cwd, "m.json", "model.weights", 2);
  for (const name of ["x.npy", "sample.onnx"]) fs.copyFileSync(fixture("digits/seven.npy"), at(name));
  fs.linkSync(at("x.npy"), at("hard.npy"));
  const links = { alias: ".", "link.npy": "x.npy", "model.dot": "m.json", "model.html": "model.weights" };
  for (const [name, target] of Object.entries(links)) fs.symlinkSync(target, at(name));
  const files = () =>
    fs.readdirSync(cwd).flatMap((name) => (fs.statSync(at(name)).isFile() ? [name, fs.readFileSync(at(name))] : []));
  const before = files();
  const { status, stderr } = node([BIN, ...line.split(" ")], { cwd });
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining("this command reads") });
  expect(files()).toEqual(before);
});

test("optimising in place keeps a backup right, and says which file is left over", async () => {
  const cwd = scratch();
  writeModel(cwd, "source.json", "w", 2);
  node([BIN, "convert", "source.json", "-o", "m.onnx"], { cwd });
  fs.copyFileSync(join(cwd, "m.onnx"), join(cwd, "m.bak"));
  const { stderr } = node([BIN, "optimize", "m.onnx", "-o", "m.onnx"], { cwd });
  expect(stderr).toContain('"m.onnx" no longer needs "m.onnx.data"');
  for (const name of ["m.onnx", "m.bak"]) expect(valuesOf(await load(join(cwd, name)), "w")[0]).toBe(2);
});

test("processes that write one output leave one model with its own data", async () => {
  const cwd = scratch();
  const numbers = [1, 2, 3, 4];
  for (const number of numbers) writeModel(cwd, `${number}.json`, `${number}.bin`, number);
  const writers = numbers.map((number) =>
    spawn(process.execPath, [BIN, "convert", `${number}.json`, "-o", "out/m.onnx"], { cwd, stdio: "ignore" }),
  );
  expect(await Promise.all(writers.map((writer) => once(writer, "exit")))).toEqual(numbers.map(() => [0, null]));
  const model = await load(join(cwd, "out/m.onnx"));
  expect(valuesOf(model, "w")[0]).toBe(valuesOf(model, "k")[0]);
  expect(fs.readdirSync(join(cwd, "out"))).toEqual(["m.onnx", "m.onnx.data"]);
});
