import { calledFunction, checkCalls } from "../src/analysis/functions.ts";
import type { Model } from "../src/graph/model.ts";
import { graphsOf, isOp, isStructural, opName } from "../src/graph/op.ts";

/** ONNX gives a tensor one name, so each further public name, and each captured output, costs an Identity. */
function impliedIdentities(graph: Model): number {
  const names = new Map(graph.inputs.map(({ outlet, name }) => [outlet, name]));
  return graph.outputs.filter(({ outlet, name }) => {
    if (isStructural(graph.node(outlet.node).op, "Capture")) return true;
    if (!names.has(outlet)) names.set(outlet, name);
    return names.get(outlet) !== name;
  }).length;
}

/** Nodes by op type as a file holds them, through bodies and function calls. Constants are data, and do not count. */
export function countOps(model: Model): Map<string, number> {
  checkCalls(model.functions);
  const censuses = new Map<Model, Map<string, number>>();
  function census(top: Model): Map<string, number> {
    const counts = new Map<string, number>();
    const add = (type: string, count: number) => count > 0 && counts.set(type, (counts.get(type) ?? 0) + count);
    for (const graph of graphsOf(top)) {
      for (const { op } of graph.nodes) {
        const body = calledFunction(model.functions, op)?.body;
        if (body) for (const [type, count] of censuses.get(body) ?? census(body)) add(type, count);
        else if (!isStructural(op) && !isOp(op, "Constant")) add(opName(op), 1);
      }
      add("Identity", impliedIdentities(graph));
    }
    censuses.set(top, counts);
    return counts;
  }
  return census(model);
}

/** Initializers and tensor attributes, in bodies and functions too. */
export function countWeights(model: Model): { tensors: number; elements: number; bytes: number } {
  const count = { tensors: 0, elements: 0, bytes: 0 };
  for (const { op } of [model, ...model.functions.map(({ body }) => body)]
    .flatMap(graphsOf)
    .flatMap(({ nodes }) => nodes)) {
    for (const { kind, value } of op.attributes.values()) {
      if (kind !== "tensor" && kind !== "sparse_tensor") continue;
      const parts = value.sparse ? [value.sparse.values, value.sparse.indices] : [value];
      count.tensors++;
      count.elements += parts[0].weight.size;
      for (const { weight } of parts) count.bytes += weight.byteLength;
    }
  }
  return count;
}
