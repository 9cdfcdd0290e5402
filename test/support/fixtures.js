/** The fixtures that have recorded runs. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "vitest";
import { nameInPb, readPb } from "../../src/formats/values/pb.ts";
import { assertClose } from "./close.js";

export const FIXTURES = join(import.meta.dirname, "../../fixtures");

export const inside = (folder, prefix = "") =>
  readdirSync(folder)
    .filter((name) => name.startsWith(prefix))
    .map((name) => join(folder, name));

/** The values of a data set for these ports. An input that has a default may have none. */
export function valuesFor(ports, dataSet, prefix) {
  const files = inside(dataSet, prefix).map((path) => readFileSync(path));
  return ports.map(({ name, type }) => {
    const bytes = files.find((file) => nameInPb(file) === name);
    return bytes && readPb(bytes, type);
  });
}

/** The name and the folder of each case in these groups. */
export const casesIn = (...groups) =>
  groups
    .flatMap((group) => [join(FIXTURES, group), ...inside(join(FIXTURES, group))])
    .filter((folder) => existsSync(join(folder, "model.onnx")))
    .map((folder) => [basename(folder), folder]);

/** Holds what `run` gives for each data set of a case against the recorded outputs. */
export async function expectRecordedOutputs(folder, model, run) {
  const [{ compare = true } = {}] = inside(folder, "expect.json").map((path) => JSON.parse(readFileSync(path, "utf8")));
  for (const dataSet of inside(folder, "test_data_set_")) {
    const results = await run(valuesFor(model.inputs, dataSet, "input_"));
    for (const [index, wanted] of valuesFor(model.outputs, dataSet, "output_").entries()) {
      if (compare) assertClose(results[index], wanted, { rtol: 1e-4, atol: 1e-5 });
      else expect(String(results[index])).toBe(String(wanted));
    }
  }
}
