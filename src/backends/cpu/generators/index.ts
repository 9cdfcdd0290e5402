/** The generator of each kind of call. */
import type { KernelKind, KernelSpecs } from "../../../plan/kernel-calls.ts";
import type { Schedule } from "../schedule.ts";
import { attention } from "./attention.ts";
import { blockProduct } from "./block-product.ts";
import { byteRange } from "./byte-range.ts";
import { check } from "./check.ts";
import { conv } from "./conv.ts";
import { extent } from "./extent.ts";
import { gather, scatter } from "./gather.ts";
import { integerConv, integerMatmul } from "./integer-products.ts";
import { elementwise } from "./interleaved.ts";
import { nonZero } from "./non-zero.ts";
import { copyOrClear } from "./pointwise.ts";
import { pool } from "./pool.ts";
import { matmul } from "./product.ts";
import { progression } from "./progression.ts";
import { random } from "./random.ts";
import { recurrence } from "./recurrence.ts";
import { normalise, reduce, softmax } from "./reduce.ts";
import { alignRegions } from "./regions.ts";
import { blend } from "./resample.ts";
import { samples } from "./samples.ts";
import { rank, scan } from "./scan.ts";
import { suppress } from "./suppress.ts";
import { trees } from "./trees/kernel.ts";

/** A `repeat` has no kernel of its own. */
type GeneratedKind = Exclude<KernelKind, "repeat">;

type Generators = { readonly [Kind in GeneratedKind]: (s: Schedule, spec: KernelSpecs[Kind]) => void };

const GENERATORS: Generators = {
  pointwise: elementwise,
  copy: (s, { input, output }) => copyOrClear(s, input, output),
  progression,
  random,
  matmul,
  integerMatmul,
  blockMatmul: blockProduct,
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
  gather: (s, { input, output }) => gather(s, input, output),
  scatter: (s, { updates, output, combine }) => scatter(s, updates, output, combine),
  check,
  nonZero,
  extent,
  suppress,
  alignRegions,
  samples,
  blend,
  recurrence,
  trees,
};

/** Adds the launches that do a call's work. */
export function scheduleWork<Kind extends GeneratedKind>(s: Schedule, work: { kind: Kind } & KernelSpecs[Kind]): void {
  GENERATORS[work.kind](s, work);
}
