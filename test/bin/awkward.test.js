/** What people type by mistake, and models that are not plain files. */
import { spawnSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { range } from "../../src/tensor/shape.ts";
import { graph, n } from "../lint/graphs.js";
import { BIN, DIGITS, fixture, node, refusal, scratch, tgcJson } from "./process.js";

const SEVEN = fixture("digits/seven.npy");

/** Runs the command with the digit reader in a pipe. */
const piped = (...args) =>
  spawnSync("sh", ["-c", 'cat "$0" | "$@"', DIGITS, process.execPath, BIN, ...args], { encoding: "utf8" });

test.skipIf(process.platform === "win32")("a model may come through a pipe, as from git show", () => {
  const { findings } = JSON.parse(piped("lint", DIGITS, "--against", "/dev/stdin", "--json").stdout);
  expect(findings.map(({ rule }) => rule)).toContain("comparison");
  expect(JSON.parse(piped("optimize", "/dev/stdin", "--check", "--json").stdout).input.bytes).toBe(
    statSync(DIGITS).size,
  );
  for (const command of ["optimize", "compile"]) {
    expect(piped(command, "/dev/stdin")).toMatchObject({ status: 2, stderr: expect.stringContaining("with -o") });
  }
});

test.each([
  [["bench", "--input", SEVEN, DIGITS], "name the model first"],
  [["optimize", "--verify", "--input", SEVEN, DIGITS], "name the model first"],
  [["run", DIGITS, SEVEN], "tgc run model.onnx --input image=seven.npy"],
  [["convert", DIGITS, "digits.json"], "tgc convert model.onnx -o model.json"],
  [["run", DIGITS, "--inputs", SEVEN], "files go with --input\n"],
  [["run", DIGITS, "--random", "-o", "all.npz", "--dump-all", "./all.npz"], "name one file"],
  [["optimize", "absent.onnx", "-o", "out"], "end it in .onnx or .json"],
])("a slip is told how to go on, case %#", (args, advice) => expect(refusal(...args)).toContain(advice));

test("a graph that the heap cannot hold is refused, and runs with the size that the message gives", () => {
  const path = join(scratch(), "long.json");
  const names = ["x", ...range(30_000).map((i) => `t${i}`), "y"];
  writeFileSync(path, graph(names.slice(1).map((name, i) => n("Sin", names[i], name))));
  const { status, stderr } = node(["--max-old-space-size=100", BIN, "analyse", path]);
  expect(status).toBe(2);
  expect(node([stderr.match(/--max-old-space-size=\d+/)[0], BIN, "analyse", path]).status).toBe(0);
});

test("the peak is a formula for inputs that are not empty", () => {
  // The peak lies in a BatchNormalization: its input, its output and two steps between them, of 4096 bytes each.
  expect(tgcJson("analyse", DIGITS).peakActivationBytes.value).toBe("16384*batch + 64");
});

test.each([
  ["verify", DIGITS],
  ["test", fixture("digits")],
])("%s does not blame the model for a missing compiler", (...args) => {
  const { status, stdout, stderr } = node([BIN, ...args, "--engine", "native"], { env: { CC: "/absent/cc" } });
  expect({ status, stdout }).toEqual({ status: 2, stdout: "" });
  expect(stderr).toContain("the native engine");
});
