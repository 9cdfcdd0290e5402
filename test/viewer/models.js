/** Models for the viewer's tests, and ways to ask about them. */

import { join } from "node:path";
import { expect } from "vitest";
import { loadWith } from "../../src/formats/load.ts";
import { save, Tensor } from "../../src/index.ts";
import { inspectorOf } from "../../src/viewer/open.ts";
import { scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

export const jsonModel = (graph, rest = {}) =>
  new TextEncoder().encode(JSON.stringify({ version: 1, opsets: { "ai.onnx": 17 }, graph, ...rest }));

/** y = x × w + b, for a model's own values of b. */
export const dense = (b = [-1, 0, 1]) =>
  jsonModel({
    inputs: [{ name: "x", type: "float32[batch, 2]" }],
    outputs: [{ name: "y" }],
    initializers: [
      { name: "w", type: "float32[2, 3]", data: [1, 2, 3, 4, 5, 6] },
      { name: "b", type: "float32[3]", data: b },
    ],
    nodes: [
      { name: "product", op: "MatMul", inputs: ["x", "w"], outputs: ["p"] },
      { name: "bias", op: "Add", inputs: ["p", "b"], outputs: ["y"] },
    ],
  });

/** The path of a model whose weight, which holds 0 to 1023, lies in `model.onnx.data`. */
export async function savedWithData() {
  const weight = Tensor.from(
    Float32Array.from({ length: 1024 }, (_, at) => at),
    [32, 32],
  );
  const model = buildModel({ x: ["n", 32] }, (g, { x }) => g.op("MatMul", [g.op("Identity", [x]), g.constant(weight)]));
  const path = join(scratch(), "model.onnx");
  await save(Object.assign(model, { properties: { hadExternalData: true } }), path);
  return path;
}

async function read(source, options) {
  const errors = [];
  return { model: await loadWith(source, { onFault: (error) => errors.push(error) }), errors, options };
}

/** Gives `ask`, whose answers have been through JSON, and `refusal`, which gives the message of a question that fails. */
export async function inspect(source, { other, showsWeights = true, ...options } = {}) {
  const inspector = inspectorOf(await read(source, options), other && (await read(other, options)), showsWeights);
  const reply = async (question, args = {}) => JSON.parse(JSON.stringify(await inspector.ask(question, args)));
  return {
    inspector,
    refusal: async (...question) => (await reply(...question)).error,
    async ask(...question) {
      const { answer, error } = await reply(...question);
      expect(error).toBeUndefined();
      return answer;
    },
  };
}

/** A graph's nodes, with those of its bodies. */
export const allNodes = ({ nodes }) => nodes.flatMap((node) => [node, ...(node.bodies ?? []).flatMap(allNodes)]);

export const byId = (graph) => new Map(allNodes(graph).map((node) => [node.id, node]));

export const named = (graph, name) => allNodes(graph).find((node) => node.name === name);
