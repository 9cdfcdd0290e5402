/** The generator of each kind of call that has a kernel. */
import { present } from "../../../errors.ts";
import type { KernelKind, KernelSpecs } from "../../../plan/kernel-calls.ts";
import type { Schedule } from "../schedule.ts";
import { copy, pointwise } from "./pointwise.ts";

type Generators = { readonly [Kind in KernelKind]?: (s: Schedule, spec: KernelSpecs[Kind]) => void };

const GENERATORS: Generators = {
  pointwise,
  copy,
};

export const hasKernel = (kind: KernelKind): boolean => kind in GENERATORS;

/** Adds the dispatches that do a call's work. */
export function scheduleWork<Kind extends KernelKind>(s: Schedule, work: { kind: Kind } & KernelSpecs[Kind]): void {
  present<Generators[Kind]>(GENERATORS[work.kind])?.(s, work);
}
