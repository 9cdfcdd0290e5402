/** Names that mean something to a terminal or to JavaScript, through every command and format. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { InferenceSession, Tensor } from "../../src/ort/index.ts";
import { scratch, tgc, tgcJson } from "./process.js";

const ESCAPES = "\x1b[2J\x9b\r\u202e";

function modelWith(input, output, op = "Neg") {
  const path = join(scratch(), "model.json");
  const graph = {
    name: ESCAPES,
    inputs: [{ name: input, type: `float32[\`n${ESCAPES}\`]` }],
    outputs: [output],
    nodes: [
      { name: ESCAPES, op: "Identity", inputs: [input], outputs: ["toString"] },
      { name: "__proto__", op, inputs: ["toString"], outputs: [output] },
    ],
  };
  writeFileSync(path, JSON.stringify({ version: 1, opsets: { "": 17 }, producerName: ESCAPES, graph }));
  return path;
}

test.each([
  [0, "Neg", ["analyse", "--facts"]],
  [0, ESCAPES, ["analyse", "--facts", "--unknown"]],
  [0, "Neg", ["optimize", "--verify", "--explain"]],
  [0, "Neg", ["run", "--random"]],
  [2, ESCAPES, ["run", "--random"]],
  [1, "Add", ["lint"]],
  [1, "Add", ["lint", "--format", "github"]],
  [2, "Add", ["analyse"]],
])("names stay text in a terminal, case %#", (expected, op, [command, ...options]) => {
  const { status, stdout, stderr } = tgc(command, modelWith(`x${ESCAPES}`, `y${ESCAPES}`, op), ...options);
  expect(status, stderr).toBe(expected);
  expect(stdout + stderr).toContain("\\u001b[2J");
  expect([..."\x1b\x9b\r\u202e"].filter((character) => (stdout + stderr).includes(character))).toEqual([]);
});

test("__proto__ goes through ONNX, an archive and JSON reports", () => {
  const [model, arrays, dump] = ["model.onnx", "arrays.npz", "dump.npz"].map((name) => join(scratch(), name));
  tgcJson("optimize", modelWith("constructor", "__proto__"), "-o", model);
  expect(Object.keys(tgcJson("analyse", model, "--facts").facts)).toContain("__proto__");
  tgcJson("run", model, "--random", "-o", arrays);
  const { outputs } = tgcJson("run", modelWith("__proto__", "y"), "--input", arrays, "--dump-all", dump);
  expect(outputs).toEqual(tgcJson("run", modelWith("__proto__", "y"), "--input", arrays).outputs);
});

test.each([
  ["__proto__", "constructor"],
  ["constructor", "__proto__"],
])("tgc/ort runs from %s to %s", async (input, output) => {
  const session = await InferenceSession.create(modelWith(input, output));
  const results = await session.run({ [input]: new Tensor("float32", [1, 2]) });
  expect(Object.entries(results).map(([name, { data }]) => [name, [...data]])).toEqual([[output, [-1, -2]]]);
  await session.release();
});
