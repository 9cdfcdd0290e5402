/** Holds a node against its signature, and finds the types that the signature settles. */
import { type FaultKind, InvalidModelError, quote, UnsupportedError } from "../errors.ts";
import type { Fact } from "../graph/fact.ts";
import { isDType } from "../tensor/dtype.ts";
import type { Application } from "./context.ts";
import { type Slot, slotAt } from "./signature.ts";

function fail(kind: FaultKind, message: string): never {
  throw new InvalidModelError(message, { kind });
}

/** A fact's type as signatures spell it, if all of it is known. */
function typeName({ kind, dtype, element }: Fact): string | undefined {
  if (kind === undefined || kind === "tensor") return dtype;
  const inner = element && typeName(element);
  if (kind === "map") return inner && dtype && `map(${dtype},${inner})`;
  return inner && `${kind === "sequence" ? "seq" : kind}(${inner})`;
}

function checkArity(slots: readonly Slot[], present: readonly boolean[], role: string): void {
  const count = present.lastIndexOf(true) + 1;
  if (count > 0 && !slotAt(slots, count - 1))
    fail("arity", `it has ${count} ${role}s, but takes at most ${slots.length}`);
  // A variadic slot may be empty only after others, as a Loop's carried values are.
  const isRequired = ({ optional, variadic }: Slot) => (variadic ? role === "input" && slots.length === 1 : !optional);
  const missing = slots.find((slot, position) => isRequired(slot) && !present[position]);
  if (missing) fail("arity", `the required ${role} ${missing.name} is missing`);
}

function checkAttributes({ op, signature }: Application): void {
  for (const [name, { kind }] of op.attributes) {
    const spec =
      signature.attributes.get(name) ?? fail("attribute", `it has no attribute ${quote(name)} in opset ${op.version}`);
    if (kind === "bytes") throw new UnsupportedError(`attribute ${name} is not UTF-8 text`);
    if (kind !== spec.kind) fail("attribute", `attribute ${name} must be of type ${spec.kind}, not ${kind}`);
  }
  for (const [name, { required }] of signature.attributes) {
    if (required && !op.attributes.has(name)) fail("attribute", `the required attribute ${name} is missing`);
  }
}

/** Throws if the node does not fit its signature. Gives what that says of each output: its kind and element type. */
export function checkSignature(applied: Application, mixedTypes = false): Fact[] {
  const { op, signature, inputs, outputs } = applied;
  checkArity(
    signature.inputs,
    inputs.map((fact) => fact !== undefined),
    "input",
  );
  checkArity(signature.outputs, outputs, "output");
  checkAttributes(applied);
  const bound = new Map<string, { type: string; position: number }>();
  for (const [position, fact] of inputs.entries()) {
    const slot = slotAt(signature.inputs, position);
    if (!fact && slot?.variadic && !mixedTypes) fail("arity", `input ${position} is missing`);
    const type = fact && typeName(fact);
    if (!slot || !type) continue;
    if (!slot.types.has(type)) {
      fail("type", `input ${slot.name} is ${type}, but opset ${op.version} allows ${[...slot.types].join(", ")}`);
    }
    if (mixedTypes && slot.variadic) continue;
    const first = bound.get(slot.variable) ?? { type, position };
    if (first.type !== type)
      fail("type", `inputs ${first.position} and ${position} must have one type: ${first.type} meets ${type}`);
    bound.set(slot.variable, first);
  }
  return outputs.map((_, position): Fact => {
    const slot = slotAt(signature.outputs, position);
    if (!slot) return {};
    const type = slot.onlyType ?? bound.get(slot.variable)?.type;
    if (type !== undefined) return isDType(type) ? { kind: "tensor", dtype: type } : {};
    return slot.isTensor ? { kind: "tensor" } : {};
  });
}
