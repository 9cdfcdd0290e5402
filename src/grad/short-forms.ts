/** The gradients that follow from the form of a definition, with no word from the op itself. */
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import { formulaOf } from "../ops/apply.ts";
import type { OpContext } from "../ops/context.ts";
import type { Backward, Definition, Flow, Gradients } from "../ops/definition.ts";
import { castTo } from "../ops/elementwise/operands.ts";
import { movedInputsOfNode } from "../ops/traits.ts";
import * as F from "../tensor/formula.ts";
import { Tensor } from "../tensor/tensor.ts";
import { derivative, writeFormula } from "./formula.ts";

function ofFormula(formula: F.Formula, op: OpContext, g: Backward, { inputs, outputs, dy }: Flow): Gradients {
  const given = inputs.filter(Boolean);
  const [seed, written] = [F.input(given.length, formula.dtype), new Map([[formula, outputs[0]]])];
  return inputs.map((input, slot) => () => {
    const change = derivative(formula, inputs.slice(0, slot).filter(Boolean).length, seed);
    if (!change) return g.filled(input, 0);
    return g.sumTo(castTo(g, writeFormula(g, change, [...given, dy], written), op.dtype(slot)), op.shape(slot));
  });
}

/** Runs the op on the positions of an input's elements, from 1, and adds each gradient where its element came from. */
function ofMoves(isMoved: (slot: number) => boolean, op: OpContext, g: Backward, { inputs, dy }: Flow): Gradients {
  const traced = (x: OutletId, slot: number) => {
    const end = g.op("Add", [g.op("Size", [x]), 1]);
    const positions = g.reshape(g.op("Range", [1, end, 1]), g.shape(x));
    const blanks = inputs.map((input, other) =>
      input && isMoved(other) ? g.op("Expand", [0, g.op("Shape", [input])]) : input,
    );
    const [origins, terms] = [g.again(blanks.with(slot, positions)), dy].map((y) =>
      g.reshape(y, [D.product(g.shape(dy))]),
    );
    const zeros = g.op("Expand", [Tensor.scalar(0, op.dtype(slot)), g.op("Unsqueeze", [end, [0]])]);
    const sums = g.op("ScatterElements", [zeros, origins, terms], { reduction: "add" });
    return g.op("Slice", [sums, [1], [Number.MAX_SAFE_INTEGER]]);
  };
  return inputs.map((x, slot) => (isMoved(slot) ? () => traced(x, slot) : undefined));
}

export function shortFormGradients(
  definition: Definition,
  op: OpContext,
  g: Backward,
  flow: Flow,
): Gradients | undefined {
  if (definition.reshape) return [() => flow.dy];
  if (definition.formula) return ofFormula(formulaOf(definition, op), op, g, flow);
  const moves = movedInputsOfNode(op);
  if (!moves || op.outputCount > 1) return undefined;
  return ofMoves((slot) => moves === "all" || moves.includes(slot), op, g, flow);
}
