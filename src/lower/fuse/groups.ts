/** Gathers elementwise nodes into groups that run as one loop, or as the epilogue of the node before them. */

import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { ifDetermined, known } from "../../ops/context.ts";
import { quantiserFormulaOf } from "../../ops/quantise/linear.ts";
import { definitionOf } from "../../ops/registry.ts";
import type { Capabilities } from "../../plan/backend.ts";
import type { View } from "../../plan/buffers.ts";
import { isByte } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import type { NodeRoles } from "../survey.ts";

/** The most nodes in a group. More would spill registers, for little gain. */
const MAX_MEMBERS = 24;

/** The same for a group that gives bytes. A cut in it could store floats, which take four times the memory. */
const MAX_QUANTISING_MEMBERS = 48;

const givesBytes = ({ outputs }: Node) => isByte(known(outputs[0].fact.dtype));

const hasRoom = ({ members }: Group) =>
  members.length < (givesBytes(members[members.length - 1]) ? MAX_QUANTISING_MEMBERS : MAX_MEMBERS);

/**
 * Whether a node's result is on its way to each member that gives bytes. A group has only one head, so where two
 * quantised branches meet, one had better end in bytes than in the sums of its layer.
 */
function precedesAllBytes(node: Node, { members }: Group): boolean {
  const reached = new Set([node.id]);
  for (const member of members) if (member.sources().some((source) => reached.has(source.node))) reached.add(member.id);
  return members.every((member) => reached.has(member.id) || !givesBytes(member));
}

/** The most inputs of one node that a kernel reads. Each takes a pointer, and its code grows with their number. */
export const MAX_OPERANDS = 16;

export const isWide = ({ op, inputs }: Node): boolean =>
  inputs.length > MAX_OPERANDS && definitionOf(op)?.formula !== undefined;

export interface Group {
  /** In evaluation order. Only the last one's output is read from outside, and the group runs in its place. */
  readonly members: Node[];
  /** A node whose result only the members read. */
  head?: Node;
}

/**
 * The shape in which a group with Reshapes or Transposes among its members runs. `show` gives an operand in that shape.
 */
export interface GroupFrame {
  readonly shape: readonly D.Dim[];
  show(operand: View, reader: Node): View;
}

export const nodesOf = ({ head, members }: Group): Node[] => (head ? [head, ...members] : members);
export const lastOf = ({ head, members }: Group): Node => present(members.at(-1) ?? head);

/** An elementwise node's formula. A constant of one element is written into it, and `leaf` gives the other inputs. */
export function formulaOfNode(model: Model, node: Node, leaf: (outlet: OutletId) => F.Formula): F.Formula {
  const op = contextOf(model, node);
  const inputs = node.inputs.map((source) => {
    const constant = source && model.fact(source).constant;
    return constant?.size === 1 ? F.constant(constant.tensor().get(), constant.dtype) : source && leaf(source);
  });
  const [first, ...rest] = inputs as F.Formula[];
  return quantiserFormulaOf(op)?.(first) ?? present(definitionOf(node.op)?.formula)(op, first, ...rest);
}

function isPointwise(model: Model, node: Node, capabilities: Capabilities): boolean {
  const leaf = (outlet: OutletId) => F.input(0, known(model.fact(outlet).dtype));
  if (isWide(node)) return false;
  const hasFormula = () => definitionOf(node.op)?.formula ?? quantiserFormulaOf(contextOf(model, node));
  const formula = ifDetermined(() => hasFormula() && formulaOfNode(model, node, leaf));
  return formula !== undefined && capabilities.supportsFormula(formula);
}

/** The nodes that need a value's elements, once for each inlet. */
export const readersOf = (model: Model, roles: NodeRoles, outlet: OutletId): Node[] =>
  model
    .outlet(outlet)
    .successors.map((inlet) => model.node(inlet.node))
    .filter((reader) => roles.get(reader)?.role !== "known");

/** The group of each node that is in one. `canLead` tells the nodes that can take an epilogue. */
export function findGroups(
  model: Model,
  roles: NodeRoles,
  capabilities: Capabilities,
  canLead: (node: Node) => boolean,
): Map<Node, Group> {
  const groups = new Map<Node, Group>();
  /** The group that is the only reader of a node's result, and reads it element for element. */
  const readingGroup = ({ outputs }: Node): Group | undefined => {
    const [{ id, fact }, ...others] = outputs;
    if (model.isOutput(id) || others.some(({ name }) => name !== undefined)) return undefined;
    const readers = readersOf(model, roles, id);
    const group = groups.get(readers[0]);
    if (!group || readers.some((reader) => groups.get(reader) !== group || reader === group.head)) return undefined;
    return D.sameDims(known(fact.shape), known(group.members[0].outputs[0].fact.shape)) ? group : undefined;
  };
  for (const [node, { role }] of [...roles].reverse()) {
    if (role !== "planned") continue;
    if (isPointwise(model, node, capabilities)) {
      const reader = readingGroup(node);
      const joins = reader && hasRoom(reader) && (!givesBytes(node) || precedesAllBytes(node, reader));
      const group = joins ? reader : { members: [] };
      group.members.unshift(node);
      groups.set(node, group);
    } else if (canLead(node)) {
      const group = readingGroup(node);
      if (!group || group.head) continue;
      group.head = node;
      groups.set(node, group);
    }
  }
  return groups;
}
