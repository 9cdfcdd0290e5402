/**
 * A Reshape or a Transpose between two groups need not keep them apart. The later group can run in the earlier one's
 * shape, if strides can show its operands and its output in that shape.
 */
import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import { permOf } from "../../ops/layout/views.ts";
import { isRelabelling } from "../../ops/traits.ts";
import type { NodeRoles } from "../survey.ts";
import { type Group, lastOf, nodesOf, readersOf } from "./groups.ts";

export interface Bridge {
  readonly from: Group;
  /** The Reshapes and Transposes, in order. Each is the only reader of the one before. */
  readonly steps: readonly Node[];
}

/**
 * Finds each bridge, keyed by the group after it. No group has two bridges, and no bridge has a node that is `taken`.
 */
export function findBridges(
  model: Model,
  roles: NodeRoles,
  groups: ReadonlyMap<Node, Group>,
  canLead: (node: Node) => boolean,
  taken: ReadonlySet<Node>,
): Map<Group, Bridge> {
  const isFree = (node: Node) => roles.get(node)?.role === "planned" && !taken.has(node);
  const isOnlyFor = (outlet: OutletId, readers: readonly Node[]) =>
    !model.isOutput(outlet) && readersOf(model, roles, outlet).every((reader) => readers.includes(reader));
  const bridges = new Map<Group, Bridge>();

  function bridgeTo({ members }: Group, outlet: OutletId): Bridge | undefined {
    if (!D.sameDims(known(model.fact(outlet).shape), known(members[0].outputs[0].fact.shape))) return undefined;
    const steps: Node[] = [];
    for (let [at, readers] = [outlet, members]; at.slot === 0 && isOnlyFor(at, readers); ) {
      const node = model.node(at.node);
      if (!isFree(node)) break;
      if (!isRelabelling(node.op)) {
        const isLone = canLead(node) && node.outputs.slice(1).every(({ name }) => name === undefined);
        const from = groups.get(node) ?? (isLone ? { head: node, members: [] } : undefined);
        return from && steps.length > 0 && !bridges.has(from) ? { from, steps } : undefined;
      }
      steps.unshift(node);
      [at, readers] = [node.input(), [node]];
    }
    return undefined;
  }

  for (const node of roles.keys()) {
    const group = groups.get(node);
    if (!group || group.head || lastOf(group) !== node || !isFree(node)) continue;
    const [bridge] = nodesOf(group).flatMap((member) => member.sources().flatMap((x) => bridgeTo(group, x) ?? []));
    if (bridge) bridges.set(group, bridge);
  }
  return bridges;
}

const shapeOf = (model: Model, outlet: OutletId) => known(model.fact(outlet).shape);

/** Carries a layout of the shape before a bridge over to the shape after it. Undefined where that would take a copy. */
export const forwards = <L extends D.Layout>(model: Model, { steps }: Bridge, layout: L): L | undefined =>
  steps.reduce<L | undefined>((seen, step) => {
    if (!isOp(step.op, "Transpose")) return seen && D.reshapeLayout(seen, shapeOf(model, step.output()));
    return seen && D.permuteLayout(seen, permOf(contextOf(model, step)));
  }, layout);

/** The inverse of `forwards`. */
export const backwards = <L extends D.Layout>(model: Model, { steps }: Bridge, layout: L): L | undefined =>
  steps.reduceRight<L | undefined>((seen, step) => {
    const shape = shapeOf(model, step.input());
    if (!isOp(step.op, "Transpose")) return seen && D.reshapeLayout(seen, shape);
    const perm = permOf(contextOf(model, step));
    const inverse = perm.map((_, axis) => perm.indexOf(axis));
    return seen && { ...D.permuteLayout(seen, inverse), shape };
  }, layout);
