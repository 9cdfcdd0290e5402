const { InferenceSession } = require("tgc/ort");

const REPEATS = 5;

/**
 * Prints what a client gives, how long it takes, and which runtime did the work. `prepare` makes the task. That gives
 * `{ exact, close }`: what must be equal on every runtime, and numbers that may differ by rounding.
 */
module.exports = async function measure(prepare) {
  let tgcRuns = 0;
  const { run } = InferenceSession.prototype;
  InferenceSession.prototype.run = function (...args) {
    tgcRuns++;
    return run.apply(this, args);
  };
  const start = performance.now();
  const task = await prepare();
  const result = await task();
  const first = performance.now() - start;
  let best = Infinity;
  for (let i = 0; i < REPEATS; i++) {
    const before = performance.now();
    await task();
    best = Math.min(best, performance.now() - before);
  }
  const times = { "load and first (ms)": Math.round(first), "best later (ms)": Number(best.toFixed(1)) };
  const hasOnnxruntime = Object.keys(require.cache).some((path) => path.endsWith("onnxruntime_binding.node"));
  console.log(JSON.stringify({ result, times, tgcRuns, hasOnnxruntime }));
};
