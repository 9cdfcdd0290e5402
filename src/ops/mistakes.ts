/** Tells a node that no opset would accept, which is its author's mistake, from one that only this opset rules out. */
import { InputError, present, quote } from "../errors.ts";
import { choices, didYouMean } from "../suggest.ts";
import { OPERATOR_NAMES, signatureRows, splitName } from "./registry.ts";
import { inputNamed, parseSignature, type Signature, type Slot, slotAt } from "./signature.ts";

/** An operator's signature in each opset that changes it. */
export const versionsOf = (name: string): Signature[] => signatureRows(splitName(name)).map(parseSignature);

export const noSuchOperator = (name: string): InputError =>
  new InputError(`there is no operator ${quote(name)}${didYouMean(name, OPERATOR_NAMES)}`);

/** Whether a name is that of an attribute or an input. Opsets turn the one into the other. */
export const hasParameter = (signature: Signature, name: string): boolean =>
  signature.attributes.has(name) || inputNamed(signature, name) >= 0;

/** Throws unless some version of the operator has an attribute or input of this name. */
export function checkParameterName(operator: string, name: string): void {
  const versions = versionsOf(operator);
  if (versions.some((signature) => hasParameter(signature, name))) return;
  const attributes = [...new Set(versions.flatMap((signature) => [...signature.attributes.keys()]))];
  const inputs = versions.flatMap(({ inputNames }) => inputNames);
  const help = didYouMean(name, [...attributes, ...inputs]) || choices(name, attributes);
  throw new InputError(`${operator} has no attribute ${quote(name)}${help}`);
}

/** A node as its author wrote it. */
export interface Spelling {
  readonly inputCount: number;
  /** The names of the attributes, and of the inputs that are given by name. */
  readonly parameters: readonly string[];
  readonly outputCount: number;
}

function wrongCount(slots: readonly Slot[], count: number, role: string, named: readonly number[] = []) {
  if (count > 0 && !slotAt(slots, count - 1)) return `takes at most ${slots.length} ${role}s, but is given ${count}`;
  const missing = slots.find(
    ({ optional, variadic }, position) => !optional && !variadic && position >= count && !named.includes(position),
  );
  return missing && `needs the ${role} ${missing.name}`;
}

/** What keeps a node from fitting a signature, whatever its inputs hold. */
export function misfit(signature: Signature, { inputCount, parameters, outputCount }: Spelling): string | undefined {
  const unknown = parameters.find((name) => !hasParameter(signature, name));
  if (unknown !== undefined) return `has no attribute ${quote(unknown)}`;
  const missing = signature.requiredAttributes.find((name) => !parameters.includes(name));
  if (missing !== undefined) return `needs the attribute ${missing}`;
  const named = parameters.filter((name) => !signature.attributes.has(name)).map((name) => inputNamed(signature, name));
  return (
    wrongCount(signature.inputs, inputCount, "input", named) ?? wrongCount(signature.outputs, outputCount, "output")
  );
}

/** Before this opset nearly everything was optional, so those versions would excuse most omissions. */
const OLDEST_IN_USE = 7;

/** Throws unless the node fits some version of its operator. The error speaks of the version in `opset`, or the newest. */
export function checkSpelling(operator: string, spelling: Spelling, opset = Number.POSITIVE_INFINITY): void {
  const versions = versionsOf(operator);
  if (versions.length === 0) throw noSuchOperator(operator);
  for (const name of spelling.parameters) checkParameterName(operator, name);
  const indexAt = (version: number) => versions.findLastIndex(({ since }) => since <= version);
  const inUse = versions.slice(Math.max(indexAt(Math.min(opset, OLDEST_IN_USE)), 0));
  const isOldForm = spelling.parameters.some((name) => !inUse.some((signature) => hasParameter(signature, name)));
  if ((isOldForm ? versions : inUse).some((signature) => !misfit(signature, spelling))) return;
  throw new InputError(`${operator} ${misfit(present(versions.at(indexAt(opset))), spelling)}`);
}
