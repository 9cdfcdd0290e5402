// Prints what gradients cost, in forward runs. docs/reference/performance.md has the method. Build first.
//   node bench/gradients.mjs [--engine wasm|native] [--threads N] [--rounds N] MODEL...
// A MODEL is a folder with model.onnx and test_data_set_0. The gradients are those of its first output.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { grad, load, save } from "../dist/index.js";

const TGC = fileURLToPath(new URL("../dist/tgc.js", import.meta.url));

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    engine: { type: "string", multiple: true, default: ["wasm", "native"] },
    threads: { type: "string", default: "1" },
    rounds: { type: "string", default: "2" },
  },
});

/** What to differentiate by: something at the start of the model, so that the whole backward pass runs, and all weights. */
function casesOf(model) {
  const isFloat = ({ fact }) => fact.dtype === "float32";
  const weights = model
    .order()
    .filter(({ inputs }) => inputs.length === 0)
    .map(({ outputs }) => outputs[0])
    .filter((outlet) => isFloat(outlet) && outlet.fact.constant?.size > 1);
  const isMultiplied = ({ successors }) => successors.some(({ node }) => /MatMul|Gemm/.test(model.node(node).op.type));
  const input = model.inputs.map(({ outlet }) => model.outlet(outlet)).find(isFloat);
  const first = input ?? weights.find(isMultiplied) ?? weights[0];
  return [
    [input ? "The input" : "A weight of the first layer", [first.name]],
    ["Every weight", weights.map(({ name }) => name)],
  ];
}

/** In a process of its own, so that no run meets the garbage of another. The gradient's seed is made up. */
function medianOf(file, inputs, engine) {
  const args = [TGC, "bench", file, "--json", "--engine", engine, "--threads", flags.threads, "--input", ...inputs];
  return JSON.parse(execFileSync(process.execPath, args, { stdio: ["ignore", "pipe", "ignore"] })).median;
}

async function printRows(folder, scratch) {
  const original = join(folder, "model.onnx");
  const data = join(folder, "test_data_set_0");
  const inputs = readdirSync(data).flatMap((name) => (name.startsWith("input_") ? join(data, name) : []));
  const model = (await load(original)).analyse();
  for (const [label, wrt] of casesOf(model)) {
    const file = join(mkdtempSync(join(scratch, "case-")), "model.onnx");
    await save(grad(model, { of: model.outputs[0].name, wrt }).model, file);
    const cells = flags.engine.map((engine) => {
      const ratio = () => medianOf(file, inputs, engine) / medianOf(original, inputs, engine);
      return `${Math.max(...Array.from({ length: Number(flags.rounds) }, ratio)).toFixed(1)}×`;
    });
    console.log(`| \`${basename(folder)}\` | ${label} | ${cells.join(" | ")} |`);
  }
}

if (positionals.length === 0) {
  console.error("usage: node bench/gradients.mjs [--engine wasm|native] [--threads N] [--rounds N] MODEL...");
  process.exit(2);
}
console.log(`| Model | With respect to | ${flags.engine.map((engine) => `\`${engine}\``).join(" | ")} |`);
console.log(`|---|---|${"--:|".repeat(flags.engine.length)}`);
const scratch = mkdtempSync(join(tmpdir(), "tgc-bench-"));
try {
  for (const folder of positionals) await printRows(folder, scratch);
} finally {
  rmSync(scratch, { recursive: true });
}
