/** A computed weight is computed anew each time that it is read, and measuring reads it on every run. */
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, initializerOp, isStructural, storedValue } from "../graph/op.ts";
import { Weight } from "../tensor/weight.ts";

const MAX_HELD_BYTES = 2 ** 27;

/** A smaller weight keeps its own elements, or costs little to compute. */
const MIN_HELD_ELEMENTS = 4097;

/** Makes the computed weights of a model keep their bytes once they are read, up to a limit on the total. */
export function holdWeights(model: Model): void {
  const held = new Map<object, Weight>();
  let room = MAX_HELD_BYTES;
  for (const node of graphsOf(model).flatMap(({ nodes }) => nodes)) {
    const stored = isStructural(node.op, "Initializer") ? storedValue(node.op) : undefined;
    if (!stored || stored.sparse) continue;
    const { weight } = stored;
    if (weight.isStored || weight.dtype === "string" || weight.size < MIN_HELD_ELEMENTS) continue;
    let holder = held.get(weight.contents);
    if (!holder) {
      if (weight.byteLength > room) continue;
      room -= weight.byteLength;
      let bytes: Uint8Array | undefined;
      holder = Weight.ofBytes(weight.dtype, weight.shape, (offset, length) => {
        bytes ??= weight.read();
        return bytes.subarray(offset, offset + length);
      });
      held.set(weight.contents, holder);
    }
    const replacement = holder.reshape(weight.shape);
    node.op = initializerOp({ ...stored, weight: replacement });
    node.outputs[0].fact = Fact.constant(replacement);
  }
}
