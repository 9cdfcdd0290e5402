/** Sequences as the ops read and make them, in facts and in values. */
import { Fact } from "../../graph/fact.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { describeValue, type Sequence } from "../../tensor/value.ts";
import type { EvalContext, OpContext } from "../context.ts";
import { commonTo, someItem } from "../control/join.ts";

/** The longest sequence whose items get a fact each. */
export const MAX_ITEMS = 1024;

/** A sequence of these items. `element` tells the type of an empty one. */
export const sequenceOfItems = (items: readonly Fact[], element?: Fact): Fact => ({
  kind: "sequence",
  element: items.length > 0 ? commonTo(items) : element,
  items,
});

export function sequenceFact(op: OpContext, slot = 0): Fact {
  const fact = op.fact(slot);
  if (fact.kind && fact.kind !== "sequence") op.fail(`input ${slot} must be a sequence, not ${Fact.format(fact)}`);
  return fact;
}

/** What holds for some one tensor of a sequence. */
export const someTensor = (sequence: Fact): Fact => ({ ...someItem(sequence), kind: "tensor" });

export function sequenceValue(op: EvalContext, slot = 0): Sequence {
  const value = op.value(slot);
  if (!(value instanceof Tensor) && value.kind === "sequence") return value;
  return op.fail(`input ${slot} must be a sequence, not ${describeValue(value)}`);
}
