import { describe, expect, test } from "vitest";
import { Analysis } from "../../../src/analysis/index.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { forEachIndex, offsetOf, sizeOf, stridesOf } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";

/** The sum over every value of every letter, for an equation that is spelled out in full. */
function bruteForce(equation, operands) {
  const [left, output] = equation.split("->");
  const terms = left.split(",").map((term) => [...term]);
  const sizes = new Map();
  for (const [slot, term] of terms.entries()) {
    for (const [axis, c] of term.entries()) if ((sizes.get(c) ?? 1) === 1) sizes.set(c, operands[slot].shape[axis]);
  }
  const [letters, shape] = [[...sizes.keys()], [...output].map((c) => sizes.get(c))];
  const sums = new Array(sizeOf(shape)).fill(0);
  forEachIndex([...sizes.values()], (index) => {
    const at = (term) => [...term].map((c) => index[letters.indexOf(c)]);
    const factors = operands.map((x, slot) => x.get(...at(terms[slot]).map((i, axis) => i % x.shape[axis])));
    sums[offsetOf(at(output), stridesOf(shape))] += factors.reduce((product, x) => product * Number(x), 1);
  });
  return Tensor.from(sums, shape, operands[0].dtype);
}

const tensorsOf = (shapes, dtype) =>
  shapes.split(",").map((digits, seed) => seededTensor([...digits].map(Number), { seed, dtype }));

describe("Einsum", () => {
  const cases = [
    ["ij,jk", "ij,jk->ik", "23,34"],
    [" b A ", "bA->Ab", "23"],
    ["ii", "ii->", "33"],
    ["ijii->ji", "ijii->ji", "2322"],
    ["i,j", "i,j->ij", "2,3"],
    ["i,i", "i,i->", "3,3"],
    [",i->i", ",i->i", ",3"],
    ["...ij,...jk", "abij,bjk->abik", "2123,332"],
    ["i...j->j...", "iabj->jab", "2342"],
    ["abcd,dcef->feba", "abcd,dcef->feba", "2323,3222"],
    ["bi,bj,ijk->kb", "bi,bj,ijk->kb", "23,24,342"],
    ["ij,jk->k", "ij,jk->k", "21,32"],
    ["abc,bcd->ad", "abc,bcd->ad", "202,023"],
  ];

  test.each(cases)("%s", (equation, spelled, shapes) => {
    const operands = tensorsOf(shapes);
    assertClose(runOp("Einsum", operands, { equation })[0], bruteForce(spelled, operands), { atol: 1e-5 });
  });

  test.each(cases)("%s, expanded before its sizes are known", (equation, spelled, shapes) => {
    const operands = tensorsOf(shapes);
    const inputs = operands.map(({ shape }, slot) => [slot, shape.map((_, axis) => `d${slot}_${axis}`)]);
    const model = buildModel(Object.fromEntries(inputs), (g, x) => g.op("Einsum", Object.values(x), { equation }));
    const { body } = new Analysis().expand(model.node(model.outputs[0].outlet.node), (outlet) => model.fact(outlet));
    assertClose(interpret(body, operands)[0], bruteForce(spelled, operands), { atol: 1e-5 });
  });

  test.each(["int8", "int64", "float16"])("keeps the type %s", (dtype) => {
    const operands = tensorsOf("23,32", dtype);
    assertClose(runOp("Einsum", operands, { equation: "ij,jk" })[0], bruteForce("ij,jk->ik", operands));
  });

  test.each([
    ["ii", "needs equal sizes, not 2 and 3"],
    ["ij,jk", "has 2 operands"],
    ["ijk", "must have 3 axes"],
    ["ij->k", "no operand has"],
    ["ij->ii", "repeats a letter"],
    ["i.j", "must be letters"],
  ])("refuses %s", (equation, message) => {
    expect(() => runOp("Einsum", tensorsOf("23"), { equation })).toThrow(message);
  });
});
