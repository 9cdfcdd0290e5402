/**
 * Has kernels write a large result straight into the array that its download gives, which saves a copy. Each run gets
 * new arrays, and an array is forgotten once it is downloaded, so no kernel ever touches what a caller holds.
 */
import { MAX_ELEMENTS } from "../../../limits.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { type HostCall, isHostCall, type Transfer } from "../../../plan/plan.ts";
import type { Sizes } from "../../../plan/sizes.ts";
import { isNarrow } from "../../../tensor/dtype.ts";
import { type Device, fillsBuffer, type HostArray, storedTypeOf, widthOf } from "../contract.ts";
import { type Executable, type LaunchCall, launchAccesses } from "../executable.ts";

/** A smaller result is copied while it is still in the CPU's cache, which costs little. */
const MIN_BYTES = 2 ** 17;

/** New addresses make a run encode its commands again. A byte of those costs about as much as copying this many. */
const ENCODING_COST = 4;

/** A download whose buffer can lie in a host array. */
export interface DirectOutput {
  readonly download: Transfer;
  /** The first launch that writes the buffer, if all it does is to clear it. An array of zeros needs no such launch. */
  readonly clearing?: LaunchCall;
  /** The array of the current run, until it is downloaded. */
  array?: HostArray;
}

/**
 * For each segment, the outputs whose buffers it alone writes, and which nothing reads but one download at the end. A
 * buffer that kernels read stays in the arena, where it is aligned.
 */
export function findDirectOutputs({ segments }: Executable): DirectOutput[][] {
  const uses = new Map<PlanBuffer, { segment: number; call: LaunchCall | HostCall }[]>();
  for (const [segment, { calls }] of segments.entries()) {
    for (const call of calls) {
      for (const buffer of buffersOf(call)) {
        const own = uses.get(buffer) ?? [];
        own.push({ segment, call });
        uses.set(buffer, own);
      }
    }
  }
  // A launch in a loop has to clear its buffer on every turn.
  const hasLoop = segments.map(({ calls }) => calls.some((call) => !isHostCall(call) && call.kernel < 0));
  const found = segments.map((): DirectOutput[] => []);
  for (const [buffer, own] of uses) {
    const { segment, call: download } = own[own.length - 1];
    if (download.kind !== "download" || !canLieOnHost(download) || own[0].segment !== segment) continue;
    const writers = own.slice(0, -1).map(({ call }) => call);
    const onlyWrites = (call: LaunchCall | HostCall): call is LaunchCall =>
      !isHostCall(call) && !launchAccesses(call).reads.includes(buffer);
    if (writers.length === 0 || !writers.every(onlyWrites)) continue;
    found[segment].push({ download, clearing: writers[0].clears && !hasLoop[segment] ? writers[0] : undefined });
  }
  return found;
}

function buffersOf(call: LaunchCall | HostCall): PlanBuffer[] {
  if (!isHostCall(call)) return call.args.flatMap((arg) => (arg.kind === "size" ? [] : arg.buffer));
  return call.kind === "upload" || call.kind === "download" ? [call.view.buffer] : [];
}

function canLieOnHost({ view }: Transfer): boolean {
  const { role, bytes } = view.buffer;
  const mayBeLarge = typeof bytes !== "number" || bytes >= MIN_BYTES;
  const needsNoConversion = storedTypeOf(view) === view.dtype && !isNarrow(view.dtype);
  return (role === "output" || role === "temporary") && mayBeLarge && needsNoConversion && fillsBuffer(view);
}

/** The size of an output's array in this run, or 0 if the output should stay in the arena. */
function arrayBytes({ download }: DirectOutput, sizes: Sizes, commandBytes: number): number {
  const { buffer, dtype } = download.view;
  const bytes = sizes.of(buffer.bytes);
  const isWorthIt = bytes >= Math.max(MIN_BYTES, ENCODING_COST * commandBytes);
  return isWorthIt && bytes <= MAX_ELEMENTS * widthOf(dtype) ? bytes : 0;
}

/** Sets each output's `array` to a new one, or to none if the output should stay in the arena in this run. */
export function renewArrays(
  outputs: ReadonlyMap<HostCall, DirectOutput>,
  device: Device,
  sizes: Sizes,
  commandBytes: number,
): void {
  let count = 0;
  let total = 0;
  for (const output of outputs.values()) {
    const bytes = arrayBytes(output, sizes, commandBytes);
    if (bytes > 0) count++;
    total += bytes;
  }
  device.expectHostArrays?.(count, total);
  for (const output of outputs.values()) {
    const bytes = arrayBytes(output, sizes, commandBytes);
    output.array = bytes > 0 ? device.hostArray?.(bytes, output.clearing ? "zeros" : "any") : undefined;
  }
}
