/** What has changed from one model to another, as their files have them. Nothing is analysed or run. */
import { quote } from "../../errors.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { checkOptions } from "../../options.ts";
import { progress } from "../../progress.ts";
import { byPosition } from "../../verify/match.ts";
import { describeWeight } from "./describe.ts";
import { distanceBetween } from "./distance.ts";
import { diffGraphs, fullOpName, type GraphDiff, type WeightPair } from "./graph-diff.ts";
import {
  defaultGraphs,
  describeFunction,
  interfaceChanges,
  metadataChanges,
  opsetChanges,
  pairPublicPorts,
  signatureChanges,
  storageChanges,
} from "./header.ts";
import type { Change, ModelDiff, Rename, WeightChange } from "./result.ts";

function weightChange({ before, after, within }: WeightPair): WeightChange[] {
  const isPair = before && after;
  if (isPair && before.weight.equals(after.weight)) return [];
  const distance = isPair && distanceBetween(before.weight, after.weight);
  // Only bits without a meaning differ, such as those of a NaN.
  if (distance?.changed === 0 && before?.weight.dtype === after?.weight.dtype) return [];
  const status = isPair ? "changed" : before ? "removed" : "added";
  const values = { before: before && describeWeight(before.weight), after: after && describeWeight(after.weight) };
  return [{ status, before: before?.node, after: after?.node, within, values, distance }];
}

function diffFunctions(a: Model, b: Model): { changes: Change[]; bodies: GraphDiff[] } {
  const [ours, theirs] = [a, b].map(
    ({ functions }) => new Map(functions.map((local) => [fullOpName({ ...local, type: local.name }), local])),
  );
  const bodies: GraphDiff[] = [];
  const changes = [...new Set([...ours.keys(), ...theirs.keys()])].flatMap((name): Change[] => {
    const what = `function ${quote(name)}`;
    const before = ours.get(name);
    const after = theirs.get(name);
    if (!before || !after) {
      return [{ what, before: before && describeFunction(before), after: after && describeFunction(after) }];
    }
    const body = diffGraphs(before.body, after.body, byPosition, [what]);
    bodies.push(body);
    const own = [...signatureChanges(before, after), ...body.outputs];
    for (const attribute of before.attributes.keys()) {
      const place = `default of attribute ${attribute}`;
      const others = defaultGraphs(after, attribute);
      for (const [index, graph] of defaultGraphs(before, attribute).slice(0, others.length).entries()) {
        const fallback = diffGraphs(graph, others[index], byPosition, [what, place]);
        bodies.push(fallback);
        own.push(...fallback.outputs.map((change) => ({ ...change, what: `${place}, ${change.what}` })));
      }
    }
    return own.map((change) => ({ ...change, what: `${what}, ${change.what}` }));
  });
  return { changes, bodies };
}

function counterpartsIn(graphs: readonly GraphDiff[]): Map<Node, Node> {
  const counterparts = new Map(graphs.flatMap(({ matching }) => [...matching.pairs]));
  for (const { before, after } of graphs.flatMap(({ weights }) => weights)) {
    if (before && after) counterparts.set(before.node, after.node).set(after.node, before.node);
  }
  return counterparts;
}

export function diff(before: Model, after: Model, options: Record<string, never> = {}): ModelDiff {
  checkOptions("diff", options, {});
  requireModel(before);
  requireModel(after);
  progress("matching nodes");
  const main = diffGraphs(before, after, pairPublicPorts);
  const functions = diffFunctions(before, after);
  const graphs = [main, ...functions.bodies];
  const pairs = graphs.flatMap(({ weights }) => weights);
  const changes = {
    interface: [...interfaceChanges(before, after), ...main.outputs],
    opsets: opsetChanges(before, after),
    metadata: metadataChanges(before, after),
    functions: functions.changes,
    storage: storageChanges(before, after),
    nodes: graphs.flatMap(({ nodes }) => nodes),
    weights: pairs.flatMap((pair, index) => {
      progress("comparing weights", index / pairs.length);
      return weightChange(pair);
    }),
  };
  const graphName: Rename[] =
    before.name === after.name ? [] : [{ kind: "graph", before: before.name, after: after.name }];
  return {
    same: Object.values(changes).every(({ length }) => length === 0),
    ...changes,
    renames: [...graphName, ...graphs.flatMap(({ renames }) => renames)],
    counterparts: counterpartsIn(graphs),
  };
}
