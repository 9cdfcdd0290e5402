/** Faulty models, which only a file can hold, as JSON graphs. */
import { lint } from "../../src/lint/lint.ts";

export const n = (op, inputs, outputs, attributes, more) => ({
  op,
  inputs: inputs.split(" "),
  outputs: outputs.split(" "),
  attributes,
  ...more,
});
export const value = (name, type) => ({ name, type });
export const weight = (name, type, data) => ({ name, type, data });
export const body = (nodes, outputs, inputs = []) => ({ inputs, outputs, nodes });

/** By default it takes x: float32[batch, 2], and gives y. */
export function graph(nodes, { opset = 17, opsets, functions, ...parts } = {}) {
  const whole = { inputs: [value("x", "float32[batch, 2]")], outputs: ["y"], nodes, ...parts };
  return Buffer.from(JSON.stringify({ version: 1, opsets: { "ai.onnx": opset, ...opsets }, graph: whole, functions }));
}

/** The errors and warnings, as "rule place". */
export async function found(source, options) {
  const findings = (await lint(source, options)).filter(({ severity }) => severity !== "note");
  return findings.map(({ rule, node, tensor }) => `${rule} ${node ?? tensor ?? ""}`.trim());
}
