/** Holds a node against its signature, and finds the types that the signature settles. */
import { type FaultKind, InvalidModelError, quote, UnsupportedError } from "../errors.ts";
import type { Fact } from "../graph/fact.ts";
import { opName } from "../graph/op.ts";
import { isDType } from "../tensor/dtype.ts";
import type { Application } from "./context.ts";
import { type Slot, slotAt, standardRows } from "./signature.ts";

/** Reports how a node differs from its signature. */
type Fail = (kind: FaultKind, message: string) => never;

/**
 * A standard op's version fixes its signature. A vendor changes an op under the same version: it adds attributes,
 * inputs, outputs and types, and makes required ones optional. So its node may be valid though it does not fit, and
 * is then opaque.
 */
const failureOf =
  ({ op }: Application): Fail =>
  (kind, message) => {
    if (op.isOldForm || standardRows(opName(op))) throw new InvalidModelError(message, { kind });
    throw new UnsupportedError(`tgc does not know this form of the operator: ${message}`, { kind });
  };

/** A fact's type as signatures spell it, if all of it is known. */
export function typeName({ kind, dtype, element }: Fact): string | undefined {
  if (kind === undefined || kind === "tensor") return dtype;
  const inner = element && typeName(element);
  if (kind === "map") return inner && dtype && `map(${dtype},${inner})`;
  return inner && `${kind === "sequence" ? "seq" : kind}(${inner})`;
}

/** An entry of `given` is falsy where its slot is left out. */
function checkArity(slots: readonly Slot[], given: readonly unknown[], role: string, fail: Fail): void {
  const count = given.findLastIndex(Boolean) + 1;
  if (count > 0 && !slotAt(slots, count - 1))
    fail("arity", `it has ${count} ${role}s, but takes at most ${slots.length}`);
  for (let position = 0; position < slots.length; position++) {
    if (given[position]) continue;
    const { name, optional, variadic } = slots[position];
    // A variadic slot may be empty only after others, as a Loop's carried values are.
    const isRequired = variadic ? role === "input" && slots.length === 1 : !optional;
    if (isRequired) fail("arity", `the required ${role} ${name} is missing`);
  }
}

function checkAttributes({ op, signature }: Application, fail: Fail): void {
  op.attributes.forEach(({ kind }, name) => {
    // ONNX leaves such names to tools, for notes of their own.
    if (name.startsWith("__")) return;
    const spec =
      signature.attributes.get(name) ?? fail("attribute", `it has no attribute ${quote(name)} in opset ${op.version}`);
    if (kind === "bytes") throw new UnsupportedError(`attribute ${name} is not UTF-8 text`);
    if (kind !== spec.kind) fail("attribute", `attribute ${name} must be of type ${spec.kind}, not ${kind}`);
  });
  const missing = signature.requiredAttributes.find((name) => !op.attributes.has(name));
  if (missing) fail("attribute", `the required attribute ${missing} is missing`);
}

/** A type variable, with the first input that gives it a type. */
interface TypeBinding {
  readonly variable: string;
  readonly type: string;
  readonly position: number;
}

/** Throws if the node does not fit its signature. Gives what that says of each output: its kind and element type. */
export function checkSignature(applied: Application, mixedTypes = false): Fact[] {
  const { op, signature, inputs, outputs } = applied;
  const fail = failureOf(applied);
  checkArity(signature.inputs, inputs, "input", fail);
  checkArity(signature.outputs, outputs, "output", fail);
  checkAttributes(applied, fail);
  const bindings: TypeBinding[] = [];
  const bindingOf = (slot: Slot) => bindings.find(({ variable }) => variable === slot.variable);
  for (let position = 0; position < inputs.length; position++) {
    const fact = inputs[position];
    const slot = slotAt(signature.inputs, position);
    if (!fact && slot?.variadic && !mixedTypes) fail("arity", `input ${position} is missing`);
    const type = fact && typeName(fact);
    if (!slot || !type) continue;
    if (!slot.types.has(type)) {
      fail("type", `input ${slot.name} is ${type}, but opset ${op.version} allows ${[...slot.types].join(", ")}`);
    }
    if (mixedTypes && slot.variadic) continue;
    const first = bindingOf(slot);
    if (!first) bindings.push({ variable: slot.variable, type, position });
    else if (first.type !== type)
      fail("type", `inputs ${first.position} and ${position} must have one type: ${first.type} meets ${type}`);
  }
  return outputs.map((_, position): Fact => {
    const slot = slotAt(signature.outputs, position);
    if (!slot) return {};
    const type = slot.onlyType ?? bindingOf(slot)?.type;
    if (type !== undefined) return isDType(type) ? { kind: "tensor", dtype: type } : {};
    return slot.isTensor ? { kind: "tensor" } : {};
  });
}
