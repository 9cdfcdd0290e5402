/**
 * How the commands' cost grows with the model. Build first.
 *
 *   node bench/scale.mjs [deep] [wide] [shared] [heavy] [--nodes 10000] [--command analyse]
 *
 * Exits with 1 if ten times the nodes cost over 13 times as much, or if 5 GB of weights need over 1 GB of memory.
 */
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { load, save } from "../dist/index.js";
import { heavyGraph, SHAPES } from "./scale-graphs.mjs";

const MAX_RATIO = 13;
const MAX_MEGABYTES = 1000;

const BIN = fileURLToPath(new URL("../dist/tgc.js", import.meta.url));
const REPORT_USAGE = `data:text/javascript,import { writeSync } from "node:fs";
  process.on("exit", () => writeSync(3, JSON.stringify(process.resourceUsage())));`;

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    nodes: { type: "string", default: "10000" },
    command: { type: "string", multiple: true, default: ["analyse", "lint", "optimize"] },
  },
});

/** Processor time, which other work on the machine disturbs less than it does the clock, and peak resident memory. */
function measure(command, path) {
  const stdio = ["ignore", "ignore", "pipe", "pipe"];
  const { status, stderr, output } = spawnSync(process.execPath, ["--import", REPORT_USAGE, BIN, command, path], {
    stdio,
  });
  if (status !== 0) throw new Error(`tgc ${command} ended with ${status}: ${stderr}`);
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(output[3]);
  return { seconds: (userCPUTime + systemCPUTime) / 1e6, megabytes: (maxRSS * 1024) / 1e6 };
}

const documentOf = (graph) => Buffer.from(JSON.stringify({ version: 1, opsets: { "": 17 }, graph }));

function print(name, command, figures, isWithin) {
  console.log(`${name.padEnd(7)}${command.padEnd(9)}${figures}${isWithin ? "" : "  OVER"}`);
  if (!isWithin) process.exitCode = 1;
}

async function compareSizes(name, folder) {
  const paths = [];
  for (const count of [Number(options.nodes), 10 * Number(options.nodes)]) {
    paths.push(join(folder, `${count}.onnx`));
    await save(await load(documentOf(SHAPES[name](count))), paths.at(-1));
  }
  for (const command of options.command) {
    const [small, large] = paths.map((path) => measure(command, path));
    const ratio = (key) => large[key] / small[key];
    const text = (key, unit, digits) =>
      `${small[key].toFixed(digits)} → ${large[key].toFixed(digits)} ${unit} (×${ratio(key).toFixed(1)})`.padEnd(28);
    const isWithin = Math.max(ratio("seconds"), ratio("megabytes")) <= MAX_RATIO;
    print(name, command, text("seconds", "s", 1) + text("megabytes", "MB", 0), isWithin);
  }
}

/** The data file is sparse, but `optimize` writes 5 GB. */
function weighHeavy(folder) {
  const { graph, bytes, marks } = heavyGraph(5e9, "heavy.data");
  const data = fs.openSync(join(folder, "heavy.data"), "w");
  fs.ftruncateSync(data, bytes);
  for (const [offset, values] of marks) fs.writeSync(data, values, 0, values.byteLength, offset);
  fs.closeSync(data);
  const path = join(folder, "heavy.json");
  fs.writeFileSync(path, documentOf(graph));
  for (const command of options.command) {
    const { seconds, megabytes } = measure(command, path);
    print("heavy", command, `${seconds.toFixed(1)} s, ${megabytes.toFixed(0)} MB`, megabytes <= MAX_MEGABYTES);
  }
}

for (const name of positionals.length > 0 ? positionals : [...Object.keys(SHAPES), "heavy"]) {
  if (name !== "heavy" && !Object.hasOwn(SHAPES, name)) throw new Error(`there is no graph named ${name}`);
  const folder = fs.mkdtempSync(join(tmpdir(), "tgc-scale-"));
  try {
    await (name === "heavy" ? weighHeavy(folder) : compareSizes(name, folder));
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}
