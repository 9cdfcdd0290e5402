/** What the ops with bodies check alike. */
import * as D from "../../dims/index.ts";
import { dependsOnData, Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import type { DType } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { describeValue, type Value } from "../../tensor/value.ts";
import type { OpContext } from "../context.ts";

/** A body, which must take and give this many values. */
export function bodyOf(op: OpContext, name: string, inputCount: number, outputCount: number): Model {
  const body = op.body(name);
  if (body.inputs.length !== inputCount)
    op.fail(`${name} has ${body.inputs.length} inputs, but is given ${inputCount}`, "arity");
  if (body.outputs.length !== outputCount) {
    op.fail(`${name} has ${body.outputs.length} outputs, but must have ${outputCount}`, "arity");
  }
  return body;
}

/** Requires one value of a type, and gives it where it is a constant or follows from sizes. */
export function scalarDim(op: OpContext, fact: Fact, dtype: DType, name: string): D.Dim | undefined {
  if (Fact.conflicts(fact, Fact.tensor(dtype))) op.fail(`${name} must be ${dtype}, not ${Fact.format(fact)}`, "type");
  op.equal(D.product(fact.shape ?? []), 1, (count) => `${name} must be one value, not ${count}`);
  const value = Fact.valuesOf(fact)?.[0];
  return value === undefined || dependsOnData(value) ? undefined : value;
}

export function isTrue(op: OpContext, condition: Value): boolean {
  const isOneFlag = condition instanceof Tensor && condition.dtype === "bool" && condition.size === 1;
  return (isOneFlag ? condition.get() : scalarDim(op, Fact.of(condition), "bool", "the condition")) === 1;
}

export const asTensor = (op: OpContext, value: Value): Tensor =>
  value instanceof Tensor ? value : op.fail(`it needs a tensor, but got ${describeValue(value)}`);
