/** Sessions in a worker, in a page. */
import { build } from "esbuild";
import { expect } from "vitest";
import { Fact, Tensor, toOnnx } from "../../src/index.ts";
import { ROOT } from "../bin/process.js";
import { loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { browserTest, ISOLATED, visit } from "./chromium.js";

/** It adds 1 to `x`, `trips` times. */
const COUNTING = toOnnx(
  buildModel({ trips: Fact.tensor("int64", []), x: [1] }, (g, { trips, x }) =>
    loop(g, { trips, state: [x] }, (inner, [, condition, sum]) => [
      condition,
      inner.op("Add", [sum, Tensor.from([1])]),
    ]),
  ),
);
const files = { "/counting.onnx": COUNTING };

const policy = (workers) => ({
  "Content-Security-Policy": `default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; worker-src ${workers}`,
});

browserTest.each([
  ["an isolated page stops an endless run", ISOLATED, 2 ** 50],
  ["any other page drops the result of a cancelled run", {}, 1000],
])("%s", async (_, headers, trips) => {
  const { inPage } = await visit("/blank.html", { files, headers: { ...headers, ...policy("'self'") } });
  const outcome = await inPage(async ({ compile, InputError, onProgress, Tensor }, longTrips) => {
    const activities = [];
    onProgress((activity) => activities.push(activity));
    const session = await compile("counting.onnx", { worker: true });
    const feeds = (count) => ({ trips: Tensor.scalar(BigInt(count)), x: Tensor.from([0]) });
    const controller = new AbortController();
    const long = session.run(feeds(longTrips), { signal: controller.signal }).catch(({ name }) => name);
    const short = session.run(feeds(3));
    controller.abort();
    const isInputError = await compile("absent.onnx", { worker: true }).catch((error) => error instanceof InputError);
    return [await long, (await short).y0.data[0], isInputError, activities.includes("fetching counting.onnx")];
  }, trips);
  expect(outcome).toEqual(["AbortError", 3, true, true]);
});

browserTest.each([
  ["starts a worker", "'self'", 0],
  ["warns, and stays on the page's thread, if workers are forbidden", "'none'", 1],
])("env.wasm.proxy %s", async (_, workers, warnings) => {
  const { page, inPage } = await visit("/blank.html", { files, headers: policy(workers) });
  const program = async ({ env, InferenceSession, Tensor }) => {
    const warned = [];
    console.warn = (text) => warned.push(text);
    env.wasm.proxy = true;
    const bytes = await (await fetch("counting.onnx")).arrayBuffer();
    globalThis.session = await InferenceSession.create(bytes);
    const { y0 } = await session.run({ trips: new Tensor("int64", [4n]), x: new Tensor("float32", [0]) });
    return [y0.data[0], warned.length];
  };
  expect(await inPage(program, null, "ort")).toEqual([4, warnings]);
  if (warnings === 0)
    expect(page.workers().map((worker) => worker.url())).toEqual([expect.stringMatching(/worker\.js$/)]);
});

browserTest("a bundled application starts a worker of its own", async () => {
  const bundle = async (contents) => {
    const options = { bundle: true, format: "esm", platform: "browser", write: false };
    return (await build({ stdin: { contents, resolveDir: ROOT }, ...options })).outputFiles[0].text;
  };
  const bundles = {
    "/app.js": await bundle('export { compile, Tensor } from "tgc";'),
    "/model-worker.js": await bundle('import "tgc/worker";'),
  };
  const { page } = await visit("/blank.html", { files: { ...files, ...bundles } });
  const program = async ({ compile, Tensor }) => {
    const refusal = await compile("counting.onnx", { worker: true }).catch(({ message }) => message);
    const session = await compile("counting.onnx", { worker: () => new Worker("model-worker.js", { type: "module" }) });
    return [refusal, (await session.run({ trips: Tensor.scalar(2n), x: Tensor.from([0]) })).y0.data[0]];
  };
  expect(await page.evaluate(`import("/app.js").then(${program})`)).toEqual([
    expect.stringContaining('"tgc/worker"'),
    2,
  ]);
});
