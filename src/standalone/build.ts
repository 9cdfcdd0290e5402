/** A model as code that needs no runtime. */

import { encodeKernels } from "../backends/cpu/wasm/device.ts";
import { toUtf8 } from "../formats/bytes.ts";
import type { Model } from "../graph/model.ts";
import { writeC } from "./c.ts";
import { writeModule, writeTypes } from "./javascript.ts";
import { scriptOf } from "./script.ts";

export const TARGETS = ["wasm", "c"] as const;

export interface BuiltFile {
  readonly name: string;
  readonly role: "code" | "weights";
  readonly chunks: readonly Uint8Array[];
}

/** `name` must be an identifier. The files are named after it, and so is what the C file exports. */
export function buildStandalone(model: Model, target: (typeof TARGETS)[number], name: string): BuiltFile[] {
  const script = scriptOf(model);
  const code = (extension: string, contents: string | Uint8Array): BuiltFile => ({
    name: name + extension,
    role: "code",
    chunks: [typeof contents === "string" ? toUtf8(contents) : contents],
  });
  const weights: BuiltFile = { name: `${name}.weights`, role: "weights", chunks: script.weights };
  if (target === "c") {
    const { source, header } = writeC(script, name);
    return [code(".c", source), code(".h", header), weights];
  }
  // Without the fused multiply-add, as Safari and Node 20 do not offer it.
  const module = code(".wasm", encodeKernels(script.kernels, false, false));
  const text = writeModule(script, { module: module.name, weights: weights.name });
  return [module, code(".mjs", text), code(".d.mts", writeTypes(script)), weights];
}
