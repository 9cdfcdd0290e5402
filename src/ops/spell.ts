/** Makes ops from plain values, with the signature deciding what kind of attribute each is. */
import { InputError, quote, UnsupportedError } from "../errors.ts";
import type { Attribute, AttributeKind, Op } from "../graph/op.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import type { Parameter, Parameters } from "./definition.ts";
import { createOp, signatureOf } from "./registry.ts";
import type { Signature } from "./signature.ts";

/** The newest opset of the standard domain that tgc knows. Compositions are written in it. */
export const NEWEST_OPSET = 27;

/** "com.microsoft.Gelu" as its domain and type. */
export function splitName(name: string): { domain: string; type: string } {
  const dot = name.lastIndexOf(".");
  return { domain: name.slice(0, Math.max(dot, 0)), type: name.slice(dot + 1) };
}

export function signatureAt(name: string, version: number): Signature {
  const { domain, type } = splitName(name);
  const signature = signatureOf({ domain, type, version });
  if (!signature) throw new UnsupportedError(`opset ${version} has no operator ${quote(name)}`);
  return signature;
}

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

/** `makeOp("Transpose", { perm: [1, 0] }, 17)`. */
export function makeOp(name: string, attributes: Parameters = {}, version = NEWEST_OPSET): Op {
  const signature = signatureAt(name, version);
  const written = new Map<string, Attribute>();
  for (const key of Object.keys(attributes)) {
    const value = attributes[key];
    if (value === undefined) continue;
    const spec = signature.attributes.get(key);
    if (!spec) throw new InputError(`${name} has no attribute ${quote(key)} in opset ${version}`);
    written.set(key, attributeOf(spec.kind, value));
  }
  const { domain, type } = splitName(name);
  return createOp({ domain, type, version, attributes: written });
}
