/** The values that are computed from nothing: placeholders, constants and variables. */
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { initializerOp, inputOp } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import { EvaluableExpression, sourceCall } from "./apply.ts";
import type { Expression } from "./expression.ts";
import { type Literal, requireDType, requireFit, tensorOf } from "./literals.ts";

function requireName(name: string): string {
  if (typeof name === "string" && name !== "") return name;
  throw new InputError("a placeholder or variable takes its name first, and the name cannot be empty");
}

/** A value that each evaluation is fed. A string in `shape` names a size that may vary. */
export function placeholder(name: string, dtype: DType, shape: readonly (number | string)[]): Expression {
  const opCall = sourceCall(inputOp(), requireName(name));
  const isSize = (size: number | string) =>
    typeof size === "string" ? size !== "" : Number.isSafeInteger(size) && size >= 0;
  if (!Array.isArray(shape) || !shape.every(isSize)) {
    throw new InputError(`the shape of ${quote(name)} must list whole numbers from 0, or names such as "batch"`);
  }
  return new EvaluableExpression(opCall, Fact.tensor(requireDType(dtype), shape));
}

export const constantOf = (weight: Weight, name?: string): Expression =>
  new EvaluableExpression(sourceCall(initializerOp({ weight }), name), Fact.constant(weight));

/** A copy of a tensor, a number, or nested lists of numbers. Plain numbers are float32 unless `dtype` says otherwise. */
export const constant = (contents: Literal, dtype?: DType): Expression =>
  constantOf(Weight.of(tensorOf(contents, dtype)));

/** A value that keeps its contents between evaluations, and is saved as a weight. */
export const variable = (name: string, contents: Literal, dtype?: DType): Variable =>
  new Variable(requireName(name), tensorOf(contents, dtype));

export class Variable extends EvaluableExpression {
  #contents: Tensor;

  constructor(name: string, contents: Tensor) {
    super(sourceCall(inputOp(), name), Fact.tensor(contents.dtype, contents.shape));
    this.#contents = contents;
  }

  /** Nothing may write to them. */
  get contents(): Tensor {
    return this.#contents;
  }

  /** Takes a copy of new contents, of the same type and shape. */
  assign(contents: Literal): void {
    const tensor = tensorOf(contents, contents instanceof Tensor ? undefined : this.fact.dtype);
    requireFit(`the variable ${quote(this.name)}`, this.fact, Fact.tensor(tensor.dtype, tensor.shape));
    this.#contents = tensor;
  }
}
