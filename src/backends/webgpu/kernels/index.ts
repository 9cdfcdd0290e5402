/** The generator of each kind of call that has a kernel. */
import { present } from "../../../errors.ts";
import type { KernelKind, KernelSpecs, KernelWork } from "../../../plan/kernel-calls.ts";
import type { Schedule } from "../schedule.ts";
import { attention } from "./attention.ts";
import { blockMatmul } from "./block-matmul.ts";
import { conv, integerConv } from "./conv.ts";
import { gather, scatter } from "./gather.ts";
import { integerMatmul, matmul } from "./matmul.ts";
import { blend, check, copy, pointwise, progression, random } from "./pointwise.ts";
import { pool } from "./pool.ts";
import { rank } from "./rank.ts";
import { recurrence } from "./recurrence.ts";
import { byteRange, normalise, reduce, softmax } from "./reduce.ts";
import { hasFixedSettings, samples } from "./samples.ts";
import { scan } from "./scan.ts";

type Generators = { readonly [Kind in KernelKind]?: (s: Schedule, spec: KernelSpecs[Kind]) => void };

const GENERATORS: Generators = {
  pointwise,
  copy,
  progression,
  random,
  matmul,
  integerMatmul,
  blockMatmul,
  conv,
  integerConv,
  byteRange,
  pool,
  attention,
  reduce,
  softmax,
  normalise,
  scan,
  rank,
  gather,
  scatter,
  check,
  samples,
  blend,
  recurrence,
};

export const hasKernel = (kind: KernelKind, work?: KernelWork): boolean =>
  kind in GENERATORS && (work?.kind !== "samples" || hasFixedSettings(work));

/** Adds the dispatches that do a call's work. */
export function scheduleWork<Kind extends KernelKind>(s: Schedule, work: { kind: Kind } & KernelSpecs[Kind]): void {
  present<Generators[Kind]>(GENERATORS[work.kind])?.(s, work);
}
