// Compares quantised forms of a text generator with the q4 file beside it, on text that its float32 form writes.
//   node bench/perplexity.mjs [--peers FOLDER] [--texts N] [--tokens N] MODEL_FOLDER
// MODEL_FOLDER has config.json, onnx/model.onnx and onnx/model_q4.onnx. With --peers, a folder in which onnxruntime-node
// is installed, that runs the models, and otherwise tgc does. It exits with 1 if the q4 file beats a form.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { load, quantize, Tensor, toOnnx } from "../dist/index.js";

const text = (fallback) => ({ type: "string", default: fallback });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { peers: text(""), texts: text("64"), tokens: text("256") },
});
const [folder] = positionals;
const config = JSON.parse(readFileSync(join(folder, "config.json"), "utf8"));
const ort = createRequire(flags.peers ? resolve(flags.peers, "package.json") : import.meta.url)(
  flags.peers ? "onnxruntime-node" : "tgc/ort",
);
const open = (bytes) => ort.InferenceSession.create(bytes, { intraOpNumThreads: 1 });

const CALIBRATION_TEXTS = 16;
const VOCABULARY = config.vocab_size;
const CACHES = Array.from({ length: config.num_hidden_layers }, (_, i) => [`${i}.key`, `${i}.value`]).flat();

/** The inputs for some tokens of one text, after `past` others. `make` builds a tensor from a type, a shape and data. */
function feedsOf(tokens, past, make) {
  const row = (values) => make("int64", [1, values.length], BigInt64Array.from(values, BigInt));
  const empty = [1, config.num_key_value_heads, 0, config.hidden_size / config.num_attention_heads];
  return {
    input_ids: row(tokens),
    attention_mask: row(new Array(past + tokens.length).fill(1)),
    position_ids: row(tokens.map((_, i) => past + i)),
    ...Object.fromEntries(
      CACHES.map((name) => [`past_key_values.${name}`, make("float32", empty, new Float32Array())]),
    ),
  };
}
const forSession = (type, shape, data) => new ort.Tensor(type, data, shape);
const forLibrary = (type, shape, data) => new Tensor(type, shape, data);

function logProbabilities(logits, position) {
  const row = logits.data.subarray(position * VOCABULARY, (position + 1) * VOCABULARY);
  const most = row.reduce((a, b) => Math.max(a, b));
  const total = most + Math.log(row.reduce((sum, x) => sum + Math.exp(x - most), 0));
  return row.map((x) => x - total);
}

/** Park and Miller's generator, so that every run sees the same texts. */
let state = 1;
function random() {
  state = (state * 48271) % 2147483647;
  return state / 2147483647;
}

/** Samples one text at temperature 1. */
async function write(session) {
  const tokens = [config.bos_token_id];
  let caches = {};
  while (tokens.length < Number(flags.tokens)) {
    const results = await session.run({ ...feedsOf(tokens.slice(-1), tokens.length - 1, forSession), ...caches });
    caches = Object.fromEntries(CACHES.map((name) => [`past_key_values.${name}`, results[`present.${name}`]]));
    let left = random();
    const token = logProbabilities(results.logits, 0).findIndex((logarithm) => {
      left -= Math.exp(logarithm);
      return left <= 0;
    });
    tokens.push(token < 0 ? VOCABULARY - 1 : token);
  }
  return tokens;
}

async function perplexity(bytes, texts) {
  const session = await open(bytes);
  const losses = [];
  for (const tokens of texts) {
    const { logits } = await session.run(feedsOf(tokens, 0, forSession));
    for (let i = 1; i < tokens.length; i++) losses.push(-logProbabilities(logits, i - 1)[tokens[i]]);
  }
  await session.release();
  return Math.exp(losses.reduce((a, b) => a + b) / losses.length);
}

const [original, peer] = ["model.onnx", "model_q4.onnx"].map((name) => readFileSync(join(folder, "onnx", name)));
const writer = await open(original);
const texts = [];
while (texts.length < CALIBRATION_TEXTS + Number(flags.texts)) texts.push(await write(writer));
await writer.release();
const samples = texts.splice(0, CALIBRATION_TEXTS).map((tokens) => feedsOf(tokens, 0, forLibrary));

async function show(name, bytes) {
  const figure = await perplexity(bytes, texts);
  console.log(`${name.padEnd(34)} ${String(bytes.length).padStart(10)} bytes  perplexity ${figure.toFixed(3)}`);
  return figure;
}

await show("float32", original);
const bar = await show("the q4 file", peer);
const FORMS = {
  "float16, with samples": { to: "float16", samples },
  "int8-dynamic": { to: "int8-dynamic" },
  "int8-dynamic, with samples": { to: "int8-dynamic", samples },
  int4: {},
  "int4, with samples": { samples },
  "int4, with samples of input_ids": { samples: samples.map(({ input_ids }) => ({ input_ids })) },
  "int4, with samples, standard ops": { samples, standardOps: true },
  "int4, with samples, blocks of 16": { samples, blockSize: 16 },
};
for (const [name, options] of Object.entries(FORMS)) {
  const { model } = await quantize(await load(original), { to: "int4", ...options });
  if ((await show(name, toOnnx(model))) >= bar) process.exitCode = 1;
}
