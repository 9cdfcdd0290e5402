/**
 * Holds vendor operators against what onnxruntime gave for them. To record that again, run this file with RECORD_WITH
 * set to the folder of an installed onnxruntime-node.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { describe, test } from "vitest";
import { compile, Fact, Tensor, toOnnx } from "../../../src/index.ts";
import { tensorFromBytes, tensorToBytes } from "../../../src/tensor/bytes.ts";
import { isFloat } from "../../../src/tensor/dtype.ts";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { CASES } from "./recorded-cases.js";
import { OPSETS } from "./run.js";

const RECORDING = new URL("../../../fixtures/vendor-outputs.jsonl", import.meta.url);

const feedsOf = ({ inputs }) =>
  Object.fromEntries(inputs.flatMap((x, slot) => (x instanceof Tensor ? [[`x${slot}`, x]] : [])));

/** The counts of sequences and tokens are symbolic. Those of heads and features are not, as in real models. */
function modelOf(testCase) {
  const { type, inputs, attributes, outputs } = testCase;
  const facts = Object.entries(feedsOf(testCase)).map(([name, { dtype, shape }]) => {
    const isFixed = (axis) =>
      axis === shape.length - 1 || (shape.length === 4 && axis === 1) || attributes.channels_last;
    return [
      name,
      Fact.tensor(
        dtype,
        shape.map((size, axis) => (isFixed(axis) ? size : `${name}_${axis}`)),
      ),
    ];
  });
  const termsOf = (fed) => inputs.map((x, slot) => fed[`x${slot}`] ?? x);
  return buildModel(
    Object.fromEntries(facts),
    (g, fed) => g.ops(`com.microsoft.${type}`, termsOf(fed), attributes, outputs),
    OPSETS,
  );
}

async function record(ort) {
  const dataOf = (x) => (x.dtype === "float16" ? new Uint16Array(tensorToBytes(x).slice().buffer) : x.data);
  const lines = [];
  for (const testCase of CASES) {
    const session = await ort.InferenceSession.create(toOnnx(modelOf(testCase)), {
      graphOptimizationLevel: "disabled",
    });
    const feeds = Object.entries(feedsOf(testCase)).map(([name, x]) => [
      name,
      new ort.Tensor(x.dtype, dataOf(x), x.shape),
    ]);
    const results = await session.run(Object.fromEntries(feeds));
    const outputs = session.outputNames.map((name) => {
      const { type, dims, data } = results[name];
      const values = type === "float16" ? tensorFromBytes(type, dims, new Uint8Array(data.buffer)).data : data;
      return [Array.from(values, (value) => Number(isFloat(type) ? value.toPrecision(6) : value)), dims, type];
    });
    lines.push(`${JSON.stringify([testCase.name, outputs])}\n`);
  }
  writeFileSync(RECORDING, lines.join(""));
}

if (process.env.RECORD_WITH) await record(createRequire(import.meta.url)(process.env.RECORD_WITH));
const recorded = new Map(
  readFileSync(RECORDING, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line)),
);

describe.each(["reference", "wasm"])("on %s", (engine) => {
  test.each(CASES)("$name", async (testCase) => {
    const session = await compile(modelOf(testCase), { engine, threads: 1 });
    const results = await session.run(feedsOf(testCase));
    session.release();
    for (const [slot, [values, shape, dtype]] of recorded.get(testCase.name).entries()) {
      const tolerance = dtype === "float16" ? { rtol: 2e-3, atol: 2e-3 } : { rtol: 2e-5, atol: 1e-5 };
      assertClose(results[`y${slot}`], Tensor.from(values, shape, dtype), tolerance);
    }
  });
});
