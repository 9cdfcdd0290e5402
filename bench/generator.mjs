// Times text generation by transformers.js, unmodified, on onnxruntime-node and on tgc, in each precision of a model.
//   node bench/generator.mjs --peers FOLDER [--engine wasm|native|webgpu] [--threads N] [--tokens N] [--rounds N] MODEL_FOLDER
// FOLDER is where `npm install --ignore-scripts @huggingface/transformers` was run. MODEL_FOLDER has config.json and onnx/.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const text = (fallback) => ({ type: "string", default: fallback });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    peers: text(""),
    engine: text("native"),
    threads: text("1"),
    tokens: text("128"),
    rounds: text("3"),
    dtype: text(""),
    device: text("cpu"),
  },
});
const folder = resolve(positionals[0]);

/** The files of each precision, as transformers.js names them. */
const SUFFIXES = { fp32: "", fp16: "_fp16", q8: "_quantized", q4: "_q4", q4f16: "_q4f16" };

/** In a process of its own. Gives the median milliseconds for a token, and the tokens. */
async function measure() {
  const { AutoModelForCausalLM, env, Tensor } = createRequire(resolve(flags.peers, "package.json"))(
    "@huggingface/transformers",
  );
  Object.assign(env, { allowRemoteModels: false, localModelPath: dirname(folder) });
  const session_options = { intraOpNumThreads: Number(flags.threads) };
  const { dtype, device } = flags;
  const model = await AutoModelForCausalLM.from_pretrained(basename(folder), { dtype, device, session_options });
  const count = Number(flags.tokens);
  const one = () => new Tensor("int64", [1n], [1, 1]);
  const times = [];
  let tokens;
  for (const end = performance.now() + 4000; times.length < 5 || performance.now() < end; ) {
    const start = performance.now();
    const limits = { min_new_tokens: count, max_new_tokens: count };
    tokens = await model.generate({ input_ids: one(), attention_mask: one(), do_sample: false, ...limits });
    times.push((performance.now() - start) / count);
  }
  const later = times.slice(times.length >> 1).sort((a, b) => a - b);
  return { milliseconds: later[later.length >> 1], tokens: Array.from(tokens.data, Number) };
}

function inChild(dtype, onTgc) {
  const register = onTgc ? ["--import", new URL("../dist/register.js", import.meta.url).href] : [];
  const own = ["--dtype", dtype, "--device", onTgc && flags.engine === "webgpu" ? "webgpu" : "cpu"];
  const args = [...register, fileURLToPath(import.meta.url), ...process.argv.slice(2), ...own];
  const env = { ...process.env, TGC_ENGINE: flags.engine };
  return JSON.parse(execFileSync(process.execPath, args, { env, encoding: "utf8" }).trimEnd().split("\n").at(-1));
}

function compare(dtype) {
  const rounds = Array.from({ length: Number(flags.rounds) }, () => [inChild(dtype, true), inChild(dtype, false)]);
  const [ours, theirs] = [0, 1].map((side) => Math.min(...rounds.map((round) => round[side].milliseconds)));
  const [{ tokens }, expected] = rounds[0];
  const parting = tokens.findIndex((token, at) => token !== expected.tokens[at]);
  const agreement = parting < 0 ? "the same tokens" : `the same first ${parting} tokens`;
  const times = `${ours.toFixed(3)} / ${theirs.toFixed(3)} ms a token`;
  console.log(`${dtype.padEnd(6)} ${(theirs / ours).toFixed(2)}x  ${times}, ${agreement}`);
}

if (flags.dtype) console.log(JSON.stringify(await measure()));
else {
  for (const [dtype, suffix] of Object.entries(SUFFIXES)) {
    if (existsSync(join(folder, "onnx", `model${suffix}.onnx`))) compare(dtype);
  }
}
