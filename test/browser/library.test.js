import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import onnxProto from "onnx-proto";
import { expect } from "vitest";
import { compile, Fact, load, Tensor, toOnnx } from "../../src/index.ts";
import { DIGITS } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";
import { browserTest, ISOLATED, visit } from "./chromium.js";

/** It allows WebAssembly, but no eval. */
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self' blob:";
const withPolicy = (more) => ({ ...ISOLATED, "Content-Security-Policy": `${POLICY}; ${more}` });

async function caseOf(bytes, url, input, shape) {
  const feed = seededTensor(shape);
  const session = await compile(await load(bytes), { engine: "reference" });
  const [expected] = Object.values(await session.run({ [input]: feed }));
  const check = (values) =>
    assertClose(Tensor.from(Float32Array.from(values), expected.shape), expected, { atol: 1e-4 });
  return { task: { url, input, shape, values: [...feed.data] }, check };
}

const digits = await caseOf(readFileSync(DIGITS), "/fixtures/digits/model.onnx", "image", [2, 8, 8]);

/** Large enough to be shared among threads. */
const PRODUCT = toOnnx(
  buildModel({ x: Fact.tensor("float32", [128, 256]) }, (g, { x }) =>
    g.op("MatMul", [x, seededTensor([256, 256], { seed: 2, low: -0.5, high: 0.5 })]),
  ),
);
const product = await caseOf(PRODUCT, "/product.onnx", "x", [128, 256]);

/** The same model, with its weight in another file. */
function split(location) {
  const { ModelProto } = onnxProto.onnx;
  const proto = ModelProto.decode(PRODUCT);
  const [weight] = proto.graph.initializer;
  const data = weight.rawData;
  Object.assign(weight, { rawData: null, dataLocation: 1, externalData: [{ key: "location", value: location }] });
  return [ModelProto.encode(proto).finish(), data];
}

/** Runs in the browser. It pauses between runs, so that workers start or are refused, and counts those that do start. */
async function runModel({ load, optimize, compile, onProgress, Tensor }, { url, input, shape, values }) {
  const [progress, starts] = [[], []];
  onProgress((activity, fraction) => activity.startsWith("fetching") && progress.push([activity, fraction]));
  let control;
  globalThis.Worker = class extends Worker {
    postMessage(start) {
      super.postMessage(start);
      if (!start.mailbox) return;
      control = () => Atomics.load(start.mailbox, start.words.asleep);
      starts.push(
        new Promise((done) => {
          this.addEventListener("error", done);
          setInterval(() => control() > 0 && done(), 5);
        }),
      );
    }
  };
  const session = await compile(optimize(await load(url)).model, { threads: 2 });
  const run = async () =>
    Object.values(await session.run({ [input]: Tensor.from(Float32Array.from(values), shape) }))[0];
  const first = await run();
  await Promise.all(starts);
  const workers = control?.() ?? 0;
  let isSteady = true;
  for (let turn = 0; turn < 20; turn++) isSteady &&= (await run()).data.every((value, i) => value === first.data[i]);
  session.release();
  return { values: [...first.data], isSteady, workers, progress };
}

browserTest("a page loads, optimises and runs a model, under a policy that forbids eval", async () => {
  const { inPage } = await visit(undefined, { headers: { "Content-Security-Policy": POLICY } });
  const { values, progress } = await inPage(runModel, digits.task);
  digits.check(values);
  expect(progress.at(-1)).toEqual(["fetching model.onnx", 1]);
});

browserTest.each([
  ["an isolated page uses a worker", withPolicy("worker-src blob:"), 1],
  ["a page that is not isolated uses one thread", {}, 0],
  ["a page that forbids workers goes on with one thread", withPolicy("worker-src 'none'"), 0],
  ["a page with Trusted Types goes on with one thread", withPolicy("require-trusted-types-for 'script'"), 0],
])("%s", async (_, headers, workers) => {
  const { inPage } = await visit(undefined, { headers, files: { "/product.onnx": PRODUCT } });
  const result = await inPage(runModel, product.task);
  product.check(result.values);
  expect([result.workers, result.isSteady]).toEqual([workers, true]);
});

browserTest("a worker runs a model, with workers of its own", async () => {
  const script = `import * as tgc from "/dist/browser/index.js";
    onmessage = ({ data }) => (${runModel})(tgc, data).then(postMessage, (error) => postMessage(error.stack));`;
  const { page } = await visit(undefined, { headers: ISOLATED, files: { "/product.onnx": PRODUCT, "/w.js": script } });
  const result = await page.evaluate((task) => {
    const worker = new Worker("/w.js", { type: "module" });
    worker.postMessage(task);
    return new Promise((done) => worker.addEventListener("message", ({ data }) => done(data)));
  }, product.task);
  expect(result.workers ?? result).toBe(1);
  product.check(result.values);
});

browserTest("external weights are fetched from beside the model, compressed or not", async () => {
  const [model, data] = split("w #1.bin");
  const compressed = (response) => response.setHeader("Content-Encoding", "gzip").end(gzipSync(data));
  const { inPage } = await visit(undefined, { files: { "/a/m.onnx": model, "/a/w #1.bin": compressed } });
  const { values, progress } = await inPage(runModel, { ...product.task, url: "a/m.onnx?v=1/2" });
  product.check(values);
  expect([...new Map(progress)]).toEqual([
    ["fetching m.onnx", 1],
    ["fetching w%20%231.bin", undefined],
  ]);
});

browserTest("a file that cannot be had is named, with the cause", async () => {
  const [model, data] = split("w.bin");
  const page = "<!DOCTYPE html>".padEnd(data.length);
  const { inPage } = await visit(undefined, { files: { "/a/m.onnx": model, "/b/m.onnx": model, "/b/w.bin": page } });
  const outcomes = await inPage(async ({ load }, size) => {
    const blob = URL.createObjectURL(await (await fetch("/a/m.onnx")).blob());
    const attempts = ["/none.onnx", "/a/m.onnx", "/b/m.onnx", "http://", blob].map((url) => load(url));
    attempts.push(load(blob, { externalData: new Map([["w.bin", new Uint8Array(size)]]) }));
    return (await Promise.allSettled(attempts)).map(({ status, reason }) => String(reason ?? status));
  }, data.length);
  const causes = ["none.onnx.*404", "w.bin.*404", "w.bin.*web page", "whole URL", "externalData"];
  expect(outcomes).toEqual([...causes.map((cause) => expect.stringMatching(`^InputError.*${cause}`)), "fulfilled"]);
});

browserTest("tgc/ort runs a model from a URL", async () => {
  const { inPage } = await visit();
  const program = async ({ InferenceSession, Tensor }, { url, shape, values }) => {
    const session = await InferenceSession.create(url, { executionProviders: ["wasm"] });
    return [...(await session.run({ image: new Tensor("float32", values, shape) })).probabilities.data];
  };
  digits.check(await inPage(program, digits.task, "ort"));
});
