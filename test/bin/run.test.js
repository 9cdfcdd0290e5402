import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import onnxProto from "onnx-proto";
import { expect, test } from "vitest";
import { writeNpy } from "../../src/formats/values/npy.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { BIN, DIGITS, fixture, node, refusal, saved, scratch, tgc, tgcJson } from "./process.js";

function readTensor(path) {
  const { rawData, dims } = onnxProto.onnx.TensorProto.decode(readFileSync(path));
  return Tensor.from(new Float32Array(new Uint8Array(rawData).buffer), dims.map(Number));
}

test("the demo reads a seven", () => {
  const { first, ...type } = tgcJson("run", DIGITS, "--input", fixture("digits/seven.npy")).outputs.probabilities;
  expect(type).toEqual({ dtype: "float32", shape: [1, 10] });
  expect(first.indexOf(Math.max(...first))).toBe(7);
});

test("a model named after --input is told to go first", () => {
  expect(refusal("run", "--input", fixture("digits/seven.npy"), DIGITS)).toContain("name the model first");
  expect(refusal("run")).not.toContain("--input");
});

test.each(["wasm", "reference"])("%s writes the recorded outputs to a folder", (engine) => {
  const [data, folder] = [fixture("digits/test_data_set_1"), join(scratch(), "out")];
  expect(tgc("run", DIGITS, "--input", data, "-o", `${folder}/`, "--engine", engine).stdout).toContain("probabilities");
  expect(readdirSync(folder)).toEqual(["output_0.pb"]);
  assertClose(readTensor(join(folder, "output_0.pb")), readTensor(join(data, "output_0.pb")), {
    rtol: 1e-3,
    atol: 1e-4,
  });
});

test("a cast is noted on stderr", () => {
  const { status, stderr } = tgc("run", fixture("arrays/model.onnx"), "--input", fixture("arrays/float64.npy"));
  expect(status).toBe(0);
  expect(stderr).toMatch(/^note: .*float64/);
});

test("--random fills in what is not given, and the seed decides the values", async () => {
  const path = await saved(
    buildModel({ a: ["n", 3], b: ["n", 1] }, (g, { a, b }) => g.op("Concat", [b, a], { axis: 1 })),
  );
  const run = (...args) =>
    tgcJson("run", path, "--random", "--input", `a=${fixture("arrays/c_order.npy")}`, ...args).outputs.y0;
  const [plain, again, seeded] = [run(), run("--seed", "0"), run("--seed", "1")];
  expect(plain.shape).toEqual([2, 4]);
  expect(again).toEqual(plain);
  expect(seeded.first[0]).not.toBe(plain.first[0]);
  expect(seeded.first.slice(1, 4)).toEqual(plain.first.slice(1, 4));
});

test("--random finds a tie between sizes that only a run shows", async () => {
  const build = (g, { past, x, mask }) => {
    const length = g.op("Size", [g.op("Concat", [past, x], { axis: 0 })]);
    return g.op("Gather", [mask, g.op("Range", [Tensor.scalar(0n), length, Tensor.scalar(1n)])]);
  };
  const path = await saved(buildModel({ past: ["p"], x: ["s"], mask: ["t"] }, build));
  expect(tgcJson("run", path, "--random").outputs.y0.shape).toEqual([5]);
});

test.each([
  [[], /"image".*--input.*--random/],
  [["--random", "--engine", "gpu"], /wasm, native, auto, webgpu, reference/],
  [["--random", "--seed", "x"], /whole number/],
  [["--seed", "1"], /--random/],
  [["--random", "--expect", "a.npz", "--expect", "b.npz"], /only once/],
  [["--input", fixture("arrays/c_order.npy")], /shape/],
])("refuses: %#", (args, message) => {
  expect(refusal("run", DIGITS, ...args)).toMatch(message);
});

test("a folder of samples goes on past a bad one, and then exits with 2", () => {
  const [samples, out] = [scratch(), join(scratch(), "out")];
  for (const name of ["a", "c"]) copyFileSync(fixture("digits/seven.npy"), join(samples, `${name}.npy`));
  copyFileSync(fixture("arrays/c_order.npy"), join(samples, "b.npy"));
  expect(tgc("run", DIGITS, "--input", samples, "-o", out)).toMatchObject({
    status: 2,
    stdout: expect.stringMatching(/^\[2\/3\] b failed\n\[3\/3\] c wrote .*\n2 of 3 samples ran, 1 failed/m),
    stderr: expect.stringMatching(/^error: sample "b": .*wrong shape/),
  });
  expect(readdirSync(out)).toEqual(["a.npz", "c.npz"]);

  rmSync(join(samples, "b.npy"));
  writeFileSync(join(samples, "c.npy"), writeNpy(Tensor.zeros([1, 8, 8])));
  const { status, stdout } = tgc("run", DIGITS, "--input", samples, "--expect", out, "--json");
  expect(status).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    samples: [{ status: "done", same: true }, { status: "different" }],
    total: 2,
    failed: 0,
    different: 1,
  });
});

test("- reads the model from standard input, once", () => {
  const piped = (...args) => node([BIN, ...args], { input: readFileSync(DIGITS) });
  expect(piped("run", "-", "--input", fixture("digits/seven.npy")).stdout).toContain("probabilities");
  expect(piped("optimize", "-")).toMatchObject({ status: 2, stderr: expect.stringContaining("name the output") });
  expect(piped("verify", "-", "-")).toMatchObject({ status: 2, stderr: expect.stringContaining("holds one model") });
});
