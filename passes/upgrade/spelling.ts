/** The differences between two versions of an op that their signatures show. */
import { OutletId } from "../../src/graph/ids.ts";
import { type AttributeKind, opName } from "../../src/graph/op.ts";
import { type Application, ifDetermined, OpContext } from "../../src/ops/context.ts";
import type { Composer, ComposerInput, Parameter, Parameters } from "../../src/ops/definition.ts";
import { inputNamed, type Signature, slotAt } from "../../src/ops/signature.ts";
import { signatureAt } from "../../src/ops/spell.ts";
import { refuse } from "./rewrite.ts";

/**
 * Attributes that change no result in an opset that lacks them. The first three were hints. A Cast has the last two for
 * the 8-bit floats alone, which its signature admits in the same opsets.
 */
const IDLE = ["consumed_inputs", "broadcast", "output_sequence", "saturate", "round_mode"];

/** The attributes as another opset needs them: with each default that has changed, and without those that say nothing. */
function attributesIn({ op, signature }: Application, target: Signature, version: number): Record<string, Parameter> {
  const parameters: Record<string, Parameter> = {};
  for (const [key, { kind, fallback }] of signature.attributes) {
    const written = op.attributes.get(key)?.value as Parameter;
    const spec = target.attributes.get(key);
    if (spec?.kind === kind) {
      parameters[key] = written ?? (String(spec.fallback) === String(fallback) ? undefined : fallback);
      continue;
    }
    const value = written ?? fallback;
    // An attribute that came later means by default what the op meant without it.
    const isDefault = version < op.version && inputNamed(target, key) < 0 && String(value) === String(fallback);
    if (!isDefault && !IDLE.includes(key) && !(key === "axes" && String(value) === "")) parameters[key] = value;
  }
  return parameters;
}

/** Whether the node's attributes and inputs can stay as they are under another signature. */
export function isSpeltAlike(applied: Application, target: Signature, version: number): boolean {
  const { op, signature, inputs, outputs } = applied;
  if (inputs.length > 0 && !slotAt(target.inputs, inputs.length - 1)) return false;
  if (outputs.length > 0 && !slotAt(target.outputs, outputs.length - 1)) {
    if (version === op.version) refuse(`it has only ${target.outputs.length} of these outputs there`);
    return false;
  }
  const parameters = attributesIn(applied, target, version);
  return [...signature.attributes].every(([key, { kind }]) =>
    op.attributes.has(key) ? target.attributes.get(key)?.kind === kind : parameters[key] === undefined,
  );
}

/** A constant input as an attribute. An empty list of axes is the same as none. */
function attributeOf(op: OpContext, slot: number, kind: AttributeKind): Parameter {
  const values = ifDetermined(() => (kind.startsWith("int") ? op.ints(slot) : op.floats(slot)));
  if (!values) refuse(`its input ${op.applied.signature.inputs[slot].name} is not constant`);
  return kind.endsWith("s") && values.length > 0 ? values : values[0];
}

/** The inputs and parameters of an op in another opset. `given` has the slots of its own opset. */
export function respelt(
  graph: Composer,
  applied: Application,
  version: number,
  given: readonly ComposerInput[],
  changes: Parameters,
): { terms: ComposerInput[]; parameters: Parameters } {
  const target = signatureAt(opName({ ...applied.op, isOldForm: false }), version);
  const parameters = { ...attributesIn(applied, target, version), ...changes };
  const inputs = given.map((term) => (term instanceof OutletId ? graph.fact(term) : undefined));
  const terms = given.map((term, slot) => {
    const name = applied.signature.inputNames[slot];
    if (term === undefined || name in changes) return undefined;
    if (slotAt(target.inputs, slot)) return term;
    const { kind } = target.attributes.get(name) ?? refuse(`it has no input ${name} there`);
    parameters[name] = attributeOf(new OpContext({ ...applied, inputs }), slot, kind);
    return undefined;
  });
  const entries = Object.entries(parameters).filter(([, value]) => value !== undefined);
  const [lost] = entries.find(([key]) => !target.attributes.has(key) && inputNamed(target, key) < 0) ?? [];
  if (lost) refuse(`it has no attribute ${lost} there`);
  return { terms, parameters: Object.fromEntries(entries) };
}
