/** Matrix products take their operands, and give their results, in more than one layout. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { equationOf } from "../../src/ops/product/equation.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { restated } from "./axes.ts";
import { rearranged } from "./chains.ts";
import { ifCheaper } from "./savings.ts";
import { inverse, permuted } from "./shuffle.ts";

/** The matrix of which a value is the transpose. A constant is better folded. */
function untransposed(patch: Rewriter, value: OutletId): OutletId | undefined {
  const maker = patch.maker(value, "Transpose");
  return maker && permOf(patch.read(maker))[0] === 1 && !patch.constantAt(maker.input()) ? maker.input() : undefined;
}

/** Runtimes fuse a MatMul with the DequantizeLinear of its operands. */
const isQuantised = (patch: Rewriter, operands: readonly OutletId[]) =>
  operands.some((operand) => patch.maker(operand, "DequantizeLinear"));

export const transposeInGemm = rule({
  name: "transpose-in-gemm",
  equation: "gemm(transpose(a), b) = gemm(a, b, transA=1), likewise for b, and for a MatMul of matrices",
  exact: true,
  on: ["Gemm", "MatMul"],
  rewrite(node, patch) {
    const operands = [node.input(0), node.input(1)];
    if (operands.some((operand) => patch.shape(operand).length !== 2)) return;
    const [a, b] = operands.map((operand) => untransposed(patch, operand));
    if (!a && !b) return;
    const [op, inputs] = [patch.read(node), [a ?? operands[0], b ?? operands[1]]];
    const flags = { transA: op.flag("transA") !== Boolean(a), transB: op.flag("transB") !== Boolean(b) };
    if (isOp(node.op, "Gemm")) return patch.replaceAll(node, restated(patch, node, [...inputs, node.inputs[2]], flags));
    if (op.dtype(0) !== "float32" || isQuantised(patch, inputs)) return;
    return patch.replace(node, patch.op("Gemm", inputs, flags));
  },
});

export const swapOperands = rule({
  name: "swap-operands",
  equation: "transpose(a × b) = transpose(b) × transpose(a), where Transposes then cancel",
  exact: false,
  onlyReordersSums: true,
  on: ["Transpose"],
  rewrite(node, patch) {
    const product = patch.producer(node, 0, "MatMul");
    if (!product || isQuantised(patch, product.sources())) return;
    const swap = (rank: number) => [...range(rank - 2), rank - 1, rank - 2];
    const [perm, ranks] = [permOf(patch.read(node)), product.sources().map((operand) => patch.shape(operand).length)];
    if (Math.min(...ranks) < 2 || swap(perm.length).some((axis, index) => axis !== perm[index])) return;
    const [a, b] = ranks.map((rank, slot) => rearranged(patch, product.input(slot), [{ perm: swap(rank) }]));
    // Runtimes pack a constant right operand once, so it stays there unless a second Transpose goes.
    if (patch.constantAt(product.input(1)) && !patch.producer(product, 0, "Transpose")) return;
    return ifCheaper(patch.replace(node, patch.op("MatMul", [b, a])));
  },
});

/** An Einsum that takes in the Transposes on its operands, and then permutes its result. */
function einsumWith(patch: Rewriter, node: Node, perm?: readonly number[]): OutletId | undefined {
  const op = patch.read(node);
  if (op.string("equation").includes("...")) return undefined;
  const { inputs, output } = equationOf(op);
  const makers = inputs.map((_, slot) => patch.producer(node, slot, "Transpose"));
  if (!perm && !makers.some(Boolean)) return undefined;
  const terms = makers.map((maker, slot) =>
    (maker ? permuted(inputs[slot], inverse(permOf(patch.read(maker)))) : inputs[slot]).join(""),
  );
  const equation = `${terms.join(",")}->${(perm ? permuted(output, perm) : output).join("")}`;
  const operands = makers.map((maker, slot) => maker?.input() ?? node.input(slot));
  return patch.op("Einsum", operands, { equation });
}

export const transposeInEinsum = rule({
  name: "transpose-in-einsum",
  equation: 'einsum("ij,jk->ik", transpose(a), b) = einsum("ji,jk->ik", a, b), and likewise for the result',
  exact: false,
  onlyReordersSums: true,
  on: ["Einsum", "Transpose"],
  rewrite(node, patch) {
    const einsum = isOp(node.op, "Einsum") ? node : patch.producer(node, 0, "Einsum");
    const result = einsum && einsumWith(patch, einsum, einsum === node ? undefined : permOf(patch.read(node)));
    return result && ifCheaper(patch.replace(node, result));
  },
});
