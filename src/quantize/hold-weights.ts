/** A computed weight is computed anew each time that it is read, and measuring reads it on every run. */
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, initializerOp, isStructural, storedValue } from "../graph/op.ts";
import { progress, quietly } from "../progress.ts";
import { Weight } from "../tensor/weight.ts";

const MAX_HELD_BYTES = 2 ** 27;

/** A weight up to this size keeps its own elements. */
const MAX_SMALL_ELEMENTS = 4096;

/** Computes the weights of a model that are recipes, and keeps their bytes, up to a limit on the total. */
export function holdWeights(model: Model): void {
  const computed = graphsOf(model)
    .flatMap(({ nodes }) => nodes)
    .flatMap((node) => {
      const stored = isStructural(node.op, "Initializer") ? storedValue(node.op) : undefined;
      if (!stored || stored.sparse || stored.weight.isStored) return [];
      return stored.weight.dtype !== "string" && stored.weight.size > MAX_SMALL_ELEMENTS ? [{ node, stored }] : [];
    });
  const held = new Map<object, Weight>();
  let room = MAX_HELD_BYTES;
  for (const [index, { node, stored }] of computed.entries()) {
    const { weight } = stored;
    if (!held.has(weight.contents) && weight.byteLength <= room) {
      progress("computing weights", index / computed.length);
      room -= weight.byteLength;
      held.set(weight.contents, inMemory(weight));
    }
    const replacement = held.get(weight.contents)?.reshape(weight.shape);
    if (!replacement) continue;
    node.op = initializerOp({ ...stored, weight: replacement });
    node.outputs[0].fact = Fact.constant(replacement);
  }
}

function inMemory(weight: Weight): Weight {
  const bytes = quietly(() => weight.read());
  return Weight.ofBytes(weight.dtype, weight.shape, (offset, length) => bytes.subarray(offset, offset + length));
}
