import { runOp } from "../../support/graphs.js";

export const OPSETS = { opset: 17, opsets: [["com.microsoft", 1]] };

/** Runs an op of onnxruntime's domain. */
export const run = (type, inputs, attributes = {}, outputs = 1) =>
  runOp(`com.microsoft.${type}`, inputs, attributes, { ...OPSETS, outputs });

/** The first output of a standard op. */
export const standard = (type, inputs, attributes = {}) => runOp(type, inputs, attributes, { opset: 24 })[0];
