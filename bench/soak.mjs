// Creates, runs and releases sessions, then ends workers that hold one, and checks that memory and threads stay flat.
//   node bench/soak.mjs [--engine wasm|native] [--cycles N] [--workers N] [--threads N]
// It reads /proc, so it needs Linux. It never asks for a garbage collection.
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as pause, setImmediate as turn } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { add, constant, matMul, placeholder, reduceMax, toModel } from "../dist/builder.js";
import { compile, Tensor } from "../dist/index.js";

const WIDTH = 1024;

/** Rows for which a session needs about 2 MiB, and about 64 MiB. */
const SMALL = 256;
const LARGE = 16_000;

/** How much higher the peak of a phase's last third may be than that of its second. The first is for warming up. */
const ALLOWED_GROWTH = { mebibytes: 32, threads: 0 };

function buildModel() {
  const x = placeholder("x", "float32", ["rows", 4]);
  const ones = (shape) => constant(Tensor.from(new Float32Array(shape[0] * shape[1]).fill(1), shape));
  const wide = add(matMul(x, ones([4, WIDTH])), 1);
  return toModel({ y: reduceMax(matMul(wide, ones([WIDTH, 16]))) });
}

async function runAndCheck(session, rows, value) {
  const { y } = await session.run({ x: Tensor.from(new Float32Array(4 * rows).fill(value), [rows, 4]) });
  if (y.data[0] !== WIDTH * (4 * value + 1)) throw new Error(`the result for ${value} is ${y.data[0]}`);
}

function usage() {
  const status = readFileSync("/proc/self/status", "utf8");
  const field = (name) => Number(status.match(new RegExp(`^${name}:\\s+(\\d+)`, "m"))[1]);
  return { mebibytes: Math.round(field("VmRSS") / 1024), threads: field("Threads") };
}

/** Prints the peaks of each third of the steps, and fails the soak if they grow. */
async function phase(title, count, step) {
  const peaks = [0, 1, 2].map(() => ({ mebibytes: 0, threads: 0 }));
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    await step(index);
    const peak = peaks[Math.floor((3 * index) / count)];
    for (const [name, value] of Object.entries(usage())) peak[name] = Math.max(peak[name], value);
  }
  const isFlat = Object.entries(ALLOWED_GROWTH).every(([name, allowed]) => peaks[2][name] <= peaks[1][name] + allowed);
  const series = (name) => peaks.map((peak) => peak[name]).join(", ");
  const seconds = ((performance.now() - start) / 1000).toFixed(0);
  const verdict = isFlat ? "flat" : "GROWING";
  console.log(
    `  ${count} ${title} in ${seconds} s: ${series("mebibytes")} MiB; ${series("threads")} threads; ${verdict}`,
  );
  if (!isFlat) process.exitCode = 1;
}

async function report(title) {
  await pause(500);
  const { mebibytes, threads } = usage();
  console.log(`  ${title}: ${mebibytes} MiB; ${threads} threads`);
}

async function soak(options, cycles, workers) {
  const model = buildModel();
  console.log(`${options.engine}, with the peaks of each third`);
  await report("before");
  await phase("cycles", cycles, async (index) => {
    const session = await compile(model, options);
    await runAndCheck(session, index % 10 === 0 ? LARGE : SMALL, index % 100);
    session.release();
    await turn();
  });
  await report("after the cycles");
  await phase("ended workers", workers, async (index) => {
    const worker = new Worker(new URL(import.meta.url), { workerData: { options, isBusy: index % 2 === 1 } });
    await once(worker, "message");
    await worker.terminate();
  });
  await report("after the workers");
}

/** Holds a session until the worker is ended, which finds a busy one in the middle of a run. */
async function holdSession({ options, isBusy }) {
  const session = await compile(buildModel(), options);
  await runAndCheck(session, LARGE, 1);
  parentPort.on("message", () => session.release());
  parentPort.postMessage("ready");
  while (isBusy) await runAndCheck(session, LARGE, 2);
}

async function main() {
  const text = (fallback) => ({ type: "string", default: fallback });
  const options = { engine: text(""), cycles: text("2000"), workers: text("50"), threads: text("2") };
  const { engine, cycles, workers, threads } = parseArgs({ options }).values;
  if (engine) return soak({ engine, threads: Number(threads) }, Number(cycles), Number(workers));
  for (const each of ["wasm", "native"]) {
    const args = [fileURLToPath(import.meta.url), ...process.argv.slice(2), "--engine", each];
    if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exitCode = 1;
  }
}

await (isMainThread ? main() : holdSession(workerData));
