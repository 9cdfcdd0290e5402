/** Restates an op in another frame, from what its definition says of its axes. */
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, opName } from "../../src/graph/op.ts";
import type { AxisMap, AxisParameter } from "../../src/ops/axes.ts";
import { ifDetermined, known, type OpContext } from "../../src/ops/context.ts";
import type { Composer, Parameter, Parameters } from "../../src/ops/definition.ts";
import { gemmOf } from "../../src/ops/product/matmul.ts";
import { inputNamed } from "../../src/ops/signature.ts";
import {
  axisParametersOf,
  broadcastsAllInputs,
  definedAxesOf,
  isElementwise,
  movedInputs,
} from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { rearranged } from "./chains.ts";
import type { LayoutFrame } from "./frames.ts";

type NodeInputs = readonly (OutletId | undefined)[];

/** All that restating an op needs to know of a frame. */
type AxisPlaces = Pick<LayoutFrame, "rank" | "newRank" | "axis">;

export interface Restatement {
  /** The inputs that move to the frame: the first, unless this says otherwise. */
  readonly slots?: readonly number[];
  /** What changes among the attributes and the constant inputs. */
  readonly parameters?: Parameters;
  /** The axes of the input that the result lacks. */
  readonly dropped?: readonly number[];
  /** For an op that has to become others. */
  stage?(patch: Rewriter, inputs: NodeInputs): OutletId;
}

/** Whether the axes from `first` on are still the last, in the same order. */
const keepsTail = (frame: AxisPlaces, first: number) =>
  range(frame.rank).every((axis) => axis < first || frame.axis(axis) === axis + frame.newRank - frame.rank);

/** A parameter's value in the frame. Undetermined where it speaks of an axis that the frame regroups. */
function valueIn(frame: AxisPlaces, parameter: AxisParameter): number | number[] {
  const moved = (axis: number) => known(frame.axis(axis));
  if (parameter.kind === "axis") return moved(parameter.axis);
  if (parameter.kind === "axes") return parameter.axes.map(moved);
  if (parameter.kind === "tail") return known(keepsTail(frame, parameter.axis) ? moved(parameter.axis) : undefined);
  const { lists, neutral } = parameter;
  return lists.flatMap((entries) => {
    const result = new Array<number | undefined>(frame.newRank).fill(neutral);
    for (const [axis, entry] of entries.entries()) if (entry !== neutral) result[moved(axis)] = entry;
    return result.map(known);
  });
}

/** What changes among a node's parameters in the frame. Undetermined where the node cannot work there. */
export function parametersIn(frame: AxisPlaces, op: OpContext): Parameters {
  const { signature } = op.applied;
  const changes: Record<string, Parameter> = {};
  for (const parameter of known(axisParametersOf(op))) {
    const value = valueIn(frame, parameter);
    if (parameter.name === undefined) continue;
    // An input keeps its type, or takes that of the inputs which it must match, as a Slice's axes do.
    const variable = signature.inputs[inputNamed(signature, parameter.name)]?.variable;
    const peer = signature.inputs.findIndex((input, slot) => input.variable === variable && op.has(slot));
    const shape = typeof value === "number" ? [] : undefined;
    changes[parameter.name] = peer < 0 ? value : Tensor.from([value].flat(), shape, op.dtype(peer));
  }
  return changes;
}

/** The inputs that have the layout of input 0. Others are parameters, or weights. */
export function operandSlots(op: OpContext, map: AxisMap): number[] {
  const { op: type } = op.applied;
  const hasOtherPaths = map.some(({ inputs }) => inputs.some(({ slot }) => slot > 0));
  const takesAll = movedInputs(type) === "all" || broadcastsAllInputs(type) || (isElementwise(type) && hasOtherPaths);
  return takesAll ? range(op.inputCount) : [0];
}

/** A Gemm has only two axes, but a MatMul has any number. */
function gemmAsMatMul(op: OpContext, frame: LayoutFrame): Restatement | undefined {
  const { alpha, beta, transA, transB } = gemmOf(op);
  const addsRow = !op.has(2) || (beta === 1 && op.rank(2) < 2);
  if (transA || alpha !== 1 || !addsRow || frame.rank !== 2 || frame.newRank <= 2 || !keepsTail(frame, 1))
    return undefined;
  return {
    stage(patch, [x, w, bias]) {
      const product = patch.op("MatMul", [x, transB ? rearranged(patch, present(w), [{ perm: [1, 0] }]) : w]);
      return bias ? patch.op("Add", [product, bias]) : product;
    },
  };
}

function restate(node: Node, op: OpContext, frame: LayoutFrame): Restatement | undefined {
  if (isOp(node.op, "Gemm")) return gemmAsMatMul(op, frame);
  const parameters = parametersIn(frame, op);
  const outputs = node.outputs.map(({ fact }) => fact);
  const map = known(definedAxesOf(op, outputs));
  const slots = operandSlots(op, map);
  const rank = known(outputs[0].shape).length;
  if ((slots.length > 1 ? rank : op.rank(0)) !== frame.rank) return undefined;
  const axesWhere = (test: (path: AxisMap[number]) => boolean) =>
    map.filter(test).flatMap(({ inputs }) => inputs.flatMap(({ slot, axis }) => (slot === 0 ? [axis] : [])));
  const consumed = axesWhere((path) => path.outputs.length === 0);
  const dropped = rank < frame.rank ? consumed : [];
  // Runtimes are quickest with products of matrices.
  if (consumed.length > dropped.length && frame.newRank < Math.min(frame.rank, 2)) return undefined;
  if (dropped.length > 0 && frame.rank !== frame.newRank) return undefined;
  // Runtimes are sure to resample only the last two of four axes.
  const resampled = axesWhere(({ passage }) => passage.kind === "resample");
  if (resampled.some((axis) => frame.newRank !== 4 || known(frame.axis(axis)) < 2)) return undefined;
  return { slots, parameters, dropped };
}

/** Undefined where the node depends on what the frame changes. */
export function restatementOf(patch: Rewriter, node: Node, frame: LayoutFrame): Restatement | undefined {
  if (node.unsupported !== undefined || !node.op.deterministic || node.inputs.length === 0) return undefined;
  return ifDetermined(() => restate(node, patch.read(node), frame));
}

/** Stages a node's op on other inputs, with some of its parameters changed. */
export function restated(graph: Composer, node: Node, inputs: NodeInputs, changes: Parameters = {}): OutletId[] {
  const written = Object.fromEntries([...node.op.attributes].map(([name, { value }]) => [name, value as Parameter]));
  return graph.ops(opName(node.op), inputs, { ...written, ...changes }, node.outputs.length);
}
