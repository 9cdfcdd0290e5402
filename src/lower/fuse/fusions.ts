/** Decides which nodes run together, before any call is made. */
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import type { Capabilities } from "../../plan/backend.ts";
import type { NodeRoles } from "../survey.ts";
import { type Attention, findAttentions, innerNodes } from "./attention.ts";
import { type Bridge, findBridges } from "./bridges.ts";
import { findGroups, type Group, nodesOf } from "./groups.ts";

export interface Fusions {
  /** The group of each node that is in one. */
  readonly groups: ReadonlyMap<Node, Group>;
  /** Each attention, keyed by its last product. */
  readonly attentions: ReadonlyMap<Node, Attention>;
  /** Each bridge, keyed by the group after it. */
  readonly bridges: ReadonlyMap<Group, Bridge>;
  /** The nodes that need no call of their own, since an attention or the group after a bridge does their work. */
  readonly absorbed: ReadonlySet<Node>;
}

/** `takesEpilogue` is true of the nodes whose kernels can apply a formula to each result. */
export function findFusions(
  model: Model,
  roles: NodeRoles,
  capabilities: Capabilities,
  takesEpilogue: (node: Node) => boolean,
): Fusions {
  // A Softmax takes an epilogue only within an attention.
  const groups = findGroups(model, roles, capabilities, (node) => takesEpilogue(node) || isOp(node.op, "Softmax"));
  const attentions = capabilities.supportsCall("attention") ? findAttentions(model, roles, groups) : new Map();
  const inner = [...attentions.values()].flatMap(innerNodes);
  const bridges = findBridges(model, roles, groups, takesEpilogue, new Set(inner));
  const bridged = [...bridges.values()].flatMap(({ from, steps }) => [...nodesOf(from), ...steps]);
  return { groups, attentions, bridges, absorbed: new Set([...inner, ...bridged]) };
}
