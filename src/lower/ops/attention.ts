import { isAbrupt } from "../../analysis/sensitivity.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import type { View } from "../../plan/buffers.ts";
import type { AttentionSpec, Epilogue } from "../../plan/kernel-calls.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import type { LoweringContext } from "../context.ts";
import { type Attention, batchOf, shapeOf, splitInto } from "../fuse/attention.ts";
import { type Group, nodesOf } from "../fuse/groups.ts";
import { formulaOfGroup } from "../group-formula.ts";
import { type Producer, rearranged } from "../lowering.ts";

/** A factor between this and its reciprocal can move across a product without making it overflow or underflow. */
const MAX_SCALE = 2 ** 12;

/**
 * If a value is x·s for a scalar s, and would take a pass of its own, returns x and s. The plan drops that pass once
 * nothing reads it.
 */
function unscaled({ model, fusions }: LoweringContext, outlet: OutletId): [OutletId, number] {
  const { groups, bridges } = fusions;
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

/**
 * Whether the ops on the scores include a threshold or the like, whose input must be rounded exactly as in the graph.
 */
function isSensitive({ sensitivities }: LoweringContext, scores: Required<Group>): boolean {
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
function originalOf({ model, roles, values }: LoweringContext, outlet: OutletId): View | undefined {
  const { buffer } = values.view(outlet);
  for (
    let node = model.node(outlet.node);
    isOp(node.op, "Reshape", "Transpose");
    node = model.node(node.input().node)
  ) {
    if (roles.get(node)?.role !== "planned") break;
    const input = values.view(node.input());
    if (input.buffer !== buffer) return isOp(node.op, "Reshape") ? input : undefined;
  }
  return undefined;
}

/** Splits the axis of heads, which precedes the matrices, into runs of `size` heads. */
function inRuns(view: View, size: number): View {
  const axis = view.shape.length - 3;
  return {
    ...view,
    shape: view.shape.toSpliced(axis, 1, D.floorDiv(view.shape[axis], size), size),
    strides: view.strides.toSpliced(axis, 1, D.mul(view.strides[axis], size), view.strides[axis]),
  };
}

/** Turns a view that covers a whole row-major copy into the same view of the original. */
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
interface KeysOrValues {
  readonly view: View;
  readonly original?: View;
}

const repeatsIn = ({ shape, strides }: View) => shape.findLast((extent, axis) => extent !== 1 && strides[axis] === 0);

/** Heads that share keys and values get them by a stride of 0, in place of the copies that the graph makes. */
function withSharedHeads(spec: AttentionSpec, sources: readonly KeysOrValues[]): AttentionSpec {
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

export function lowerAttention(context: LoweringContext, found: Attention): Producer {
  const { model } = context;
  const { mix, batch } = found;
  const product = found.scores.head;
  const [queryCount, keyCount] = shapeOf(model, mix.input(0)).slice(-2);
  const [features] = shapeOf(model, product.input(0)).slice(-1);
  /** An operand or the output of a node, with the batch axes that the kernel runs over. */
  function show(view: View, node: Node): View {
    if (!batch) return view;
    const own = batchOf(model, node);
    const matrix = [1, 1, ...view.shape].slice(-2);
    const parts = [...present(splitInto(own, batch)), ...matrix.map((extent) => [extent])];
    return D.splitLayout(D.broadcastLayout(view, [...own, ...matrix]), parts);
  }
  const frame = batch && { shape: [...batch, queryCount, keyCount], show };

  const keepsScales = isSensitive(context, found.scores);
  const [[q, queryScale], [k, keyScale]] = product
    .sources()
    .map((x): [OutletId, number] => (keepsScales ? [x, 1] : unscaled(context, x)));
  const v = mix.input(1);
  const scale = queryScale * keyScale;
  const scores = formulaOfGroup(context, found.scores, (sum) => (scale === 1 ? sum : F.mul(sum, scale)), frame);
  const weights = formulaOfGroup(context, found.weights, undefined, frame);
  const queries = show(context.values.view(q), product);
  const sourceOf = (x: OutletId, reader: Node) => ({
    view: show(context.values.view(x), reader),
    original: originalOf(context, x),
  });
  const keys = sourceOf(k, product);
  const values = sourceOf(v, mix);
  return {
    uses: ["attention"],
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
      context.plan.add({ kind: "attention", ...withSharedHeads(spec, [keys, values]) });
    },
  };
}
