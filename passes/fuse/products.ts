/** Matrix products and convolutions that become one node. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { convWindowOf } from "../../src/ops/window/conv.ts";
import { named, op } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { affineOf, at, type Channels, scales } from "../fold/affine.ts";
import { channelCount } from "../fold/filters.ts";
import { biasOf, isOwnWeight, type Linear, linearOf } from "../fold/layers.ts";
import { FUSED_TYPES, fusion } from "./fusion.ts";

export const fuseGemm = fusion({
  name: "fuse-gemm",
  equation: "a × b + c = gemm(a, b, c), for matrices",
  on: ["Add"],
  pattern: op("Add", named("product", op("MatMul", named("a"), named("b"))), named("c")),
  build(m, patch) {
    const [a, b, c, product] = ["a", "b", "c", "product"].map((name) => m.value(name));
    if ([a, b].some((x) => patch.shape(x).length !== 2 || patch.maker(x, "DequantizeLinear"))) return;
    if (c === product || !D.knownAtMost(1, patch.shape(b)[0])) return;
    const fits = D.sameDims(patch.shape(product), patch.shape(m.covered[0].output()));
    return fits ? patch.op("Gemm", [a, b, c]) : undefined;
  },
});

/** The readers of a value with more than this are not searched, which keeps the cost linear. */
const MAX_READERS = 16;

/** A layer, with the Add that is a MatMul's bias. */
interface Sibling extends Linear {
  readonly last: Node;
  readonly bias: Channels;
  /** Equal for layers that differ only in their output channels. */
  readonly kind: string;
}

const readersOf = (patch: Rewriter, outlet: OutletId) =>
  patch.outlet(outlet).successors.map(({ node }) => patch.node(node));

function siblingOf(node: Node, patch: Rewriter): Sibling | undefined {
  const [layer, bias] = [linearOf(node, patch), biasOf(node, patch)];
  if (!layer || !bias || layer.filter.groups > 1 || !isOwnWeight(patch, node.input(1))) return undefined;
  const readers = readersOf(patch, node.output());
  if (isOp(node.op, "Conv")) {
    // Runtimes fuse a Conv with the arithmetic after it, in a blocked layout. A Split would end both.
    if (!readers.every(({ op }) => isOp(op, "Reshape", "Flatten", "Transpose"))) return undefined;
    const { kernel, strides, dilations, padsBefore, padsAfter } = convWindowOf(patch.read(node));
    const kind = [...kernel, ...strides, ...dilations, ...padsBefore, ...padsAfter].map(D.keyOf).join();
    return { ...layer, last: node, bias, kind };
  }
  const next = isOp(node.op, "MatMul") && patch.isReadOnce(node.output()) && affineOf(readers[0], patch)?.map;
  const isBias = next && !scales(next) && layer.axis === (next.axis ?? layer.axis);
  return {
    ...layer,
    kind: layer.filter.rows,
    ...(isBias ? { last: readers[0], bias: next.shift } : { last: node, bias }),
  };
}

export const mergeSiblings = rule({
  name: "merge-siblings",
  equation: "x × a, x × b, … = split(x × concat(a, b, …)), with their biases; likewise for Conv",
  exact: false,
  onlyReordersSums: true,
  on: ["MatMul", "Gemm", "Conv"],
  rewrite(node, patch) {
    const x = node.input();
    const { length } = patch.outlet(x).successors;
    if (length < 2 || length > MAX_READERS || !FUSED_TYPES.includes(patch.dtype(x))) return;
    const first = siblingOf(node, patch);
    if (!first) return;
    const siblings = [...new Set(readersOf(patch, x))]
      .filter((reader) => isOp(reader.op, node.op.type) && reader.input() === x)
      .sort((a, b) => a.id - b.id)
      .flatMap((reader) => siblingOf(reader, patch) ?? [])
      .filter(({ kind }) => kind === first.kind);
    const adds = siblings.filter((sibling) => sibling.last !== sibling.node).length;
    if (siblings.length + adds <= 2 + Math.min(adds, 1)) return;

    const split = siblings.map(({ filter }) => channelCount(filter, "output"));
    const weights = siblings.map((sibling) => sibling.node.input(1));
    const weight = patch.op("Concat", weights, { axis: first.filter.rows === "output" ? 0 : 1 });
    const biases = siblings.flatMap(({ bias }, index) => range(split[index]).map((channel) => at(bias, channel)));
    const bias = patch.constant(Tensor.from(biases, undefined, patch.dtype(x)));
    const [product] = patch.copy(node, siblings.some((s) => s.node.inputs[2]) ? [x, weight, bias] : [x, weight]);
    const whole = adds > 0 ? patch.op("Add", [product, bias]) : product;
    const parts = patch.ops("Split", [whole], { axis: first.axis, split }, siblings.length);
    for (const [index, { last }] of siblings.entries()) patch.replace(last, parts[index]);
    return patch;
  },
});
