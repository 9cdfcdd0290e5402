import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { formatBenchmark } from "../../src/report/benchmark.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";
import { DIGITS, fixture, refusal, saved, tgc, tgcJson } from "./process.js";

const productThenDet = () =>
  saved(
    buildModel({ x: [4, 8] }, (g, { x }) => g.op("Det", [g.op("Relu", [g.op("MatMul", [x, seededTensor([8, 4])])])])),
  );

test("bench gives its figures in order", () => {
  const figures = tgcJson("bench", DIGITS, "--runs", "5", "--threads", "1");
  expect(figures).toMatchObject({ engine: "wasm", threads: 1, runs: 5 });
  expect(figures.load).toBeLessThan(figures.firstResult);
  expect(figures.median).toBeLessThanOrEqual(figures.p95);
  expect(figures.peakMemoryBytes).toBeGreaterThan(2 ** 24);
});

test("the report counts threads only for an engine of the CPU", () => {
  const times = { reading: 1, compile: 1, firstRun: 1, median: 1, p95: 1 };
  const measured = { ...times, threads: 1, inputs: new Map(), runs: 1, peakMemoryBytes: 1 };
  expect(formatBenchmark({ ...measured, engine: "wasm" })).toMatch(/^engine +wasm, 1 thread$/m);
  expect(formatBenchmark({ ...measured, engine: "webgpu" })).toMatch(/^engine +webgpu$/m);
});

test("the profile names each kernel's nodes, and marks what falls back", async () => {
  const model = await productThenDet();
  const { profile } = tgcJson("bench", model, "--runs", "3", "--profile");
  const working = profile.filter(({ name }) => name === "matmul" || name === "interpreter");
  expect(working.map(({ nodes, fallback, flops }) => [nodes.map(({ op }) => op), fallback, flops])).toEqual([
    [["MatMul", "Relu"], false, 2 * 4 * 8 * 4],
    [["Det"], true, 0],
  ]);
  expect(profile.reduce((sum, { share }) => sum + share, 0)).toBeCloseTo(1);
  expect(tgc("bench", model, "--runs", "3", "--profile").stdout).toMatch(/^interpreter: Det .*%/m);
});

test("options that make no sense are refused", () => {
  expect(refusal("bench", DIGITS, "--runs", "0")).toContain("1 or more");
  expect(refusal("bench", DIGITS, "--threads", "0")).toContain("threads must be");
  expect(refusal("bench", DIGITS, "--profile", "--engine", "reference")).toContain("needs kernels");
});

test("--plan prints the plan that the architecture's worked example shows", () => {
  const page = readFileSync(new URL("../../docs/internals/architecture.md", import.meta.url), "utf8");
  const [, shown] = /```\n(inputs\n.*?)```/s.exec(page);
  const { status, stdout } = tgc("bench", fixture("dense/model.json"), "--plan", "--runs", "1");
  expect(status).toBe(0);
  expect(stdout).toContain(shown);
});

test("--decode times each token after the prompt, and needs a cache", () => {
  const folder = fixture("exports/gpt2_kv_ts17");
  const decode = ["--decode", "4", "--threads", "1"];
  const { runs, profile } = tgcJson(
    "bench",
    `${folder}/model.onnx`,
    "--input",
    `${folder}/test_data_set_0`,
    ...decode,
    "--profile",
  );
  expect(runs).toBe(4);
  expect(profile.some(({ name }) => name === "matmul")).toBe(true);
  expect(refusal("bench", DIGITS, ...decode)).toMatch("decoding needs a cache");
  expect(refusal("bench", DIGITS, ...decode, "--runs", "2")).toMatch("either runs or decode");
});
