import { Fact } from "../graph/fact.ts";
import { sequenceAt, sequenceLength } from "../tensor/sequence.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";

/** The longest sequence whose items get a fact each while an op is evaluated. */
const MAX_DESCRIBED_ITEMS = 8;

/**
 * The fact of a value that an op is evaluated on. Of a long sequence it tells only the type, as a loop may pass one on
 * in every turn. An op that needs the items reads them from the value.
 */
export function operandFact(value: Value): Fact {
  if (value instanceof Tensor || value.kind === "map") return Fact.of(value);
  if (value.kind === "optional") {
    const items = value.value ? [operandFact(value.value)] : [];
    return { kind: "optional", items, element: items[0] };
  }
  if (sequenceLength(value) <= MAX_DESCRIBED_ITEMS) return Fact.of(value);
  const first = sequenceAt(value, 0);
  return { kind: "sequence", element: first instanceof Tensor ? Fact.tensor(first.dtype) : undefined };
}
