/** A large value that is only a step towards a small one, as in the small network that gives SwinV2 its biases. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { known } from "../../src/ops/context.ts";
import { isDequantiser } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import type { Weight } from "../../src/tensor/weight.ts";
import { storedAt } from "./affine.ts";
import { bytesOf, growsFile } from "./growth.ts";
import { computeOutputs } from "./recipes.ts";

const MAX_LENGTH = 8;

/** The bytes of a value that is computed on the way. */
const MAX_PASSING = 2 ** 25;

/** The only reader of a node's only output, if all else that it reads is stored. */
function nextStep(patch: Rewriter, node: Node): Node | undefined {
  if (node.outputs.length > 1 || !patch.isReadOnce(node.output())) return undefined;
  if (bytesOf([node.outputs[0].fact]) > MAX_PASSING) return undefined;
  const next = patch.node(node.outputs[0].successors[0].node);
  if (next.outputs.length > 1 || !next.op.deterministic || next.unsupported !== undefined || isDequantiser(next.op))
    return;
  return next.sources().every((source) => source === node.output() || storedAt(patch, source)) ? next : undefined;
}

/** The shortest chain from a node on constants whose result would not make the file grow. */
function shrinkingChain(patch: Rewriter, first: Node): Node[] | undefined {
  const chain = [first];
  for (let node = nextStep(patch, first); node && chain.length < MAX_LENGTH; node = nextStep(patch, node)) {
    chain.push(node);
    if (!growsFile(patch.model, chain, [node.outputs[0].fact])) return chain;
  }
  return undefined;
}

/** Folds a node together with the readers that make its result small again. */
export function foldChain(patch: Rewriter, first: Node): Rewriter | undefined {
  const chain = shrinkingChain(patch, first);
  if (!chain) return undefined;
  const results = new Map<OutletId, Weight>();
  const weightAt = (outlet: OutletId) => known(results.get(outlet) ?? patch.constantAt(outlet));
  for (const node of chain) {
    results.set(node.output(), known(computeOutputs(patch.model, node, patch.sweep.analysis, weightAt)?.[0]));
  }
  const result = chain[chain.length - 1].output();
  return patch.shunt(result, patch.constant(weightAt(result)));
}
