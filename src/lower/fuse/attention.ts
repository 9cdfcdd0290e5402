/**
 * Attention is not matched as a pattern of ops. It is any two products with a Softmax between them, where the scales,
 * masks and guards on either side of the Softmax are whatever elementwise groups stand there. Reshapes may split and
 * merge the batch axes on the way.
 */

import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import { softmaxAxes } from "../../ops/reduce/softmax.ts";
import { isRelabelling } from "../../ops/traits.ts";
import { range, sameShape } from "../../tensor/shape.ts";
import { type Group, lastOf, nodesOf, readersOf } from "../fuse/groups.ts";
import { isSingle } from "../lowering.ts";
import type { NodeRoles } from "../survey.ts";

export interface Attention {
  /** The group whose head is the product of queries and keys. */
  readonly scores: Required<Group>;
  /** The group whose head is the Softmax. */
  readonly weights: Required<Group>;
  /** The product of weights and values. */
  readonly mix: Node;
  /** Set if there are Reshapes: the finest batch axes, from which those of every node are made by merging. */
  readonly batch?: readonly D.Dim[];
}

/** The largest head size. Wider products are unlikely to be attention, and are faster as blocked matrix products. */
const MAX_HEAD_SIZE = 512;

/** The nodes whose work an attention does before its last product. */
export const innerNodes = ({ scores, weights }: Attention): Node[] => [scores, weights].flatMap(nodesOf);

export const shapeOf = (model: Model, outlet: OutletId) => known(model.fact(outlet).shape);
export const batchOf = (model: Model, node: Node) => shapeOf(model, node.output()).slice(0, -2);

/** Splits `fine` into consecutive runs whose products are the entries of `coarse`. Undefined if that is impossible. */
export function splitInto(coarse: readonly D.Dim[], fine: readonly D.Dim[]): D.Dim[][] | undefined {
  const rest = [...fine];
  const runs = coarse.map((extent) => {
    const length = range(rest.length + 1).find((count) => D.equals(D.product(rest.slice(0, count)), extent));
    return length === undefined ? undefined : rest.splice(0, length);
  });
  return rest.length === 0 && runs.every((run) => run !== undefined) ? runs : undefined;
}

/** The batch axes of one of these nodes, if they split those of all the others. */
function finestBatch(model: Model, nodes: readonly Node[]): readonly D.Dim[] | undefined {
  const batches = nodes.map((node) => batchOf(model, node).filter((extent) => extent !== 1));
  return batches.find((fine) => batches.every((coarse) => splitInto(coarse, fine)));
}

/** Finds each attention, keyed by its last node. */
export function findAttentions(model: Model, roles: NodeRoles, groups: ReadonlyMap<Node, Group>): Map<Node, Attention> {
  const isPlanned = (node: Node | undefined, type: string): node is Node =>
    node !== undefined &&
    isOp(node.op, type) &&
    roles.get(node)?.role === "planned" &&
    isSingle(known(node.outputs[0].fact.dtype));
  const isProduct = (node: Node | undefined): node is Node =>
    isPlanned(node, "MatMul") &&
    node.sources().every((x) => shapeOf(model, x).length > 1) &&
    !model.fact(node.input(1)).constant;
  const ledBy = (head: Node) => ({ head, members: groups.get(head)?.members ?? [] });
  const readers = (group: Required<Group>) =>
    model.isOutput(lastOf(group).output()) ? [] : readersOf(model, roles, lastOf(group).output());
  const soleReader = (group: Required<Group>) => (readers(group).length === 1 ? readers(group)[0] : undefined);
  const matrixOf = (outlet: OutletId) => shapeOf(model, outlet).slice(-2);
  const keepsMatrices = (node: Node | undefined): node is Node =>
    isPlanned(node, "Reshape") && D.sameDims(matrixOf(node.input()), matrixOf(node.output()));
  /** A mask whose sizes have other names than the scores' may broadcast them, and so starts a group of its own. */
  const extended = (group: Required<Group>): Required<Group> => {
    const joined = (...more: Node[]) => extended({ ...group, members: [...group.members, ...more] });
    const reader = soleReader(group);
    if (keepsMatrices(reader)) return joined(reader);
    const [next, ...others] = readers(group).map((node) => groups.get(node));
    return next && !next.head && others.every((other) => other === next) ? joined(...next.members) : group;
  };
  const isHeadSize = (size: D.Dim | undefined) => typeof size === "number" && size > 0 && size <= MAX_HEAD_SIZE;

  const found = new Map<Node, Attention>();
  for (const product of roles.keys()) {
    if (!isProduct(product) || found.has(product)) continue;
    const scores = extended(ledBy(product));
    const softmax = soleReader(scores);
    if (!isPlanned(softmax, "Softmax")) continue;
    const weights = extended(ledBy(softmax));
    const mix = soleReader(weights);
    if (!isProduct(mix) || mix.input(0) !== lastOf(weights).output()) continue;
    const [shape, mixed] = [softmax, mix].map((node) => shapeOf(model, node.output()));
    const all = [...innerNodes({ scores, weights, mix }), mix];
    const isReshaped = all.some(({ op }) => isRelabelling(op));
    const batch = isReshaped ? finestBatch(model, all) : undefined;
    // Values that broadcast the weights would have them computed many times over.
    const isOnce = () =>
      shape.length === mixed.length && shape.slice(0, -2).every((extent, axis) => extent !== 1 || mixed[axis] === 1);
    const fits =
      sameShape(softmaxAxes(contextOf(model, softmax)), [shape.length - 1]) &&
      D.sameDims(matrixOf(softmax.output()), matrixOf(mix.input(0))) &&
      (isReshaped ? batch !== undefined : isOnce()) &&
      [shapeOf(model, product.input(0)).at(-1), mixed.at(-1)].every(isHeadSize);
    if (fits) found.set(mix, { scores, weights, mix, batch });
  }
  return found;
}
