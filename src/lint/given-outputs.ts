/** Finds outputs that a new model gives less of than an old one, although their types and ranks are as they were. */
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import { isOp } from "../graph/op.ts";
import { movesInput } from "../ops/traits.ts";
import { listNames } from "../suggest.ts";
import { range } from "../tensor/shape.ts";
import type { SizeAssignment } from "../verify/sizes.ts";
import type { AcceptedSizes } from "./accepted-sizes.ts";
import { atTensor, type Breach } from "./breach.ts";
import { followsFromInputs } from "./ports.ts";

/** The outlet whose elements an output holds, past the nodes that only move or cast them. */
function sourceOf(model: Model, output: OutletId): OutletId {
  let outlet = output;
  for (;;) {
    const node = model.node(outlet.node);
    const [first] = node.inputs;
    if (!first || !(movesInput(node.op, 0) || isOp(node.op, "Cast"))) return outlet;
    outlet = first;
  }
}

/** What an output chooses among: a number of indices, as after an ArgMax, or a classifier's labels. */
function choicesOf(model: Model, output: OutletId): number | string[] | undefined {
  const { node: id, slot } = sourceOf(model, output);
  const { op, inputs } = model.node(id);
  const labels = [...op.attributes].find(([name]) => name.startsWith("classlabels_"))?.[1].value;
  if (Array.isArray(labels) && slot === 0) return labels.map(String);
  const isTopK = isOp(op, "TopK") && slot === 1;
  if (!inputs[0] || !(isTopK || isOp(op, "ArgMax", "ArgMin"))) return undefined;
  const size = model.fact(inputs[0]).shape?.at(Number(op.attributes.get("axis")?.value ?? (isTopK ? -1 : 0)));
  return typeof size === "number" ? size : undefined;
}

function lostChoices(was: ReturnType<typeof choicesOf>, is: ReturnType<typeof choicesOf>): string | undefined {
  if (typeof was === "number" && typeof is === "number") {
    return is < was ? `chooses among ${is} indices, and chose among ${was}` : undefined;
  }
  if (!Array.isArray(was) || !Array.isArray(is)) return undefined;
  const kept = new Set(is);
  const lost = was.filter((label) => !kept.has(label));
  return lost.length > 0 ? `can no longer give the labels ${listNames(lost)}` : undefined;
}

/** Small sizes, and large ones at which a cap shows. */
const TRIED_SIZES = [
  ...range(128).map((size) => size + 1),
  ...range(13).flatMap((power) => [192 << power, 256 << power]),
];

/** Whether two formulas differ at some sizes at which both models run. */
function differ(
  was: D.Dim,
  is: D.Dim,
  accepted: AcceptedSizes,
  stillRuns: (sizes: SizeAssignment) => boolean,
): boolean {
  const keys = [was, is].flatMap(D.symbolsOf).map(({ key }) => key);
  if (D.equals(was, is) || ![was, is].every(followsFromInputs) || !keys.every((key) => accepted.usual.has(key)))
    return false;
  const isWitness = (sizes: SizeAssignment) =>
    Math.abs(D.evaluate(was, sizes) - D.evaluate(is, sizes)) > 0 && stillRuns(sizes);
  return keys.length === 0 || [...new Set(keys)].some((key) => accepted.find(key, TRIED_SIZES, isWitness));
}

/**
 * `model` has been analysed by `onOldShapes`. `accepted` are the sizes at which the old model runs, and `stillRuns` says
 * whether the new one does.
 */
export function* changedOutputs(
  old: Model,
  model: Model,
  accepted: AcceptedSizes,
  stillRuns: (sizes: SizeAssignment) => boolean,
): Iterable<Breach> {
  const outlets = new Map(model.outputs.map(({ name, outlet }) => [name, outlet]));
  for (const { name, outlet: before } of old.outputs) {
    const after = outlets.get(name);
    if (!after) continue;
    const loss = lostChoices(choicesOf(old, before), choicesOf(model, after));
    if (loss) yield { ...atTensor("output", name, loss), detail: loss };
    const was = old.fact(before).shape ?? [];
    const is = model.fact(after).shape ?? [];
    const isNowData = (axis: number) =>
      followsFromInputs(was[axis]) && D.symbolsOf(is[axis]).some(({ kind }) => kind === "data");
    const axis =
      is.length === was.length
        ? was.findIndex((dim, at) => isNowData(at) || differ(dim, is[at], accepted, stillRuns))
        : -1;
    if (axis < 0) continue;
    const size = isNowData(axis) ? "decided by data" : D.format(is[axis]);
    const complaint = printable(`changed the size of axis ${axis}: it was ${D.format(was[axis])}, and is ${size}`);
    yield { ...atTensor("output", name, complaint), detail: `axis ${axis}: ${size}` };
  }
}
