/**
 * Attention is not matched as a pattern of ops. It is any two products with a Softmax between them, where the scales,
 * masks and guards on either side of the Softmax are whatever elementwise groups stand there. Reshapes may split and
 * merge the batch axes on the way.
 */

import { contextOf } from "../../analysis/node-context.ts";
import { isAbrupt, type Sensitivities } from "../../analysis/sensitivity.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { type AttentionSpec, attention, type Epilogue, type Schedule, type View } from "../../backends/cpu/index.ts";
import { known } from "../../ops/context.ts";
import { softmaxAxes } from "../../ops/reduce/softmax.ts";
import * as F from "../../tensor/formula.ts";
import { range, sameShape } from "../../tensor/shape.ts";
import type { Bridge } from "../fuse/bridges.ts";
import { type Frame, type Group, isRelabelling, lastOf, nodesOf, readersOf } from "../fuse/groups.ts";
import { isSingle, type Producer, rearranged } from "../lowering.ts";
import type { Surveyed } from "../survey.ts";
import type { Values } from "../values.ts";

export interface Attention {
  /** Led by the product of queries and keys. */
  readonly scores: Required<Group>;
  /** Led by the Softmax. */
  readonly weights: Required<Group>;
  /** The product of weights and values. */
  readonly mix: Node;
  /** If there are Reshapes: batch axes that split those of every node. */
  readonly batch?: readonly D.Dim[];
}

/** Wider heads are no attention, and their products are better done with blocking. */
const MAX_HEAD_SIZE = 512;

/** The nodes whose work an attention does before its last product. */
export const innerNodes = ({ scores, weights }: Attention): Node[] => [scores, weights].flatMap(nodesOf);

const shapeOf = (model: Model, outlet: OutletId) => known(model.fact(outlet).shape);
const batchOf = (model: Model, node: Node) => shapeOf(model, node.output()).slice(0, -2);

/** The run of `fine` that multiplies to each of `coarse`, if there are such runs. */
function splitInto(coarse: readonly D.Dim[], fine: readonly D.Dim[]): D.Dim[][] | undefined {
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

/** Each attention, under the node that ends it. */
export function findAttentions(
  model: Model,
  nodes: ReadonlyMap<Node, Surveyed>,
  groups: ReadonlyMap<Node, Group>,
): Map<Node, Attention> {
  const isPlanned = (node: Node | undefined, type: string): node is Node =>
    node !== undefined &&
    isOp(node.op, type) &&
    nodes.get(node)?.role === "planned" &&
    isSingle(known(node.outputs[0].fact.dtype));
  const isProduct = (node: Node | undefined): node is Node =>
    isPlanned(node, "MatMul") &&
    node.sources().every((x) => shapeOf(model, x).length > 1) &&
    !model.fact(node.input(1)).constant;
  const ledBy = (head: Node) => ({ head, members: groups.get(head)?.members ?? [] });
  const readers = (group: Required<Group>) =>
    model.isOutput(lastOf(group).output()) ? [] : readersOf(model, nodes, lastOf(group).output());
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
  for (const product of nodes.keys()) {
    if (!isProduct(product) || found.has(product)) continue;
    const scores = extended(ledBy(product));
    const softmax = soleReader(scores);
    if (!isPlanned(softmax, "Softmax")) continue;
    const weights = extended(ledBy(softmax));
    const mix = soleReader(weights);
    if (!isProduct(mix) || mix.input(0) !== lastOf(weights).output()) continue;
    const [shape, mixed] = [softmax, mix].map((node) => shapeOf(model, node.output()));
    const all = [...innerNodes({ scores, weights, mix }), mix];
    const isReshaped = all.some(isRelabelling);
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

/** What lowering an attention needs of the graph around it. */
export interface Surroundings {
  readonly model: Model;
  readonly schedule: Schedule;
  readonly nodes: ReadonlyMap<Node, Surveyed>;
  readonly groups: ReadonlyMap<Node, Group>;
  readonly bridges: ReadonlyMap<Group, Bridge>;
  readonly values: Values;
  readonly sensitivities: Sensitivities;
  /** A group as the epilogue of its head. */
  workOf(group: Group, tail?: Producer["tail"], frame?: Frame): Epilogue;
}

/** A factor within this much of 1 can move across a product without making it overflow or vanish. */
const MAX_SCALE = 2 ** 12;

/** x and s, for x·s that would take a pass of its own. The plan drops that pass once nothing reads its result. */
function unscaled({ model, groups, bridges }: Surroundings, outlet: OutletId): [OutletId, number] {
  const node = model.node(outlet.node);
  const group = groups.get(node);
  if (!isOp(node.op, "Mul", "Div") || !group || nodesOf(group).length > 1 || bridges.has(group)) return [outlet, 1];
  const isDivision = isOp(node.op, "Div");
  const slot = (isDivision ? [1] : [1, 0]).find((i) => model.fact(node.input(i)).constant?.size === 1);
  if (slot === undefined) return [outlet, 1];
  const scale =
    Number(
      known(model.fact(node.input(slot)).constant)
        .tensor()
        .get(),
    ) ** (isDivision ? -1 : 1);
  return scale <= MAX_SCALE && scale >= 1 / MAX_SCALE ? [node.input(1 - slot), scale] : [outlet, 1];
}

/** Whether the work on the scores includes a threshold or its like, which must see the bits that the graph gives. */
function isSensitive({ sensitivities }: Surroundings, scores: Required<Group>): boolean {
  const fromProduct = new Set([scores.head.output()]);
  for (const node of scores.members) {
    for (const [slot, source] of node.inputs.entries()) {
      if (!source || !fromProduct.has(source)) continue;
      if (isAbrupt(sensitivities.at(node, slot))) return true;
      fromProduct.add(node.output());
    }
  }
  return false;
}

/** The view that a value's memory was copied from, if a Reshape on the way to the value had to copy. */
function originalOf({ model, nodes, values }: Surroundings, outlet: OutletId): View | undefined {
  const { region } = values.view(outlet);
  for (
    let node = model.node(outlet.node);
    isOp(node.op, "Reshape", "Transpose");
    node = model.node(node.input().node)
  ) {
    if (nodes.get(node)?.role !== "planned") break;
    const input = values.view(node.input());
    if (input.region !== region) return isOp(node.op, "Reshape") ? input : undefined;
  }
  return undefined;
}

/** The axis before the matrices, as runs of `size` heads. */
function inRuns(view: View, size: number): View {
  const axis = view.shape.length - 3;
  return {
    ...view,
    shape: view.shape.toSpliced(axis, 1, D.floorDiv(view.shape[axis], size), size),
    strides: view.strides.toSpliced(axis, 1, D.mul(view.strides[axis], size), view.strides[axis]),
  };
}

/** A view of the whole of a row-major copy, as a view of the original. */
function throughCopy(view: View, original: View): View | undefined {
  const order = D.axisOrder(view);
  const inOrder = D.permuteLayout(view, order);
  const isWhole = D.isDense(inOrder) && D.equals(D.product(view.shape), D.product(original.shape));
  const strided = isWhole ? D.reshapeLayout(original, inOrder.shape) : undefined;
  return (
    strided &&
    D.permuteLayout(
      strided,
      range(order.length).map((axis) => order.indexOf(axis)),
    )
  );
}

/** Keys or values as the graph has them, and the view that their memory was copied from. */
interface Source {
  readonly view: View;
  readonly original?: View;
}

const repeatsIn = ({ shape, strides }: View) => shape.findLast((extent, axis) => extent !== 1 && strides[axis] === 0);

/** Heads that share keys and values get them by a stride of 0, in place of the copies that the graph makes. */
function withSharedHeads(spec: AttentionSpec, sources: readonly Source[]): AttentionSpec {
  const [size] = sources.flatMap(({ original }) => (original && repeatsIn(original)) ?? []);
  const heads = spec.output.shape.at(-3);
  if (typeof size !== "number" || size < 2 || heads === undefined || D.mod(heads, size) !== 0) return spec;
  const split = (view: View) => inRuns(view, size);
  const [keys, values] = [spec.keys, spec.values].map(split).map((copied, i) => {
    const { view, original } = sources[i];
    const strided = original && D.equals(view.shape.at(-3) ?? 1, heads) && throughCopy(split(view), original);
    return strided ? D.broadcastLayout(strided, copied.shape) : copied;
  });
  const [scores, weights, epilogue] = [spec.scores, spec.weights, spec.epilogue].map((work) => rearranged(work, split));
  return { queries: split(spec.queries), keys, values, scores, weights, epilogue, output: split(spec.output) };
}

export function lowerAttention(around: Surroundings, found: Attention): Producer {
  const { model } = around;
  const { mix, batch } = found;
  const product = found.scores.head;
  const [queryCount, keyCount] = shapeOf(model, mix.input(0)).slice(-2);
  const [features] = shapeOf(model, product.input(0)).slice(-1);
  /** An operand or the output of a node, with the batch axes that the kernel runs over. */
  function show(view: View, node: Node): View {
    if (!batch) return view;
    const [own, matrix] = [batchOf(model, node), [1, 1, ...view.shape].slice(-2)];
    const parts = [...present(splitInto(own, batch)), ...matrix.map((extent) => [extent])];
    return D.splitLayout(D.broadcastLayout(view, [...own, ...matrix]), parts);
  }
  const frame = batch && { shape: [...batch, queryCount, keyCount], show };

  const keepsScales = isSensitive(around, found.scores);
  const [[q, queryScale], [k, keyScale]] = product
    .sources()
    .map((x): [OutletId, number] => (keepsScales ? [x, 1] : unscaled(around, x)));
  const [v, scale] = [mix.input(1), queryScale * keyScale];
  const scores = around.workOf(found.scores, (sum) => (scale === 1 ? sum : F.mul(sum, scale)), frame);
  const weights = around.workOf(found.weights, undefined, frame);
  const queries = show(around.values.view(q), product);
  const sourceOf = (x: OutletId, reader: Node) => ({
    view: show(around.values.view(x), reader),
    original: originalOf(around, x),
  });
  const [keys, values] = [sourceOf(k, product), sourceOf(v, mix)];
  return {
    emit(result, epilogue) {
      const output = show(result, mix);
      const spread = (view: View, ...matrix: D.Dim[]) =>
        D.broadcastLayout(view, [...output.shape.slice(0, -2), ...matrix]);
      const perScore = (work: Epilogue) => rearranged(work, (view) => spread(view, queryCount, keyCount));
      const spec = {
        queries: spread(queries, queryCount, features),
        keys: spread(keys.view, features, keyCount),
        values: spread(values.view, ...shapeOf(model, v).slice(-2)),
        scores: perScore(scores),
        weights: perScore(weights),
        output,
        epilogue: rearranged(epilogue, (view) => show(view, mix)),
      };
      attention(around.schedule, withSharedHeads(spec, [keys, values]));
    },
  };
}
