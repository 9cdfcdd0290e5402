/** A rotary embedding negates half of each query and key. The sines, which all of them share, can carry that sign. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete, ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { ifCheaper, MAX_READERS } from "../layout/savings.ts";

/** The most signs that are worth storing. */
const MAX_SIGNS = 1024;

/** concat(parts) · signs · factor */
interface SignedProduct {
  readonly product: Node;
  readonly concat: Node;
  readonly parts: readonly OutletId[];
  readonly signs: readonly number[];
  /** How many axes follow the Concat's. */
  readonly inner: number;
}

function signedProduct(patch: Rewriter, product: Node, factor: OutletId): SignedProduct | undefined {
  const joined = isOp(product.op, "Mul") ? product.sources().find((source) => source !== factor) : undefined;
  const concat = joined && patch.isReadOnce(joined) ? patch.node(joined.node) : undefined;
  if (!concat || !isOp(concat.op, "Concat") || concat.unsupported !== undefined) return undefined;
  const negations = concat.sources().map((part) => (patch.isReadOnce(part) ? patch.maker(part, "Neg") : undefined));
  if (!negations.some(Boolean)) return undefined;
  const op = patch.read(concat);
  const axis = op.axis(op.int("axis"), op.rank(0));
  const [sizes, inner] = [concrete(concat.sources().map((part) => patch.shape(part)[axis])), op.rank(0) - 1 - axis];
  const size = D.sum(sizes);
  if (size !== patch.shape(factor).at(-1 - inner) || !D.knownAtMost(size, MAX_SIGNS)) return undefined;
  const signs = sizes.flatMap((count, slot) => new Array<number>(count).fill(negations[slot] ? -1 : 1));
  const parts = concat.sources().map((part, slot) => negations[slot]?.input() ?? part);
  return { product, concat, parts, signs, inner };
}

/** The products with `factor`, among its first `count` readers, that have the same signs as `like`. */
function alike(patch: Rewriter, factor: OutletId, like: SignedProduct, count?: number): SignedProduct[] {
  const readers = patch.outlet(factor).successors.slice(0, count);
  return readers
    .flatMap(({ node }) => ifDetermined(() => signedProduct(patch, patch.node(node), factor)) ?? [])
    .filter(({ signs, inner }) => inner === like.inner && signs.every((sign, i) => sign === like.signs[i]));
}

export const shareSigns = rule({
  name: "share-signs",
  equation: "concat(neg(a), b)·s = concat(a, b)·(s·[-1, …, 1, …]), where several such products share s",
  exact: true,
  on: ["Mul"],
  rewrite(node, patch) {
    for (const factor of node.sources()) {
      const own = signedProduct(patch, node, factor);
      if (!own || alike(patch, factor, own, MAX_READERS).length < 2) continue;
      const shape = [own.signs.length, ...new Array<number>(own.inner).fill(1)];
      const signed = patch.op("Mul", [factor, Tensor.from(own.signs, shape, patch.dtype(factor))]);
      for (const { product, concat, parts } of alike(patch, factor, own)) {
        patch.replaceAll(product, patch.copy(product, [patch.copy(concat, parts)[0], signed]));
      }
      return ifCheaper(patch);
    }
    return undefined;
  },
});
