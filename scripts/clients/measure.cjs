const { existsSync, writeFileSync } = require("node:fs");
const { resolve } = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

const WARM_UP_MS = 1000;
const TIMING_MS = 1500;
const MIN_REPEATS = 5;

/** How long the `auto` engine may take to build its native code. */
const BUILD_LIMIT_MS = 120_000;

/** The sessions that the client makes on tgc, each with its model. It stays empty in the project that has no tgc. */
function watchSessions() {
  const opened = [];
  if (!existsSync("node_modules/tgc")) return opened;
  const { InferenceSession } = require("tgc/ort");
  const { create } = InferenceSession;
  InferenceSession.create = async (model, ...rest) => {
    const session = await create.call(InferenceSession, model, ...rest);
    opened.push({ session, model });
    return session;
  };
  return opened;
}

async function timesOf(task, forMs) {
  const times = [];
  for (const end = performance.now() + forMs; performance.now() < end || times.length < MIN_REPEATS; ) {
    const before = performance.now();
    await task();
    times.push(performance.now() - before);
  }
  return times;
}

/** A client may hand over a model's bytes, and `tgc prepare` needs a file. */
function pathOf(model, index) {
  if (typeof model === "string") return resolve(model);
  writeFileSync(`model-${index}.onnx`, ArrayBuffer.isView(model) ? model : new Uint8Array(model));
  return resolve(`model-${index}.onnx`);
}

/**
 * Prints what a client gives, when it first does, and which runtime did the work. With `--steady`, it goes on to time
 * the task. `prepare` makes the task. That gives `{ exact, close }`: what must be equal on every runtime, and numbers
 * that may differ by rounding.
 */
module.exports = async function measure(prepare) {
  const opened = watchSessions();
  const engines = () => opened.map(({ session }) => session.engine);
  const task = await prepare();
  const outcome = { results: [await task()], firstMs: performance.now() };
  if (process.argv.includes("--steady")) {
    while (engines().includes("wasm") && performance.now() < BUILD_LIMIT_MS) await task().then(() => sleep(500));
    await timesOf(task, WARM_UP_MS);
    outcome.times = await timesOf(task, TIMING_MS);
    outcome.results.push(await task());
    outcome.models = opened.map(({ model }, index) => pathOf(model, index));
  }
  const hasOnnxruntime = Object.keys(require.cache).some((path) => path.endsWith("onnxruntime_binding.node"));
  console.log(JSON.stringify({ ...outcome, engines: engines(), hasOnnxruntime }));
};
