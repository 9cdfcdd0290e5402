import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { loadWith } from "../../src/formats/load.ts";
import { skim } from "../../src/formats/onnx/skim.ts";
import { Fact } from "../../src/graph/fact.ts";
import { rangesOf } from "../../src/host/host.ts";
import { compile } from "../../src/runtime/compile.ts";
import { dataFilesOf } from "../../src/runtime/files.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { saved } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

/** Looks up entries in a table whose entry i is i + 1. */
function lookingUp(entries) {
  const values = new Float32Array(entries);
  for (let i = 0; i < entries; i++) values[i] = i + 1;
  const table = new Tensor("float32", [entries], values);
  return buildModel({ i: Fact.tensor("int64", ["n"]) }, (g, { i }) => g.op("Gather", [table, i]));
}

const differences = (bytes) => {
  const skimmed = skim(rangesOf(bytes));
  return [...bytes.keys()].filter((at) => skimmed[at] !== bytes[at]);
};

test("skimming leaves out only the bytes of a large weight, and nothing of a file that is cut short", async () => {
  const bytes = readFileSync(await saved(lookingUp(10_000)));
  const start = bytes.indexOf(new Uint8Array(Float32Array.of(1, 2, 3).buffer));
  const left = differences(bytes);
  expect(left[0]).toBeGreaterThanOrEqual(start);
  expect(left.at(-1)).toBe(start + 39_999);
  expect(differences(bytes.subarray(0, start + 30_000))).toEqual([]);
});

test("a session reads the weights of a skimmed file on demand, also after that is written over", async () => {
  const entries = 4_300_000;
  const path = await saved(lookingUp(entries));
  const model = await loadWith(path, { skims: true });
  expect(dataFilesOf(model)).toHaveLength(1);
  const session = await compile(model, { threads: 1 });
  writeFileSync(path, "another model");
  const { y0 } = await session.run({ i: Tensor.from([0n, 2_000_000n, -1n]) });
  session.release();
  expect([...y0.data]).toEqual([1, 2_000_001, entries]);
});
