/** The commands and flags with which a user checks the optimiser's work. */
import { copyFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { buildModel } from "../support/graphs.js";
import { DIGITS, fixture, refusal, saved, scratch, tgc, tgcJson } from "./process.js";

const CHAIN = fixture("layout/transpose_chain/model.onnx");
const unary = (type) => saved(buildModel({ x: ["n", 3] }, (g, { x }) => g.op(type, [x])));

test("--list-rules needs no model, and --explain tells what fired", () => {
  const { rules } = tgcJson("optimize", "--list-rules");
  const { explanation, patches } = tgcJson("optimize", CHAIN, "--explain", "-o", join(scratch(), "out.onnx"));
  const [{ count, nodes, ...rule }] = explanation;
  expect(rules).toContainEqual(rule);
  expect(nodes).toEqual(patches.filter((patch) => patch.rule === rule.name).map((patch) => patch.node));
  expect(tgc("optimize", CHAIN, "--explain", "--check").stdout).toContain(
    `${rule.name} ×${count} (exact)\n  ${rule.equation}\n  at "${nodes[0]}"`,
  );
});

test("rule names come in lists and repeats", () => {
  const [a, b, c] = tgcJson("optimize", "--list-rules").rules.map(({ name }) => name);
  const { rules } = tgcJson("optimize", "--list-rules", "--only", `${a}, ${b}`, "--only", c);
  expect(rules.map(({ name }) => name)).toEqual([a, b, c]);
  expect(refusal("optimize", CHAIN, "--skip", `${a}x`)).toContain(`did you mean "${a}"`);
});

test("--check writes nothing, and accepts tgc's own output", () => {
  const folder = scratch();
  copyFileSync(CHAIN, join(folder, "m.onnx"));
  expect(tgc("optimize", join(folder, "m.onnx"), "--check").status).toBe(1);
  expect(readdirSync(folder)).toEqual(["m.onnx"]);
  expect(tgcJson("optimize", join(folder, "m.onnx"), "--verify").verification.same).toBe(true);
  expect(tgcJson("optimize", join(folder, "m.opt.onnx"), "--check").improved).toBe(false);
});

test("two processes write the same bytes", () => {
  const [first, second] = ["a.onnx", "b.onnx"].map((name) => join(scratch(), name));
  for (const path of [first, second]) tgcJson("optimize", fixture("exports/gpt2_kv_ts17/model.onnx"), "-o", path);
  expect(readFileSync(first).equals(readFileSync(second))).toBe(true);
});

test("a wrong rule is named, and no file is written", async () => {
  const plugin = join(scratch(), "planted.mjs");
  const output = join(scratch(), "out.onnx");
  writeFileSync(
    plugin,
    `const rewrite = (node, patch) => patch.replace(node, node.input());
    export default { rules: [{ name: "drop-relu", equation: "relu(x) = x", exact: true, on: ["Relu"], rewrite }] };`,
  );
  const { status, stdout } = tgc("optimize", await unary("Relu"), "--plugin", plugin, "--verify", "-o", output);
  expect([status, existsSync(output)]).toEqual([1, false]);
  expect(stdout).toMatch(/drop-relu is at fault, in patch 1 at node ".*" \(Relu\).*\n\nNo file was written/);
});

test("verify answers by its status, within the tolerances given", async () => {
  const models = [await unary("Sigmoid"), await unary("HardSigmoid")];
  const { status, stdout } = tgc("verify", ...models);
  expect([status, stdout]).toEqual([1, expect.stringMatching(/^y0 +\d\.\de-2 +0\.99\d+ +100% +different$/m)]);
  expect(tgcJson("verify", ...models, "--atol", "0.1").same).toBe(true);
  expect(tgc("verify", models[0], DIGITS).status).toBe(1);
});

test("--input takes a folder of samples", () => {
  const folder = scratch();
  for (const name of ["a.npy", "b.npy"]) copyFileSync(fixture("digits/seven.npy"), join(folder, name));
  const runs = (input) => tgcJson("verify", DIGITS, "--engine", "wasm", "--input", input).runs.length;
  expect([folder, fixture("digits"), fixture("digits/test_data_set_0")].map(runs)).toEqual([2, 3, 1]);
  expect(refusal("verify", DIGITS, DIGITS, "--input", scratch())).toContain("holds no sample");
});

test.each([
  [["optimize"], "model"],
  [["optimize", CHAIN, "--atol", "1"], "without --verify"],
  [["optimize", CHAIN, "--check", "-o", "out.onnx"], "cannot be used with"],
  [["verify", CHAIN], "second model"],
  [["verify", CHAIN, CHAIN, "--rtol", "tight"], "Give a number"],
])("wrong usage is refused: %#", (args, message) => {
  expect(refusal(...args)).toContain(message);
});
