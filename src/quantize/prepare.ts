/** What happens to a model before a form gets it: the refusals, and the move to an opset that the form can write. */
import { irVersionFor } from "../../passes/upgrade/ir-version.ts";
import { moveOpsets } from "../../passes/upgrade/move.ts";
import { inlineCalls } from "../../passes/upgrade/unify.ts";
import { InputError, printable, quote, UnsupportedError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, isStructural, opName, storedValue } from "../graph/op.ts";
import { definitionOf } from "../ops/registry.ts";
import { isDequantiser } from "../ops/traits.ts";
import { tensorFromBytes } from "../tensor/bytes.ts";
import { DTYPES, isFloat, isInteger } from "../tensor/dtype.ts";
import type { Weight } from "../tensor/weight.ts";
import type { Site } from "./form.ts";
import { sitesOf } from "./sites.ts";

/** The oldest opset to which a model is moved, and the oldest in which every older op can be written. */
const OLDEST_TARGET = 13;
const SURE_TARGET = 18;

function hasNaN(weight: Weight): boolean {
  const { dtype } = weight;
  for (const bytes of weight.chunks()) {
    const count = Math.floor((8 * bytes.length) / DTYPES[dtype].bits);
    if (tensorFromBytes(dtype, [count], bytes).numbers().includes(Number.NaN)) return true;
  }
  return false;
}

/** A lone NaN is no weight, but a value that the model gives on purpose, such as for missing data. */
export function refuseNaNWeights(model: Model): void {
  for (const { node } of [model, ...model.functions.map(({ body }) => body)].flatMap(sitesOf)) {
    for (const { kind, value } of node.op.attributes.values()) {
      if (kind !== "tensor" || !isFloat(value.weight.dtype) || value.weight.size < 2 || !hasNaN(value.weight)) continue;
      const name = node.outputs[0].name ?? node.label;
      throw new InputError(
        `the weight ${quote(name)} holds NaN, so the model cannot be quantised; export it from a sound checkpoint`,
        { kind: "weight", tensor: name },
      );
    }
  }
}

/** A model may dequantise its own input, such as an image, and still have float layers. */
function isQuantised({ graph, node }: Site): boolean {
  if (isDequantiser(node.op)) return !isStructural(graph.node(node.input().node).op, "Input");
  const readsNarrowWeight = node.inputs.some((source) => {
    const weight = source && graph.fact(source).constant;
    return weight && isInteger(weight.dtype) && DTYPES[weight.dtype].bits <= 8;
  });
  return readsNarrowWeight && definitionOf(node.op)?.flops !== undefined;
}

/** The model is analysed, and has no calls of functions. */
export function refuseQuantised(model: Model): void {
  const { node } = sitesOf(model).find(isQuantised) ?? {};
  if (!node) return;
  throw new InputError(
    `the model is already quantised: its node ${quote(node.label)} is a ${printable(opName(node.op))}\n` +
      "  quantise the float model that it was made from",
  );
}

/** The refusal of a model in which a form has found no layer. The notes may say why. */
export function nothingToQuantise(model: Model, to: string, isRestricted: boolean, notes: readonly string[]): Error {
  const isDone = sitesOf(model).some(({ node }) => storedValue(node.op)?.weight.dtype === to);
  const reason = isRestricted
    ? `${to} can take no layer among the chosen nodes`
    : isDone
      ? `the model is already in ${to}`
      : `${to} can take no layer in the model`;
  return new InputError([`there is nothing to quantise: ${reason}`, ...notes].join("\n  "));
}

/**
 * Inlines the functions that the optimiser has left, which are in other opsets than the model, and raises the standard
 * opset to `wanted` if it is older. The model is analysed before and after.
 */
export function reachOpset(model: Model, wanted: number): void {
  const own = model.opsets.get("") ?? 0;
  const hadFunctions = model.functions.length > 0;
  if (own >= wanted && !hadFunctions) return;
  inlineCalls(model);
  const opsets = new Map(model.opsets);
  for (const { op } of graphsOf(model).flatMap((graph) => graph.order())) {
    if (!isStructural(op)) opsets.set(op.domain, Math.max(op.version, opsets.get(op.domain) ?? 0));
  }
  const raiseTo = (target: number) => {
    moveOpsets(model, opsets.set("", target), "needed");
    model.irVersion = Math.max(model.irVersion, irVersionFor(target));
  };
  const target = Math.max(wanted, opsets.get("") ?? 0, OLDEST_TARGET);
  try {
    raiseTo(target);
  } catch (error) {
    if (!(error instanceof UnsupportedError) || target >= SURE_TARGET) throw error;
    raiseTo(SURE_TARGET);
  }
  model.compact().analyse();
}
