/** Einsum, as diagonals, sums and one matrix product for each further operand. */

import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { OutletId } from "../../graph/ids.ts";
import { DTYPES, isFloat } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { labelled, WHOLE } from "../axes.ts";
import { known, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { equationOf } from "./equation.ts";

type Labels = readonly string[];

interface EinsumOperand {
  readonly value: OutletId;
  readonly labels: Labels;
}

/** A size that is known, or a vector of one element that computes it. */
type Size = number | OutletId;

const asTerm = (size: Size) => (size instanceof OutletId ? size : [size]);
const areKnown = (sizes: readonly Size[]): sizes is number[] => sizes.every((size) => typeof size === "number");

class Contraction {
  constructor(private readonly g: Composer) {}

  /** Takes the diagonal of each label that is repeated. */
  diagonals(x: EinsumOperand): EinsumOperand {
    const { g } = this;
    const label = x.labels.find((candidate, axis) => x.labels.indexOf(candidate) < axis);
    if (label === undefined) return x;
    const pair = [x.labels.indexOf(label), x.labels.lastIndexOf(label)];
    const others = range(x.labels.length).filter((axis) => !pair.includes(axis));
    const sizes = this.sizes(x, x.labels);
    const n = sizes[pair[0]];
    const moved = g.op("Transpose", [x.value], { perm: [...others, ...pair] });
    const flat = this.reshape(moved, [...others.map((axis) => sizes[axis]), this.product([n, n])]);
    const count = g.op("Squeeze", [asTerm(n)]);
    const indices = g.op("Mul", [g.op("Range", [0, count, 1]), g.op("Add", [count, 1])]);
    const labels = [...others.map((axis) => x.labels[axis]), label];
    return this.diagonals({ value: g.op("Gather", [flat, indices], { axis: -1 }), labels });
  }

  /** Sums over the labels that are not kept. */
  sum(x: EinsumOperand, kept: Labels): EinsumOperand {
    const axes = range(x.labels.length).filter((axis) => !kept.includes(x.labels[axis]));
    if (axes.length === 0) return x;
    const value = this.g.op("ReduceSum", [x.value], { axes, keepdims: false });
    return { value, labels: x.labels.filter((label) => kept.includes(label)) };
  }

  /** The operand with its axes in this order, and an axis of size 1 for each label that it lacks. */
  arrange(x: EinsumOperand, labels: Labels): OutletId {
    const perm = labels.map((label) => x.labels.indexOf(label)).filter((axis) => axis >= 0);
    const axes = range(labels.length).filter((axis) => !x.labels.includes(labels[axis]));
    const moved = perm.every((axis, i) => axis === i) ? x.value : this.g.op("Transpose", [x.value], { perm });
    return axes.length === 0 ? moved : this.g.op("Unsqueeze", [moved], { axes });
  }

  /** [...batch, rows, inner] × [...batch, inner, columns], where `inner` are the shared labels that are not kept. */
  multiply(a: EinsumOperand, b: EinsumOperand, kept: Labels): EinsumOperand {
    const shared = a.labels.filter((label) => b.labels.includes(label));
    const [batch, inner] = [true, false].map((keeps) => shared.filter((label) => kept.includes(label) === keeps));
    const [rows, columns] = [a, b].map(({ labels }) => labels.filter((label) => !shared.includes(label)));
    const labels = [...batch, ...rows, ...columns];
    if (inner.length === 0)
      return { value: this.g.op("Mul", [this.arrange(a, labels), this.arrange(b, labels)]), labels };
    const left = this.matrices(this.stretch(a, b, inner), batch, rows, inner);
    const right = this.matrices(this.stretch(b, a, inner), batch, inner, columns);
    const value = this.g.op("MatMul", [left, right]);
    if (rows.length === 1 && columns.length === 1) return { value, labels };
    const sizes = [...this.sizes({ value, labels }, batch), ...this.sizes(a, rows), ...this.sizes(b, columns)];
    return { value: this.reshape(value, sizes), labels };
  }

  private matrices(x: EinsumOperand, batch: Labels, rows: Labels, columns: Labels): OutletId {
    const value = this.arrange(x, [...batch, ...rows, ...columns]);
    if (rows.length === 1 && columns.length === 1) return value;
    const sides = [rows, columns].map((labels) => this.product(this.sizes(x, labels)));
    return this.reshape(value, [...this.sizes(x, batch), ...sides]);
  }

  /** Broadcasts these labels to the other operand's sizes, which MatMul does not do for its inner axis. */
  private stretch(x: EinsumOperand, other: EinsumOperand, labels: Labels): EinsumOperand {
    const mayGrow = (label: string) =>
      labels.includes(label) &&
      !D.equals(this.dim(x, label), this.dim(other, label)) &&
      !D.knownDifferent(this.dim(x, label), 1);
    if (!x.labels.some(mayGrow)) return x;
    const sizes = x.labels.flatMap((label) => (mayGrow(label) ? this.sizes(other, [label]) : 1));
    return { ...x, value: this.g.op("Expand", [x.value, this.vector(sizes)]) };
  }

  private dim(x: EinsumOperand, label: string): D.Dim {
    return known(this.g.fact(x.value).shape)[x.labels.indexOf(label)];
  }

  private sizes(x: EinsumOperand, labels: Labels): Size[] {
    return labels.map((label) => {
      const dim = this.dim(x, label);
      const start = x.labels.indexOf(label);
      return typeof dim === "number" ? dim : this.g.op("Shape", [x.value], { start, end: start + 1 });
    });
  }

  private product(sizes: readonly Size[]): Size {
    return areKnown(sizes) ? sizeOf(sizes) : sizes.reduce((a, b) => this.g.op("Mul", [asTerm(a), asTerm(b)]));
  }

  private vector(sizes: readonly Size[]): OutletId | number[] {
    return areKnown(sizes) ? sizes : this.g.op("Concat", sizes.map(asTerm), { axis: 0 });
  }

  private reshape(value: OutletId, sizes: readonly Size[]): OutletId {
    return this.g.op("Reshape", [value, this.vector(sizes)], { allowzero: true });
  }
}

function compose(op: OpContext, g: Composer, ...values: OutletId[]): OutletId[] {
  const { inputs, output } = equationOf(op);
  const dtype = op.dtype(0);
  // MatMul takes no small integers, and half floats would be rounded at every step.
  const wide = DTYPES[dtype].bits >= 32 ? undefined : DTYPES[isFloat(dtype) ? "float32" : "int32"].code;
  const steps = new Contraction(g);
  const operands = inputs.map((labels, slot) => {
    const value = wide ? g.op("Cast", [values[slot]], { to: wide }) : values[slot];
    return steps.sum(steps.diagonals({ value, labels }), [...output, ...inputs.toSpliced(slot, 1).flat()]);
  });
  const product = operands.reduce((a, b, slot) => steps.multiply(a, b, [...output, ...inputs.slice(slot + 1).flat()]));
  const y = steps.arrange(product, output);
  return [wide ? g.op("Cast", [y], { to: DTYPES[dtype].code }) : y];
}

export const einsums: Definition[] = [
  {
    type: "Einsum",
    // ONNX takes a letter's size from the first operand that has it, though a 1 there may broadcast.
    misleadsInference(op, shape) {
      const { inputs, output } = equationOf(op);
      return output.some((label, axis) => {
        const slot = inputs.findIndex((labels) => labels.includes(label));
        return /[a-z]/i.test(label) && op.shape(slot)[inputs[slot].indexOf(label)] === 1 && shape[axis] !== 1;
      });
    },
    sensitivity: "smooth",
    axes(op) {
      const { inputs, output } = equationOf(op);
      const isDiagonal = (label: string) => inputs.some((labels) => labels.indexOf(label) < labels.lastIndexOf(label));
      return labelled(inputs, [output], {
        passage: (label) => (isDiagonal(String(label)) ? WHOLE : undefined),
        broadcasts: "all",
      });
    },
    infer(op) {
      const { output, sizes } = equationOf(op);
      return [output.map((label) => present(sizes.get(label)))];
    },
    compose,
  },
];
