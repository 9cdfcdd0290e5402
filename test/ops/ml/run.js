/** Runs the ops of ai.onnx.ml. */
import { runOp } from "../../support/graphs.js";
import { listOf } from "../literals.js";

export const mlOpset = (version = 3) => ({ opsets: [["ai.onnx.ml", version]] });

/** The outputs as JSON, with a space between two, and numbers to four places. NaN is null. */
export function runMl(type, inputs, parameters, version) {
  const outputs = type.endsWith("Classifier") ? 2 : 1;
  const rounded = (_, value) => (typeof value === "number" ? Number(value.toFixed(4)) : value);
  return runOp(`ai.onnx.ml.${type}`, inputs, parameters, { outputs, ...mlOpset(version) })
    .map((y) => JSON.stringify(listOf(y), rounded))
    .join(" ");
}
