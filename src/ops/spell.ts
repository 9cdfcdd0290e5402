/** Makes ops from plain values, with the signature deciding what kind of attribute each is. */
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { Model } from "../graph/model.ts";
import type { Attribute, AttributeKind, Op } from "../graph/op.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import type { Parameter, Parameters } from "./definition.ts";
import { checkParameterName, noSuchOperator, versionsOf } from "./mistakes.ts";
import { createOp, OPERATOR_NAMES, signatureOf, splitName } from "./registry.ts";
import { codeOfNamedType, type Signature } from "./signature.ts";

/** The newest opset of the standard domain that tgc knows. Compositions are written in it. */
export const NEWEST_OPSET = 27;

export function signatureAt(name: string, version: number): Signature {
  const { domain, type } = splitName(name);
  const signature = signatureOf({ domain, type, version });
  if (signature) return signature;
  if (!OPERATOR_NAMES.has(name)) throw noSuchOperator(name);
  throw new UnsupportedError(`opset ${version} has no operator ${quote(name)}`);
}

/** Whether a plain value can be an attribute of this kind, or an item of one that is a list. */
function fits(kind: AttributeKind, value: unknown): boolean {
  if (kind.startsWith("int")) return Number.isInteger(value) || typeof value === "bigint" || typeof value === "boolean";
  if (kind.startsWith("float")) return typeof value === "number" || typeof value === "bigint";
  if (kind.startsWith("string")) return typeof value === "string";
  if (kind.startsWith("graph")) return value instanceof Model;
  return kind.includes("tensor") ? value instanceof Tensor || value instanceof Weight : typeof value === "object";
}

const isOfKind = (kind: AttributeKind, parameter: Parameter) =>
  kind.endsWith("s") ? [parameter].flat().every((item) => fits(kind, item)) : fits(kind, parameter);

function attributeOf(kind: AttributeKind, parameter: Parameter): Attribute {
  const item = (value: unknown): unknown => {
    if (value instanceof Tensor) return { weight: Weight.of(value) };
    if (value instanceof Weight) return { weight: value };
    if (kind === "float" || kind === "floats") return Math.fround(Number(value));
    const isInt = kind === "int" || kind === "ints";
    return isInt && Number.isSafeInteger(Number(value)) ? Number(value) : value;
  };
  return { kind, value: kind.endsWith("s") ? [parameter].flat().map(item) : item(parameter) } as Attribute;
}

/**
 * `makeOp("Transpose", { perm: [1, 0] }, 17)`. What only another opset has is an `UnsupportedError`, and what none has
 * an `InputError`.
 */
export function makeOp(name: string, attributes: Parameters = {}, version = NEWEST_OPSET): Op {
  const signature = signatureAt(name, version);
  const written = new Map<string, Attribute>();
  for (const key of Object.keys(attributes)) {
    const spec = signature.attributes.get(key);
    const value = codeOfNamedType(key, spec?.kind, attributes[key]) ?? attributes[key];
    if (value === undefined) continue;
    if (!spec) {
      checkParameterName(name, key);
      throw new UnsupportedError(`${name} has no attribute ${quote(key)} in opset ${version}`);
    }
    if (!isOfKind(spec.kind, value)) {
      const kinds = versionsOf(name).flatMap(({ attributes }) => attributes.get(key)?.kind ?? []);
      const Fault = kinds.some((kind) => isOfKind(kind, value)) ? UnsupportedError : InputError;
      throw new Fault(`the attribute ${key} of ${name} must be of type ${spec.kind}, but is ${quote(String(value))}`);
    }
    written.set(key, attributeOf(spec.kind, value));
  }
  const { domain, type } = splitName(name);
  return createOp({ domain, type, version, attributes: written });
}
