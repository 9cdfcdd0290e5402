import { calledFunction, checkCalls } from "../src/analysis/functions.ts";
import type { Model } from "../src/graph/model.ts";
import type { Node } from "../src/graph/node.ts";
import { allGraphs, bodiesOf, isOp, isStructural, opName } from "../src/graph/op.ts";
import type { PatchListener } from "../src/rewrite/driver.ts";

/** ONNX gives a tensor one name, so each further public name, and each captured output, costs an Identity. */
function impliedIdentities(graph: Model): number {
  const names = new Map(graph.inputs.map(({ outlet, name }) => [outlet, name]));
  return graph.outputs.filter(({ outlet, name }) => {
    if (isStructural(graph.node(outlet.node).op, "Capture")) return true;
    if (!names.has(outlet)) names.set(outlet, name);
    return names.get(outlet) !== name;
  }).length;
}

type Counts = Map<string, number>;

function addCounts(counts: Counts, more: Iterable<readonly [string, number]>, times = 1): Counts {
  for (const [type, count] of more) {
    const sum = (counts.get(type) ?? 0) + times * count;
    if (sum === 0) counts.delete(type);
    else counts.set(type, sum);
  }
  return counts;
}

/** Counts nodes by op type as a file holds them, through bodies and function calls. Constants are data, and do not count. */
class Census {
  private readonly ofFunctions = new Map<Model, Counts>();

  constructor(private readonly functions: Model["functions"]) {
    checkCalls(functions);
  }

  addGraph(counts: Counts, graph: Model, times: number): Counts {
    this.addNodes(counts, graph.nodes, times);
    return addCounts(counts, [["Identity", impliedIdentities(graph)]], times);
  }

  addNodes(counts: Counts, nodes: readonly Node[], times: number): void {
    for (const { op } of nodes) {
      const callee = calledFunction(this.functions, op)?.body;
      if (callee) addCounts(counts, this.ofFunction(callee), times);
      else if (!isStructural(op) && !isOp(op, "Constant")) addCounts(counts, [[opName(op), 1]], times);
      for (const body of bodiesOf(op)) this.addGraph(counts, body, times);
    }
  }

  private ofFunction(body: Model): Counts {
    const counts = this.ofFunctions.get(body) ?? this.addGraph(new Map(), body, 1);
    this.ofFunctions.set(body, counts);
    return counts;
  }
}

export const countOps = (model: Model): Counts => new Census(model.functions).addGraph(new Map(), model, 1);

/** Sums what each rule's patches change in `countOps` of a model. */
export function tallyOps(model: Model): { byRule: Map<string, Counts>; onPatch: PatchListener } {
  const census = new Census(model.functions);
  const byRule = new Map<string, Counts>();
  const onPatch: PatchListener = (rule, { added, removed }) => {
    const counts = byRule.get(rule) ?? new Map();
    census.addNodes(counts, added, 1);
    census.addNodes(counts, removed, -1);
    byRule.set(rule, counts);
  };
  return { byRule, onPatch };
}

/** The part of the change from `before` to `after` that is in none of the `changes`. */
export function remainingChange(
  before: ReadonlyMap<string, number>,
  after: ReadonlyMap<string, number>,
  changes: Iterable<ReadonlyMap<string, number>>,
): Counts {
  return [before, ...changes].reduce<Counts>((rest, part) => addCounts(rest, part, -1), new Map(after));
}

/** Initializers and tensor attributes, in bodies and functions too. */
export function countWeights(model: Model): { tensors: number; elements: number; bytes: number } {
  const count = { tensors: 0, elements: 0, bytes: 0 };
  for (const { op } of allGraphs(model).flatMap(({ nodes }) => nodes)) {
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
