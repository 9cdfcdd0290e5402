// Times tgc beside onnxruntime on any models, and checks that the two agree. docs/reference/performance.md has the method.
//   node bench/compare.mjs --peers FOLDER [--engine wasm|native|webgpu] [--threads N] [--rounds N] MODEL...
// FOLDER is where `npm install --ignore-scripts onnxruntime-node onnxruntime-web webgpu` was run. A MODEL is an .onnx
// file, or a folder with model.onnx. Inputs come from a test_data_set_0 folder beside it, or are made up.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { deserialize, serialize } from "node:v8";
import { cacheLocations, feedsAfter, provideGpu } from "./gpu.mjs";

const self = fileURLToPath(import.meta.url);
const text = (fallback) => ({ type: "string", default: fallback });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { peers: text(""), engine: text("wasm"), threads: text("1"), rounds: text("3"), job: text("") },
});

/** In a process of its own, so that time to the first result and peak memory are one runtime's alone. */
async function measure({ runtime, peers, model, dataFiles, feeds, outputNames, engine, threads }) {
  const gpu = engine === "webgpu" ? await provideGpu(peers) : undefined;
  const start = performance.now();
  const ort = runtime === "tgc" ? await import("../dist/ort.js") : createRequire(join(peers, "package.json"))(runtime);
  const options = { intraOpNumThreads: threads, logSeverityLevel: 3 };
  if (runtime === "tgc" || gpu) options.executionProviders = [engine];
  if (gpu) options.preferredOutputLocation = cacheLocations(outputNames);
  const isWeb = runtime.startsWith("onnxruntime-web");
  if (isWeb) {
    ort.env.wasm.numThreads = threads;
    options.externalData = dataFiles.map((file) => ({
      path: relative(dirname(model), file),
      data: readFileSync(file),
    }));
  }
  const session = await ort.InferenceSession.create(isWeb ? readFileSync(model) : model, options);
  let tensors = Object.fromEntries(feeds.map(([name, ...parts]) => [name, new ort.Tensor(...parts)]));
  let results = await session.run(tensors);
  const first = performance.now() - start;
  const onHost = session.outputNames.filter((name) => results[name].location === "cpu");
  const outputs = onHost.map((name) => Float64Array.from(results[name].data, Number));
  const runAgain = async () => {
    if (gpu) tensors = feedsAfter(ort, tensors, results);
    results = await session.run(tensors);
  };
  // By the fourth run, a runtime has had the chance to use its buffers again.
  for (let run = 0; gpu && run < 2; run++) await runAgain();
  const before = { ...gpu?.counts };
  if (gpu) await runAgain();
  const counts = Object.fromEntries(Object.entries(before).map(([name, count]) => [name, gpu.counts[name] - count]));
  if (gpu?.isSoftware) return { ...counts, adapter: gpu.adapter, outputs };
  const timesFor = async (budget) => {
    const times = [];
    for (const end = performance.now() + budget; times.length < 5 || performance.now() < end; ) {
      const began = performance.now();
      await runAgain();
      times.push(performance.now() - began);
    }
    return times.sort((a, b) => a - b);
  };
  await timesFor(2000);
  const times = await timesFor(1000);
  const peak = process.resourceUsage().maxRSS / 1024;
  return { ...counts, adapter: gpu?.adapter, median: times[times.length >> 1], first, peak, outputs };
}

/** The largest difference, as a share of the largest value of its output. */
function disagreement(ours, theirs) {
  const shares = theirs.map((wanted, slot) => {
    const scale = wanted.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-3);
    const worst = wanted.reduce((most, value, i) => Math.max(most, Math.abs(ours[slot][i] - value)), 0);
    return ours[slot].length === wanted.length ? worst / scale : Number.POSITIVE_INFINITY;
  });
  return Math.max(...shares);
}

/** Feeds are made by parts of tgc that the package does not export, so those are bundled here. */
async function importInputs(folder) {
  const { build } = await import("esbuild");
  const parts = ["formats/load", "formats/values/inputs", "verify/inputs", "ort/tensors", "analysis/index"];
  const contents = parts.map((part) => `export * from "../src/${part}.ts";`).join("\n");
  const outfile = join(folder, "inputs.cjs");
  await build({
    stdin: { contents, resolveDir: dirname(self) },
    bundle: true,
    platform: "node",
    loader: { ".c": "text" },
    outfile,
  });
  return (await import(pathToFileURL(outfile))).default;
}

async function jobFor(path, { load, readInputs, randomInputs, toOrt }) {
  const file = resolve(statSync(path).isDirectory() ? join(path, "model.onnx") : path);
  const [model, data] = [await load(file), join(dirname(file), "test_data_set_0")];
  const given = existsSync(data) ? (await readInputs(model, [data])).feeds : randomInputs(model.analyse(), new Map());
  const feeds = [...given].map(([name, value]) => {
    const { type, data, dims } = toOrt(name, value);
    return [name, type, data.slice(), dims];
  });
  const { dataFiles } = model.properties.origin;
  return {
    model: file,
    dataFiles,
    feeds,
    outputNames: model.outputs.map(({ name }) => name),
    peers: resolve(flags.peers),
    engine: flags.engine,
    threads: Number(flags.threads),
  };
}

const PEERS = { wasm: "onnxruntime-web", webgpu: "onnxruntime-web/webgpu" };

/** By a figure's key: its heading, its digits and its unit. A software adapter's times are not a GPU's, so it gives none. */
const COLUMNS = {
  median: ["run, ms", 3],
  first: ["first result, ms", 0],
  peak: ["peak, MB", 0],
  dispatches: ["dispatches", 0],
  submissions: ["submissions", 0],
  readBacks: ["read-backs", 0],
  buffers: ["new buffers", 0],
  bytesIn: ["to the GPU, kB", 0, 1000],
  bytesOut: ["from it, kB", 0, 1000],
};

async function compare(folder) {
  const inputs = await importInputs(folder);
  const runtimes = ["tgc", PEERS[flags.engine] ?? "onnxruntime-node"];
  const printRow = (cells) => console.log(`| ${cells.join(" | ")} |`);
  const ratios = [];
  for (const [place, path] of positionals.entries()) {
    const [job, file] = [await jobFor(path, inputs), join(folder, "job")];
    const rounds = Array.from({ length: Number(flags.rounds) }, () =>
      runtimes.map((runtime) => {
        writeFileSync(file, serialize({ ...job, runtime }));
        execFileSync(process.execPath, [self, "--job", file], { stdio: "inherit" });
        return deserialize(readFileSync(file));
      }),
    );
    const [[sample]] = rounds;
    const columns = Object.entries(COLUMNS).filter(([key]) => key in sample);
    if (place === 0) {
      console.log(`tgc ${flags.engine} / ${runtimes[1]}, ${sample.adapter ?? `${flags.threads} thread(s)`}\n`);
      printRow(["model", "speed-up", ...columns.map(([, [heading]]) => heading), "difference"]);
      printRow(["---", ...new Array(columns.length + 2).fill("--:")]);
    }
    const best = (key) => runtimes.map((_, side) => Math.min(...rounds.map((round) => round[side][key])));
    const pairs = columns.map(([key, [, digits, unit = 1]]) =>
      best(key)
        .map((figure) => (figure / unit).toFixed(digits))
        .join(" / "),
    );
    const difference = disagreement(...rounds[0].map(({ outputs }) => outputs));
    if (!(difference <= 2e-3)) process.exitCode = 1;
    const ratio = best("median")[1] / best("median")[0];
    if (ratio) ratios.push(ratio);
    printRow([basename(path), ratio ? `${ratio.toFixed(2)}×` : "not measured", ...pairs, difference.toExponential(0)]);
  }
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  if (mean) printRow(["geometric mean", `${mean.toFixed(2)}×`]);
}

if (flags.job) {
  writeFileSync(flags.job, serialize(await measure(deserialize(readFileSync(flags.job)))));
  process.exit(0);
} else if (!flags.peers || positionals.length === 0) {
  console.error(
    "usage: node bench/compare.mjs --peers FOLDER [--engine wasm|native|webgpu] [--threads N] [--rounds N] MODEL...",
  );
  process.exitCode = 2;
} else {
  const folder = mkdtempSync(join(tmpdir(), "tgc-bench-"));
  await compare(folder).finally(() => rmSync(folder, { recursive: true }));
}
