// Embeds text with a BERT such as all-MiniLM-L6-v2. The model runs in a worker, so /health answers under any load.
//   node server.mjs MODEL VOCABULARY
//   curl --data-binary "a sentence" http://127.0.0.1:8000/embed
// MODEL is an ONNX file, or a folder from `tgc prepare`. VOCABULARY is the model's vocab.txt.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { env, InferenceSession, Tensor } from "tgc/ort";
import { loadTokenizer } from "./tokenizer.mjs";

const MAX_BODY_BYTES = 16_384;

const [model, vocabulary] = process.argv.slice(2);
const tokenize = loadTokenizer(vocabulary);

env.wasm.proxy = true;
const session = await InferenceSession.create(model);

/** The mean of the tokens' vectors, scaled to length 1. */
async function embed(sentence, signal) {
  const ids = tokenize(sentence);
  const row = (values) => new Tensor("int64", BigInt64Array.from(values, BigInt), [1, ids.length]);
  const feeds = { input_ids: row(ids), attention_mask: row(ids.map(() => 1)), token_type_ids: row(ids.map(() => 0)) };
  const outputs = await session.run(feeds, { signal });
  const { data, dims } = outputs[session.outputNames[0]];
  const sums = new Array(dims[2]).fill(0);
  for (let i = 0; i < data.length; i++) sums[i % sums.length] += data[i];
  const length = Math.hypot(...sums);
  return sums.map((sum) => sum / length);
}

async function answer(request, signal) {
  if (request.url === "/health") return [200, "ok"];
  if (request.url !== "/embed" || request.method !== "POST") return [404, "POST a text to /embed"];
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    return [413, `give a Content-Length of at most ${MAX_BODY_BYTES}`];
  }
  return [200, await embed(await text(request), signal)];
}

const server = createServer(async (request, response) => {
  // The run of a client that has gone is cancelled.
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  const [status, body] = await answer(request, gone.signal).catch((error) => [500, error.message]);
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
});
const { PORT = 8000, HOST = "127.0.0.1" } = process.env;
server.listen(PORT, HOST, () => console.log(`port ${server.address().port}`));
