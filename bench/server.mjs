// Times the health route of examples/server while clients embed text without pause, all on loopback.
//   node bench/server.mjs [--clients N] [--words N] [--seconds N] MODEL
// MODEL is a BERT, or its prepared folder. TGC_ENGINE chooses the engine. It fails if an answer takes over 50 ms.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";

const LIMIT_MS = 50;
const PROBE_PAUSE_MS = 10;

const option = (fallback) => ({ type: "string", default: fallback });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { clients: option("8"), words: option("126"), seconds: option("8") },
});

// The time of a run depends only on the number of tokens, so any vocabulary will do.
const words = Array.from({ length: Number(flags.words) }, (_, index) => `w${index}`);
const folder = mkdtempSync(join(tmpdir(), "tgc-"));
const vocabulary = join(folder, "vocab.txt");
writeFileSync(vocabulary, ["[UNK]", "[CLS]", "[SEP]", ...words].join("\n"));

const script = join(import.meta.dirname, "../examples/server/server.mjs");
const env = { ...process.env, HOST: "127.0.0.1", PORT: "0" };
const server = spawn(process.execPath, [script, positionals[0], vocabulary], {
  env,
  stdio: ["ignore", "pipe", "inherit"],
});
process.on("exit", () => {
  server.kill();
  rmSync(folder, { recursive: true });
});
const [greeting] = await once(server.stdout, "data");
const port = Number(/\d+/.exec(greeting)[0]);
const agent = new Agent({ keepAlive: true });

/** Gives the milliseconds that the answer took. */
async function time(path, body) {
  const start = performance.now();
  const sent = request({ host: "127.0.0.1", port, path, method: body ? "POST" : "GET", agent }).end(body);
  const [response] = await once(sent, "response");
  const answer = await text(response);
  if (response.statusCode !== 200) throw new Error(`${path} answered ${response.statusCode}: ${answer}`);
  return performance.now() - start;
}

await time("/health");
const end = performance.now() + 1000 * Number(flags.seconds);
const health = [];
const embeddings = [];
async function client() {
  while (performance.now() < end) embeddings.push(await time("/embed", words.join(" ")));
}
async function probe() {
  for (; performance.now() < end; await setTimeout(PROBE_PAUSE_MS)) health.push(await time("/health"));
}
await Promise.all([probe(), ...Array.from({ length: Number(flags.clients) }, client)]);

for (const [route, times] of Object.entries({ "/health": health, "/embed": embeddings })) {
  times.sort((a, b) => a - b);
  const at = (share) => times[Math.floor(share * (times.length - 1))].toFixed(1);
  console.log(`${route}: ${times.length} answers, median ${at(0.5)} ms, p99 ${at(0.99)} ms, slowest ${at(1)} ms`);
}
process.exit(health.at(-1) > LIMIT_MS ? 1 : 0);
