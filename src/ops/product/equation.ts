/** Reads an Einsum's equation against its operands. */
import type * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import { range } from "../../tensor/shape.ts";
import type { OpContext } from "../context.ts";

/** A label for each axis: its letter, or for an axis of the ellipsis, its place from the end as a number. */
export interface EinsumEquation {
  readonly inputs: readonly (readonly string[])[];
  readonly output: readonly string[];
  /** Sizes of one label broadcast between operands. */
  readonly sizes: ReadonlyMap<string, D.Dim>;
}

const ELLIPSIS = "...";
const TERM = /^[a-z]*(\.\.\.)?[a-z]*$/i;

const lettersOf = (term: string) => [...term.replace(ELLIPSIS, "")];

/** A term's labels, where its ellipsis stands for `count` axes. */
function labelsOf(term: string, count: number): string[] {
  const [before, after] = term.split(ELLIPSIS);
  return after === undefined ? [...before] : [...before, ...range(count).map(String).reverse(), ...after];
}

function sizesOf(op: OpContext, inputs: EinsumEquation["inputs"]): Map<string, D.Dim> {
  const sizes = new Map<string, D.Dim>();
  for (const [slot, labels] of inputs.entries()) {
    const shape = op.shape(slot, labels.length);
    for (const [axis, label] of labels.entries()) {
      const complaint = (a: string, b: string) => `the diagonal ${label}${label} needs equal sizes, not ${a} and ${b}`;
      const size = op.equal(shape[labels.indexOf(label)], shape[axis], complaint);
      sizes.set(label, op.broadcast([sizes.get(label) ?? 1], [size])[0]);
    }
  }
  return sizes;
}

export function equationOf(op: OpContext): EinsumEquation {
  const text = op.string("equation");
  const fail = (why: string) => op.fail(`the equation ${quote(text)} ${why}`);
  const [left, ...right] = text.replace(/\s/g, "").split("->");
  const terms = left.split(",");
  if (right.length > 1 || ![...terms, ...right].every((term) => TERM.test(term))) {
    fail('must be letters, with at most one "..." in each term, as in "...ij,jk->...ik"');
  }
  if (terms.length !== op.inputCount) fail(`has ${terms.length} operands, but there are ${op.inputCount} inputs`);
  const hidden = terms.map((term, slot) => (term.includes(ELLIPSIS) ? op.rank(slot) - lettersOf(term).length : 0));
  const inputs = terms.map((term, slot) => labelsOf(term, Math.max(hidden[slot], 0)));
  const letters = terms.flatMap(lettersOf);
  const once = letters.filter((letter) => letters.indexOf(letter) === letters.lastIndexOf(letter));
  const output = labelsOf(right[0] ?? ELLIPSIS + once.sort().join(""), Math.max(0, ...hidden));
  const sizes = sizesOf(op, inputs);
  if (new Set(output).size < output.length) fail("repeats a letter in its output");
  if (!output.every((label) => sizes.has(label))) fail("has a letter in its output that no operand has");
  return { inputs, output, sizes };
}
