/** Finds the neighbouring convolutions that gain from running in strips, and chooses the height of those strips. */
import * as D from "../../../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../../../plan/accesses.ts";
import type { View } from "../../../plan/buffers.ts";
import { callsOf, type HostCall, type KernelCall, type Plan } from "../../../plan/plan.ts";
import type { Target } from "../contract.ts";
import {
  allStripsOf,
  type Chain,
  type ConvCall,
  heightsOf,
  isPointwise,
  type Phases,
  ROW_AXIS,
  rowsOf,
} from "./rows.ts";

type Call = KernelCall | HostCall;

/** An image with fewer elements than this stays in the L2 cache as it is. */
const LARGE_IMAGE = 256 * 1024;
/** The most elements that the strips between a chain's convolutions may have together. */
const STRIP_ELEMENTS = 128 * 1024;
/** Each strip reads the weights again, and a convolution with more than these is not limited by memory. */
const MAX_WEIGHTS = 8 * 1024;
/** Neighbouring strips both compute the rows that their windows share. That may add at most this part to the work. */
const MAX_OVERLAP = 1 / 4;
/** A network's first convolution reads no more channels than this, so its sums are short whatever its window. */
const MAX_COLOURS = 4;
/** Each strip adds launches to the executable. */
const MAX_STRIPS = 256;

const elementsPerRow = ({ shape }: View) => Number(shape[1]) * Number(shape[3]);
const isDepthwise = ({ groups, weights }: ConvCall) => groups > 1 && weights.shape[0] === groups;

/** Whether a call is a convolution with short sums and few weights, of images that have a fixed size. */
function isCheap(call: Call): call is ConvCall {
  if (call.kind !== "conv" || call.room || call.output.shape.length !== 4) return false;
  const { input, weights, output, padsBefore } = call;
  if (!D.isStatic([...input.shape.slice(1), ...output.shape.slice(1), ...padsBefore])) return false;
  const readsColours = call.groups === 1 && D.knownAtMost(input.shape[1], MAX_COLOURS);
  return (
    D.knownAtMost(D.product(weights.shape), MAX_WEIGHTS) && (isDepthwise(call) || isPointwise(call) || readsColours)
  );
}

/** The chain of these convolutions, with the tallest strips that fit the cache, unless those overlap too much. */
function chainOf(convs: readonly ConvCall[], keeps: readonly boolean[]): Chain | undefined {
  const rows = rowsOf(convs[convs.length - 1].output);
  const elementsFor = (height: number) =>
    heightsOf(convs, height)
      .slice(0, -1)
      .reduce((sum, own, i) => sum + own * elementsPerRow(convs[i].output), 0);
  const perRow = elementsFor(2) - elementsFor(1);
  const tallest = Math.floor((STRIP_ELEMENTS - elementsFor(0)) / perRow);
  if (tallest >= rows || tallest * MAX_STRIPS < rows) return undefined;
  const height = Math.ceil(rows / Math.ceil(rows / tallest));
  const [own, withNext] = [height, 2 * height].map((count) => heightsOf(convs, count)[0]);
  // The first convolution computes `own` rows for each strip, of which `advance` are new.
  const advance = withNext - own;
  const chain: Chain = { kind: "chain", convs, keeps, height };
  return own <= (1 + MAX_OVERLAP) * advance && writesKeptImages(chain) ? chain : undefined;
}

/**
 * Whether the strips write every row of each image that other calls need. They write only the rows that the next
 * convolution reads, and one with a stride may skip some.
 */
function writesKeptImages(chain: Chain): boolean {
  const { convs, keeps } = chain;
  const written = convs.map(() => 0);
  for (const strips of allStripsOf(chain)) {
    for (const [i, { firstOutput, outputs }] of strips.entries()) {
      if (firstOutput <= written[i]) written[i] = Math.max(written[i], firstOutput + outputs);
    }
  }
  return keeps.every((isKept, i) => !isKept || written[i] === rowsOf(convs[i].output));
}

/** The strips take turns, so no convolution may touch another's output, except to read it as its input. */
function areApart(convs: readonly ConvCall[]): boolean {
  const outputs = new Set(convs.map(({ output }) => output.buffer));
  const operands = convs.flatMap(({ weights, epilogue }) => [weights, ...(epilogue?.inputs ?? [])]);
  return outputs.size === convs.length && [convs[0].input, ...operands].every(({ buffer }) => !outputs.has(buffer));
}

/**
 * These convolutions as phases, if they write parts of the same lines of a large image. Each by itself would bring most
 * of that image into the cache.
 */
function phasesOf(convs: readonly ConvCall[]): Phases | undefined {
  const [{ output }] = convs;
  const isPhase = (conv: ConvCall) =>
    conv.output.buffer === output.buffer &&
    D.sameDims(conv.output.strides, output.strides) &&
    !kernelAccesses(conv).reads.includes(output.buffer);
  const rows = rowsOf(output);
  const isLarge = D.knownAtMost(LARGE_IMAGE, D.mul(rows, output.strides[ROW_AXIS]));
  const isSpread = output.strides[1] === 1 && output.strides[3] !== output.shape[1] && elementsPerRow(output) > 0;
  // Half of the room is left for the epilogues' operands.
  const height = Math.ceil(STRIP_ELEMENTS / 2 / convs.reduce((sum, conv) => sum + elementsPerRow(conv.output), 0));
  const fits = isLarge && isSpread && rows * convs.length <= MAX_STRIPS * height;
  return fits && convs.every(isPhase) ? { kind: "phases", convs, height } : undefined;
}

/**
 * Gives a function that replaces each group among a segment's calls by a chain, or by phases. It finds none for several
 * threads, which would wait for each other at every strip.
 */
export function stripGrouper(
  plan: Plan,
  { hasOneThread }: Target,
): (calls: readonly Call[]) => readonly (Call | Chain | Phases)[] {
  if (!hasOneThread) return (calls) => calls;
  const uses = new Map<Location, number>();
  for (const call of callsOf(plan)) {
    const { reads, writes } = accessesOf(call, kernelAccesses);
    for (const location of [...reads, ...writes]) uses.set(location, (uses.get(location) ?? 0) + 1);
  }

  /** Whether anything needs an output besides one reader. Its write counts as a use too. */
  const isKept = ({ output: { buffer } }: ConvCall) => buffer.role !== "temporary" || uses.get(buffer) !== 2;

  function extended(convs: readonly ConvCall[], next: ConvCall): Chain | undefined {
    const { output } = convs[convs.length - 1];
    const isPassedOn = next.input.buffer === output.buffer && D.sameLayout(next.input, output);
    const isLarge = rowsOf(output) * elementsPerRow(output) >= LARGE_IMAGE && output.strides[1] === 1;
    // A convolution whose own image need not exist whole gains more from starting a chain.
    const startsAfresh = isKept(convs[convs.length - 1]) && !isKept(next);
    const longer = [...convs, next];
    return isPassedOn && isLarge && !startsAfresh && areApart(longer) ? chainOf(longer, convs.map(isKept)) : undefined;
  }

  function joined(last: Call | Chain | Phases, next: ConvCall): Chain | Phases | undefined {
    if (last.kind === "chain") return extended(last.convs, next);
    if (last.kind === "phases") return phasesOf([...last.convs, next]);
    return isCheap(last) ? (extended([last], next) ?? phasesOf([last, next])) : undefined;
  }

  return (calls) => {
    const found: (Call | Chain | Phases)[] = [];
    for (const call of calls) {
      const last = found.at(-1);
      const group = last && isCheap(call) && joined(last, call);
      if (group) found[found.length - 1] = group;
      else found.push(call);
    }
    return found;
  };
}
