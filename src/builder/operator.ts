/** An operator as a function over values: its inputs in order, then an object of attributes. */
import { InputError, quote, TgcError } from "../errors.ts";
import { Model } from "../graph/model.ts";
import { type AttributeKind, bodiesOf, mapBodies, type Op } from "../graph/op.ts";
import type { Parameter } from "../ops/definition.ts";
import { codeOfNamedType, inputNamed, type Signature, slotAt } from "../ops/signature.ts";
import { makeOp, signatureAt } from "../ops/spell.ts";
import { choices } from "../suggest.ts";
import { type DType, isDType, isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { applyOp } from "./apply.ts";
import { Expression } from "./expression.ts";
import type { Literal } from "./literals.ts";
import { constant } from "./sources.ts";

export type Operand = Expression | Literal;

type Prefixes<List> = List extends [...infer Head, unknown] ? List | Prefixes<Head> : [];

/** The options may follow any number of the optional inputs. */
export interface Operator<Inputs extends unknown[], Optional extends unknown[], OperatorOptions, Result> {
  (...args: [...Inputs, ...Prefixes<Optional>, OperatorOptions & { outputs: number }]): Expression[];
  (
    ...args:
      | [...Inputs, ...Prefixes<Optional>, OperatorOptions]
      | (object extends OperatorOptions ? [...Inputs, ...Prefixes<Optional>] : never)
  ): Result;
}

type OperatorOptions = Readonly<Record<string, unknown>>;

export const isOptions = (argument: unknown): argument is OperatorOptions =>
  typeof argument === "object" &&
  argument !== null &&
  [Object.prototype, null].includes(Object.getPrototypeOf(argument));

const isInt = (value: unknown) => Number.isInteger(value) || typeof value === "bigint" || typeof value === "boolean";

const FITS: Partial<Record<string, (value: unknown) => boolean>> = {
  int: isInt,
  float: (value) => typeof value === "number",
  string: (value) => typeof value === "string",
  tensor: (value) => value instanceof Tensor,
  graph: (value) => value instanceof Model,
  type_proto: isOptions,
};

function parameterOf(name: string, kind: AttributeKind, value: unknown): Parameter {
  const code = codeOfNamedType(name, kind, value);
  if (code !== undefined) return code;
  const fits = FITS[kind.replace(/s$/, "")] ?? (() => false);
  if (!(kind.endsWith("s") ? Array.isArray(value) && value.every(fits) : fits(value))) {
    throw new InputError(`the attribute ${name} must be of type ${kind}, but is ${quote(String(value))}`);
  }
  return value instanceof Tensor ? value.copy() : (value as Parameter);
}

const dtypeOf = (operand: unknown) =>
  operand instanceof Expression ? operand.fact.dtype : operand instanceof Tensor ? operand.dtype : undefined;

/** A literal has the type of the inputs that must match it; failing that the first input's, its own, or int64. */
function lift(signature: Signature, operands: readonly unknown[], position: number): Expression | undefined {
  const operand = operands[position] as Operand | undefined;
  if (operand === undefined || operand instanceof Expression) return operand;
  const slot = slotAt(signature.inputs, position);
  if (operand instanceof Tensor || !slot) return constant(operand);
  const peers = operands.filter((_, other) => slotAt(signature.inputs, other)?.variable === slot.variable);
  const first = dtypeOf(operands[0]);
  const wanted = [first && isFloat(first) ? first : undefined, constant(operand).fact.dtype, "int64", ...slot.types];
  const allowed = wanted.find((type): type is DType => type !== undefined && isDType(type) && slot.types.has(type));
  return constant(operand, peers.map(dtypeOf).find(Boolean) ?? allowed);
}

/** How many outputs an op has unless the caller says. Undefined for one that is given alone, and not in a list. */
function outputCount({ outputs }: Signature, op: Op, inputs: readonly (Expression | undefined)[]): number | undefined {
  if (!outputs[0].variadic) {
    const count = outputs.filter(({ optional }) => !optional).length || outputs.length;
    return count === 1 ? undefined : count;
  }
  const [body] = bodiesOf(op);
  // A Loop's body gives its condition first.
  if (body) return body.outputs.length - (op.type === "Loop" ? 1 : 0);
  const count = op.attributes.get("num_outputs")?.value ?? inputs[1]?.fact.shape?.[0];
  if (typeof count !== "number") throw new InputError("the number of its outputs is not known: give `outputs`");
  return count;
}

function prepare(name: string, version: number, args: readonly unknown[]) {
  const signature = signatureAt(name, version);
  const last = args.at(-1);
  const [operands, { outputs, ...options }]: [unknown[], OperatorOptions] = isOptions(last)
    ? [args.slice(0, -1), last]
    : [[...args], {}];
  const attributes: Record<string, Parameter> = {};
  for (const [key, value] of Object.entries(options)) {
    const spec = signature.attributes.get(key);
    const slot = inputNamed(signature, key);
    if (value === undefined) continue;
    if (spec) attributes[key] = parameterOf(key, spec.kind, value);
    else if (slot < 0)
      throw new InputError(`it has no attribute ${quote(key)}${choices(key, [...signature.attributes.keys()])}`);
    else if (operands[slot] !== undefined) throw new InputError(`the input ${key} is given twice`);
    else operands[slot] = value;
  }
  const given = operands.slice(0, operands.findLastIndex((operand) => operand !== undefined) + 1);
  const inputs = Array.from(given, (_, position) => lift(signature, given, position));
  if (name === "Split" && !inputs[1]) attributes.num_outputs ??= outputs as Parameter;
  const op = mapBodies(makeOp(name, attributes, version), (body) => body.clone());
  const count = (outputs as number | undefined) ?? outputCount(signature, op, inputs);
  if (count !== undefined && !(Number.isInteger(count) && count > 0))
    throw new InputError(`it cannot have ${count} outputs`);
  return { op, inputs, count };
}

/** The function for an operator in an opset of its domain, as in `operator("com.microsoft.Gelu", 1)`. */
export function operator<Typed = (...args: unknown[]) => Expression | Expression[]>(
  name: string,
  version: number,
): Typed {
  const named = (args: readonly unknown[]) => {
    try {
      return prepare(name, version, args);
    } catch (error) {
      if (error instanceof TgcError) error.message = `${name}: ${error.message}`;
      throw error;
    }
  };
  return ((...args: unknown[]) => {
    const { op, inputs, count } = named(args);
    const values = applyOp(op, inputs, new Array<boolean>(count ?? 1).fill(true));
    return count === undefined ? values[0] : values;
  }) as Typed;
}
