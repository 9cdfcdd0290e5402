/** Which IR version a file needs. Runtimes refuse a newer one than they know, whatever the opset. */
import type { DeclaredType } from "../../src/graph/declared.ts";
import type { LocalFunction, Model } from "../../src/graph/model.ts";
import { allGraphs } from "../../src/graph/op.ts";
import { DTYPES, type DType } from "../../src/tensor/dtype.ts";

/** Pairs of a number and the IR version that came with it, the newest first. */
type Releases = readonly (readonly [since: number, irVersion: number])[];

// biome-ignore format: a table
const OPSETS = new Map<string, Releases>([
  ["", [[25, 13], [24, 12], [23, 11], [21, 10], [19, 9], [15, 8], [12, 7], [11, 6], [10, 5]]],
  ["ai.onnx.ml", [[5, 10], [4, 9], [3, 8], [2, 6]]],
]);

/** Element types are numbered in the order in which they came. */
const TYPES: Releases = [
  [DTYPES.uint2.code, 13],
  [DTYPES.float8_e8m0fnu.code, 12],
  [DTYPES.float4_e2m1fn.code, 11],
  [DTYPES.uint4.code, 10],
  [DTYPES.float8_e4m3fn.code, 9],
];

/** Before this one, every weight had to be listed as an input. */
const OLDEST = 4;

const versionIn = (releases: Releases | undefined, number: number) =>
  releases?.find(([since]) => since <= number)?.[1] ?? OLDEST;

/** The IR version that came with a standard opset. */
export const irVersionFor = (opset: number): number => versionIn(OPSETS.get(""), opset);

export function irVersionOfFunction({ overload, attributes }: LocalFunction): number {
  if (overload) return 10;
  return [...attributes.values()].some(Boolean) ? 9 : 8;
}

const versionOfDtype = (dtype: DType | undefined) => versionIn(TYPES, dtype ? DTYPES[dtype].code : 0);

function versionOfType(type: DeclaredType | undefined): number {
  if (!type) return OLDEST;
  const ofKind = type.kind === "optional" || type.kind === "sparse" ? 8 : OLDEST;
  return Math.max(ofKind, versionOfDtype(type.dtype), versionOfType(type.element));
}

/** The oldest IR version that has the model's opsets, its types, and its kinds of function and weight. */
export function leastIrVersion(model: Model): number {
  const needs = new Set([...model.opsets].map(([domain, opset]) => versionIn(OPSETS.get(domain), opset)));
  for (const local of model.functions) needs.add(irVersionOfFunction(local));
  if (model.properties.notes?.training) needs.add(7);
  for (const graph of allGraphs(model)) {
    for (const { type } of [...graph.inputs, ...graph.outputs]) needs.add(versionOfType(type));
    for (const { op, outputs } of graph.nodes) {
      for (const { declared } of outputs) needs.add(versionOfType(declared?.type));
      for (const { kind, value } of op.attributes.values()) {
        if (kind === "tensor" || kind === "sparse_tensor")
          needs.add(versionOfDtype(value.weight.dtype)).add(value.sparse ? 6 : OLDEST);
      }
    }
  }
  return Math.max(OLDEST, ...needs);
}
