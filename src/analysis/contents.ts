/** Follows the contents of small tensors: constants exactly, and integers computed from sizes as dims. */
import * as D from "../dims/index.ts";
import { Fact, MAX_VALUES } from "../graph/fact.ts";
import { evaluateOutputs, formulaOf, isPrimitive } from "../ops/apply.ts";
import { type Application, concrete, ifDetermined, known, OpContext } from "../ops/context.ts";
import type { Definition } from "../ops/definition.ts";
import { isInteger } from "../tensor/dtype.ts";
import { range, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { formulaOnDims } from "./dim-formula.ts";

/** Analysis evaluates ops on constants of up to this many elements. Larger ones are left to the folding rule. */
const MAX_EVALUATED = 1024;

const countOf = (fact: Fact) => (fact.shape && D.isStatic(fact.shape) ? sizeOf(fact.shape) : Number.POSITIVE_INFINITY);

const isTracked = (fact: Fact) =>
  fact.dtype !== undefined && (isInteger(fact.dtype) || fact.dtype === "bool") && countOf(fact) <= MAX_VALUES;

/** Contents that have turned out to be plain numbers are a constant. */
function settle(fact: Fact): Fact {
  const { values, dtype, shape } = fact;
  if (!values || fact.constant) return fact;
  if (!dtype || !shape || countOf(fact) > MAX_VALUES) return { ...fact, values: undefined };
  return D.isStatic(values) ? Fact.of(Tensor.from(values, concrete(shape), dtype)) : fact;
}

function evaluated(definition: Definition, applied: Application, outputs: readonly Fact[]): Fact[] | undefined {
  const inputs = applied.inputs.filter((fact) => fact !== undefined);
  if (!applied.op.deterministic || !isPrimitive(definition)) return undefined;
  if (!inputs.every((fact) => fact.constant && countOf(fact) <= MAX_EVALUATED)) return undefined;
  if (!outputs.every((fact, slot) => !applied.outputs[slot] || countOf(fact) <= MAX_EVALUATED)) return undefined;
  const values = applied.inputs.map((fact) => fact?.constant?.tensor());
  const results = evaluateOutputs(definition, applied, values);
  return outputs.map((fact, slot) => (results[slot] instanceof Tensor ? Fact.of(results[slot]) : fact));
}

/** Numbers the elements of an input, from `pool.length` on, and adds their dims to the pool. */
function numbered(fact: Fact, pool: D.Dim[]): Tensor {
  const count = countOf(fact);
  const positions = range(count).map((i) => pool.length + i);
  pool.push(...(Fact.valuesOf(fact) ?? range(count).map(() => D.fresh("value"))));
  return Tensor.from(positions, concrete(known(fact.shape)), "int64");
}

/** An op that only rearranges elements does the same to their numbers. */
function moved(definition: Definition, applied: Application, data: readonly number[]): D.Dim[][] | undefined {
  const facts = data.map((slot) => applied.inputs[slot] ?? Fact.unknown);
  if (!facts.every(isTracked) || !facts.some(Fact.valuesOf)) return undefined;
  const pool: D.Dim[] = [];
  const values = applied.inputs.map(
    (fact, slot) => fact && (data.includes(slot) ? numbered(fact, pool) : known(fact.constant).tensor()),
  );
  return evaluateOutputs(definition, applied, values).map((positions) =>
    positions instanceof Tensor ? Array.from(positions.numbers(), (position) => pool[position]) : [],
  );
}

function computed(definition: Definition, applied: Application, output: Fact): D.Dim[][] | undefined {
  const op = new OpContext(applied);
  if (!op.facts().every(Fact.valuesOf)) return undefined;
  const formula = formulaOf(definition, op);
  const shape = concrete(known(output.shape));
  const pool: D.Dim[] = [];
  const positions = op.facts().map((fact) => numbered(fact, pool).broadcastTo(shape).numbers());
  const at = (i: number) => positions.map((input) => pool[input[i]]);
  return [range(sizeOf(shape)).map((i) => formulaOnDims(formula, at(i)) ?? D.fresh("value"))];
}

function dimsOut(definition: Definition, applied: Application, outputs: readonly Fact[]): D.Dim[][] | undefined {
  if (definition.formula) return computed(definition, applied, outputs[0]);
  const moves = definition.moves ?? (definition.reshape || definition.view ? [0] : undefined);
  return moves && moved(definition, applied, moves === "all" ? range(applied.inputs.length) : moves);
}

/** The outputs' facts, with their contents where those follow from the inputs'. */
export function withContents(definition: Definition, applied: Application, outputs: readonly Fact[]): Fact[] {
  if (outputs.every((fact) => fact.constant || fact.values)) return outputs.map(settle);
  const source = definition.reshape && applied.inputs[0]?.constant;
  const { shape } = outputs[0];
  if (source && shape && D.isStatic(shape)) return [Fact.constant(source.reshape(shape))];
  const constants = evaluated(definition, applied, outputs);
  if (constants) return constants;
  const values = outputs.every(isTracked) ? ifDetermined(() => dimsOut(definition, applied, outputs)) : undefined;
  return outputs.map((fact, slot) => settle(values ? { ...fact, values: values[slot] } : fact));
}
