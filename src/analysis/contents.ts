/** Follows the contents of small tensors: constants exactly, and numbers computed from sizes as dims or ratios. */

import * as D from "../dims/index.ts";
import { Fact, MAX_VALUES, type Ratio, type Ratios } from "../graph/fact.ts";
import { MAX_FOLD_WORK } from "../limits.ts";
import { evaluateInferred, evaluateOutputs, formulaOf, isPrimitive } from "../ops/apply.ts";
import { type Application, concrete, ifDetermined, known, type OpContext } from "../ops/context.ts";
import type { Definition } from "../ops/definition.ts";
import { EXACT_BELOW, mayRelyOn, ratiosOf, withRatios } from "../ops/ratios.ts";
import { movedInputsOfNode } from "../ops/traits.ts";
import { isFloat, isInteger } from "../tensor/dtype.ts";
import { range, sizeOf, spanOf } from "../tensor/shape.ts";
import { mapElements, Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { formulaOnRatios } from "./dim-formula.ts";

/** Analysis evaluates ops on constants of up to this many elements. Larger ones are left to the folding rule. */
const MAX_EVALUATED = 1024;

/** Infinite for a tensor that is empty, but whose other axes would take long to walk. */
const countOf = ({ shape }: Fact) =>
  shape && D.isStatic(shape) && spanOf(shape) <= MAX_FOLD_WORK ? sizeOf(shape) : Number.POSITIVE_INFINITY;

const isTracked = (fact: Fact) =>
  fact.dtype !== undefined &&
  (isInteger(fact.dtype) || fact.dtype === "bool" || fact.dtype in EXACT_BELOW) &&
  countOf(fact) <= MAX_VALUES;

/** Turns the fact into a constant if its contents are all plain numbers. */
export function settle(fact: Fact): Fact {
  const { values, dtype, shape } = fact;
  if (!values || fact.constant) return fact;
  if (!dtype || !shape || countOf(fact) > MAX_VALUES) return { ...fact, values: undefined };
  return D.isStatic(values) ? Fact.of(Tensor.from(values, concrete(shape), dtype)) : fact;
}

function evaluated(definition: Definition, op: OpContext, outputs: readonly Fact[]): Fact[] | undefined {
  const { applied } = op;
  const inputs = applied.inputs.filter((fact) => fact !== undefined);
  if (!applied.op.deterministic || !isPrimitive(definition) || definition.evaluateWithBodies) return undefined;
  if (!inputs.every((fact) => fact.constant && countOf(fact) <= MAX_EVALUATED)) return undefined;
  if (!outputs.every((fact, slot) => !applied.outputs[slot] || countOf(fact) <= MAX_EVALUATED)) return undefined;
  if (Number(ifDetermined(() => definition.flops?.(op, outputs))) > MAX_FOLD_WORK) return undefined;
  const values = applied.inputs.map((fact) => fact?.constant?.tensor());
  const results = evaluateInferred(definition, applied, values, outputs);
  return outputs.map((fact, slot) => (results[slot] instanceof Tensor ? Fact.of(results[slot]) : fact));
}

type Pool = (Ratio | undefined)[];

/** Numbers the elements of an input, from `pool.length` on, and adds them to the pool. */
function numbered(fact: Fact, pool: Pool): Tensor {
  const ratios = ratiosOf(fact);
  const positions = range(countOf(fact)).map((i) => pool.push(ratios?.[i]) - 1);
  return Tensor.from(positions, concrete(known(fact.shape)), "int64");
}

/** Follows an op that only rearranges elements, by running it on the elements' positions in a pool. */
function moved(definition: Definition, applied: Application, data: ReadonlySet<number>): Ratios[] | undefined {
  const facts = Array.from(data, (slot) => applied.inputs[slot] ?? Fact.unknown);
  const tensors = facts.flatMap((fact) => fact.items ?? fact);
  if (!tensors.every(isTracked) || !tensors.some(ratiosOf)) return undefined;
  const pool: Pool = [];
  const positionsOf = (fact: Fact): Value =>
    fact.items
      ? { kind: "sequence", dtype: "int64", items: fact.items.map((item) => numbered(item, pool)) }
      : numbered(fact, pool);
  const values = applied.inputs.map(
    (fact, slot) => fact && (data.has(slot) ? positionsOf(fact) : known(fact.constant).tensor()),
  );
  return evaluateOutputs(definition, applied, values).map((positions) =>
    positions instanceof Tensor ? mapElements(positions.numbers(), (position) => pool[position]) : [],
  );
}

function computed(definition: Definition, op: OpContext, output: Fact): Ratios[] | undefined {
  if (op.inputCount > MAX_VALUES || !op.facts().every(ratiosOf)) return undefined;
  const formula = formulaOf(definition, op);
  const shape = concrete(known(output.shape));
  const pool: Pool = [];
  const positions = op.facts().map((fact) => numbered(fact, pool).broadcastTo(shape).numbers());
  const at = (i: number) => positions.map((input) => pool[input[i]]);
  return [range(sizeOf(shape)).map((i) => formulaOnRatios(formula, at(i)))];
}

function ratiosOut(definition: Definition, op: OpContext, outputs: readonly Fact[]): Ratios[] | undefined {
  if (definition.formula) return computed(definition, op, outputs[0]);
  const input = op.applied.inputs[0];
  if (definition.reshape && input) {
    const ratios = isTracked(input) ? ratiosOf(input) : undefined;
    return ratios && [ratios];
  }
  const moves = movedInputsOfNode(op);
  return moves && moved(definition, op.applied, new Set(moves === "all" ? range(op.inputCount) : moves));
}

/** Floats keep their preconditions. An integer is known only if its preconditions can be assumed. */
function filled(op: OpContext, fact: Fact, ratios: Ratios): Fact {
  if (fact.dtype && isFloat(fact.dtype)) return withRatios(fact, ratios);
  const values = ratios.map((ratio) => (ratio && mayRelyOn(op, ratio) ? ratio.top : D.fresh("value")));
  return settle({ ...fact, values });
}

/** The outputs' facts, with their contents where those follow from the inputs'. `op` gains what that requires. */
export function withContents(definition: Definition, op: OpContext, outputs: readonly Fact[]): Fact[] {
  if (outputs.every((fact) => fact.constant || fact.values)) return outputs.map(settle);
  const source = definition.reshape && op.applied.inputs[0]?.constant;
  const { shape } = outputs[0];
  if (source && shape && D.isStatic(shape)) return [Fact.constant(source.reshape(shape))];
  const constants = evaluated(definition, op, outputs);
  if (constants) return constants;
  const ratios = outputs.every(isTracked) ? ifDetermined(() => ratiosOut(definition, op, outputs)) : undefined;
  return outputs.map((fact, slot) => (ratios ? filled(op, fact, ratios[slot]) : settle(fact)));
}
