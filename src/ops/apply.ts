/** Applies a definition: to facts, or to values. This is where the short forms get their meaning. */

import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import { Fact, type Requirement, withoutRatios } from "../graph/fact.ts";
import { checkLimit, MAX_RANK } from "../limits.ts";
import { isNarrow } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { checkSignature } from "./check.ts";
import {
  type Application,
  concrete,
  EvalContext,
  type InferBody,
  InferContext,
  ifDetermined,
  known,
  type OpContext,
  type Surroundings,
} from "./context.ts";
import type { Definition, Inferred } from "./definition.ts";
import { evaluateFormula } from "./formula/evaluate.ts";
import { operandFact } from "./operand-facts.ts";

/** An elementwise op's formula. Its inputs are numbered as in `op.facts()`, which skips omitted ones. */
export function formulaOf(definition: Definition, op: OpContext): F.Formula {
  let index = 0;
  const inputs = op.applied.inputs.map((fact) => fact && F.input(index++, known(fact.dtype)));
  if (definition.formulaOfList) return definition.formulaOfList(inputs as F.Formula[]);
  return present(definition.formula)(op, ...(inputs as F.Formula[]));
}

function inferShapes(definition: Definition, op: InferContext): readonly Inferred[] {
  if (definition.infer) return definition.infer(op);
  if (definition.formula) return [op.broadcastAll(op.facts().map(({ shape }) => known(shape)))];
  if (definition.reshape) return [definition.reshape(op)];
  return definition.view?.(op, D.denseLayout(op.shape(0))).map(({ shape }) => shape) ?? [];
}

const isShape = (inferred: Inferred): inferred is readonly D.Dim[] => Array.isArray(inferred);

/** The outputs' types and shapes. A composition is not expanded here, so it gives only what its signature does. */
export function inferOutputs(
  definition: Definition,
  applied: Application,
  inferBody: InferBody,
): { facts: Fact[]; requirements: Requirement[]; lapses: string[] } {
  const types = checkSignature(applied, definition.mixedTypes);
  const op = new InferContext(applied, inferBody);
  const dtypes = (definition.dtypes && ifDetermined(() => definition.dtypes?.(op))) ?? [];
  const inferred = ifDetermined(() => inferShapes(definition, op)) ?? [];
  const facts = types.map((type, slot): Fact => {
    const found = inferred[slot];
    checkLimit((isShape(found) ? found : found?.shape)?.length ?? 0, MAX_RANK, "the rank of its result");
    const dtype = dtypes[slot] ?? type.dtype;
    if (isShape(found)) return { kind: "tensor", dtype, shape: found };
    if (found?.kind && (found.kind !== "tensor" || found.constant)) return found;
    const own = found?.dtype ?? dtype;
    const kind = found?.shape || own ? "tensor" : (found?.kind ?? type.kind);
    // `infer` may hand on the fact of an input, whose contents need not be the output's.
    return { ...withoutRatios(found ?? Fact.unknown), kind, dtype: own };
  });
  return { facts, requirements: op.requirements, lapses: op.lapses };
}

/** Whether the op computes its outputs itself. Otherwise it is a composition, or has facts only. */
export const isPrimitive = ({ evaluate, evaluateWithBodies, formula, reshape, view }: Definition): boolean =>
  Boolean(evaluate ?? evaluateWithBodies ?? formula ?? reshape ?? view);

function compute(definition: Definition, op: EvalContext): readonly (Value | undefined)[] {
  if (definition.evaluate) return definition.evaluate(op);
  if (definition.formula) return [evaluateFormula(formulaOf(definition, op), op.tensors(), op.outputShape())];
  const input = op.tensor(0);
  if (definition.reshape) return [input.reshape(op.outputShape())];
  return present(definition.view)(op, input).map(
    ({ shape, strides, offset }) =>
      new Tensor(input.dtype, concrete(shape), input.storage, concrete(strides), concrete([offset])[0]),
  );
}

const noBody = (): never => {
  throw new Error("a body was reached without a way into it");
};

const ALONE: Surroundings = { inferBody: noBody, turns: [] };

/** Runs a primitive op that has no `evaluateWithBodies`. */
export function evaluateOutputs(
  definition: Definition,
  { op, signature, outputs }: Omit<Application, "inputs">,
  values: readonly (Value | undefined)[],
  surroundings = ALONE,
): readonly (Value | undefined)[] {
  const applied = { op, signature, inputs: values.map((value) => value && operandFact(value)), outputs };
  const inferred = definition.checksItself
    ? checkSignature(applied, definition.mixedTypes)
    : inferOutputs(definition, applied, noBody).facts;
  return evaluateInferred(definition, applied, values, inferred, surroundings);
}

/** Runs a primitive op without a body, whose outputs have been inferred from these very values. */
export function evaluateInferred(
  definition: Definition,
  applied: Application,
  values: readonly (Value | undefined)[],
  inferred: readonly Fact[],
  surroundings = ALONE,
): readonly (Value | undefined)[] {
  const results = compute(definition, new EvalContext(applied, values, inferred, surroundings));
  if (!definition.evaluate || definition.moves) return results;
  return results.map((result) =>
    result instanceof Tensor && isNarrow(result.dtype) ? Tensor.from(result.data, result.shape, result.dtype) : result,
  );
}
