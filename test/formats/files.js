/** Files for the format tests, and an ONNX reader that shares no code with tgc's. */
import fs from "node:fs";
import os from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import onnxProto from "onnx-proto";
import { onTestFinished } from "vitest";
import { load } from "../../src/formats/load.ts";
import { save } from "../../src/formats/save.ts";

export const { onnx } = onnxProto;

export const fixture = (path) => fileURLToPath(new URL(`../../fixtures/${path}`, import.meta.url));
export const bytesOf = (path) => new Uint8Array(fs.readFileSync(path));
export const utf8 = (text) => new TextEncoder().encode(text);
export const hex = (bytes) => Buffer.from(bytes).toString("hex");

/** A function that gives paths in a folder that lasts for one test. */
export function scratch() {
  const folder = fs.realpathSync(fs.mkdtempSync(join(os.tmpdir(), "tgc-")));
  onTestFinished(() => fs.rmSync(folder, { recursive: true }));
  return (name = "") => join(folder, name);
}

export const readBack = (bytes) =>
  onnx.ModelProto.toObject(onnx.ModelProto.decode(bytes), { longs: String, bytes: String });

export const onnxOf = (graph, rest = {}) =>
  onnx.ModelProto.encode({
    irVersion: 8,
    opsetImport: [{ version: 17 }],
    graph: { name: "g", ...graph },
    ...rest,
  }).finish();

export const loadGraph = (graph, rest = {}) =>
  load(utf8(JSON.stringify({ version: 1, opsets: { "": 17 }, graph: { outputs: [], ...graph }, ...rest })));

export async function throughJson(model, at = scratch()) {
  await save(model, at("model.json"));
  return load(at("model.json"));
}

export const valuesOf = (model, name) => [
  ...model.node(model.findOutlet(name).node).op.attributes.get("value").value.weight.tensor().data,
];
