/**
 * Runs a chain of cheap convolutions on a strip of rows at a time. The images between them, such as the wide ones of a
 * MobileNet block, are then read while they are in the L2 cache, and never exist whole unless other calls need them.
 */
import * as D from "../../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../../plan/accesses.ts";
import { channelsLastOrder, newView, type PlanBuffer, type View } from "../../plan/buffers.ts";
import { callsOf, type HostCall, type KernelCall, type Plan } from "../../plan/plan.ts";
import { range } from "../../tensor/shape.ts";
import type { Argument, Launch, Target } from "./contract.ts";

export type ConvCall = Extract<KernelCall, { kind: "conv" }>;

/** Each convolution reads the output of the one before it. */
export interface Chain {
  readonly kind: "chain";
  readonly convs: readonly ConvCall[];
  /** For each output but the last, whether other calls need it too, so that its strips are written in their places. */
  readonly keeps: readonly boolean[];
  /** The rows of the last output that one strip has. */
  readonly height: number;
}

/** Convolutions that fill alternate rows or pixels of one image, as the phases of a ConvTranspose do. */
export interface Phases {
  readonly kind: "phases";
  readonly convs: readonly ConvCall[];
}

const ROW_AXIS = 2;
const CHANNELS_LAST = channelsLastOrder(4);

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

const rowsOf = ({ shape }: View) => Number(shape[ROW_AXIS]);
const elementsPerRow = ({ shape }: View) => Number(shape[1]) * Number(shape[3]);
const isDepthwise = ({ groups, weights }: ConvCall) => groups > 1 && weights.shape[0] === groups;

/** How many rows of its input a convolution reads for `rows` of its output, with those of the padding. */
const spanOf = ({ weights, strides, dilations }: ConvCall, rows: number) =>
  (rows - 1) * strides[0] + (Number(weights.shape[ROW_AXIS]) - 1) * dilations[0] + 1;

const isPointwise = ({ weights, strides, padsBefore }: ConvCall) =>
  `${weights.shape.slice(2)} ${strides} ${padsBefore}` === "1,1 1,1 0,0";

/** Whether a call is a convolution with short sums and few weights, of images that have a fixed size. */
function isCheap(call: KernelCall | HostCall): call is ConvCall {
  if (call.kind !== "conv" || call.room || call.output.shape.length !== 4) return false;
  const { input, weights, output, padsBefore } = call;
  if (!D.isStatic([...input.shape.slice(1), ...output.shape.slice(1), ...padsBefore])) return false;
  const readsColours = call.groups === 1 && D.knownAtMost(input.shape[1], MAX_COLOURS);
  return (
    D.knownAtMost(D.product(weights.shape), MAX_WEIGHTS) && (isDepthwise(call) || isPointwise(call) || readsColours)
  );
}

/** The rows that each convolution of a chain writes, at most, for `height` rows of the last. */
function heightsOf(convs: readonly ConvCall[], height: number): number[] {
  const heights = [height];
  for (const conv of convs.slice(1).reverse()) heights.unshift(spanOf(conv, heights[0]));
  return heights;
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
  const advance = withNext - own;
  const chain: Chain = { kind: "chain", convs, keeps, height };
  return own <= (1 + MAX_OVERLAP) * advance && writesKeptImages(chain) ? chain : undefined;
}

/** A convolution with a stride may not read every row of its input, and the strips then leave those rows out. */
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

/** The rows of a strip of each phase. Half of the room is left for the epilogues' operands. */
const phaseHeight = (convs: readonly ConvCall[]) =>
  Math.ceil(STRIP_ELEMENTS / 2 / convs.reduce((sum, { output }) => sum + elementsPerRow(output), 0));

/** Each phase by itself would bring most of a large image into the cache, to write a part of it. */
function phasesOf(convs: readonly ConvCall[]): Phases | undefined {
  const [{ output }] = convs;
  const isPhase = (conv: ConvCall) =>
    conv.output.buffer === output.buffer &&
    D.sameDims(conv.output.strides, output.strides) &&
    !kernelAccesses(conv).reads.includes(output.buffer);
  const rows = rowsOf(output);
  const isLarge = D.knownAtMost(LARGE_IMAGE, D.mul(rows, output.strides[ROW_AXIS]));
  const isSpread = output.strides[1] === 1 && output.strides[3] !== output.shape[1] && elementsPerRow(output) > 0;
  const fits = isLarge && isSpread && rows * convs.length <= MAX_STRIPS * phaseHeight(convs);
  return fits && convs.every(isPhase) ? { kind: "phases", convs } : undefined;
}

type Call = KernelCall | HostCall;

/**
 * Gives a function that puts a chain, or phases, in the place of its calls. Several threads have a cache each, and
 * would wait for each other at every strip.
 */
export function chainFinder(
  plan: Plan,
  { hasOneThread }: Target,
): (calls: readonly Call[]) => readonly (Call | Chain | Phases)[] {
  if (!hasOneThread) return (calls) => calls;
  const uses = new Map<Location, number>();
  for (const call of callsOf(plan)) {
    const { reads, writes } = accessesOf(call, kernelAccesses);
    for (const location of [...reads, ...writes]) uses.set(location, (uses.get(location) ?? 0) + 1);
  }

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

/** Where a strip of one convolution lies. `pad` is the number of rows of padding above its input. */
const PLACES = ["firstInput", "inputs", "pad", "firstOutput", "outputs"] as const;
type Strip<T> = Record<(typeof PLACES)[number], T>;

/** The strip of each convolution of a chain, for some rows of the last output. */
function stripsOf(convs: readonly ConvCall[], first: number, count: number): Strip<number>[] {
  let rows = { firstOutput: first, outputs: count };
  const strips = convs.toReversed().map((conv) => {
    const origin = rows.firstOutput * conv.strides[0] - Number(conv.padsBefore[0]);
    const inside = (row: number) => Math.min(Math.max(row, 0), rowsOf(conv.input));
    const firstInput = inside(origin);
    const inputs = rows.outputs === 0 ? 0 : inside(origin + spanOf(conv, rows.outputs)) - firstInput;
    const strip = { ...rows, firstInput, inputs, pad: Math.max(-origin, 0) };
    rows = { firstOutput: firstInput, outputs: inputs };
    return strip;
  });
  return strips.reverse();
}

function allStripsOf({ convs, height }: Chain): Strip<number>[][] {
  const rows = rowsOf(convs[convs.length - 1].output);
  const firstRows = range(Math.ceil(rows / height)).map((number) => number * height);
  return firstRows.map((first) => stripsOf(convs, first, Math.min(height, rows - first)));
}

/** A convolution's launches, for one strip. A temporary buffer whose size depends on the strip is replaced. */
function placed<L extends Launch>(launches: readonly L[], symbols: Strip<D.Dim>, strip: Strip<number>): L[] {
  const values = new Map(PLACES.map((place) => [D.asSymbol(symbols[place])?.key, strip[place]]));
  const sized = (dim: D.Dim) => D.substitute(dim, ({ key }) => values.get(key));
  const buffers = new Map<PlanBuffer, PlanBuffer>();
  function placedArgument(arg: Argument): Argument {
    if (arg.kind === "size") return { ...arg, value: sized(arg.value) };
    const bytes = sized(arg.buffer.bytes);
    const buffer =
      buffers.get(arg.buffer) ?? (D.equals(bytes, arg.buffer.bytes) ? arg.buffer : { ...arg.buffer, bytes });
    buffers.set(arg.buffer, buffer);
    return { ...arg, buffer, byteOffset: sized(arg.byteOffset) };
  }
  return launches.map((launch) => ({
    ...launch,
    args: launch.args.map(placedArgument),
    tasks: sized(launch.tasks),
    scratchBytes: sized(launch.scratchBytes),
    flops: sized(launch.flops),
  }));
}

/** The launches of each strip. Each convolution is generated once, for a strip whose place is symbolic. */
function launchesByStrip<L extends Launch>(chain: Chain, launchesOf: (conv: ConvCall) => L[]): L[][] {
  const { convs, keeps, height } = chain;
  const symbols = Object.fromEntries(PLACES.map((place) => [place, D.fresh("unknown") as D.Dim])) as Strip<D.Dim>;
  const heights = heightsOf(convs, height);
  const between = convs.slice(0, -1).map(({ output }, i) => {
    if (keeps[i]) return undefined;
    const allocation = { role: "temporary", storage: output.buffer.storage, order: CHANNELS_LAST } as const;
    return newView(output.dtype, output.shape.with(ROW_AXIS, heights[i]), allocation);
  });
  const generic = convs.map((conv, i) => {
    const { epilogue } = conv;
    const keepsRows = isPointwise(conv) && rowsOf(conv.input) === rowsOf(conv.output);
    const { firstOutput, outputs } = symbols;
    const inputs = keepsRows ? outputs : symbols.inputs;
    const ofOutput = (view: View) => D.sliceLayout(view, ROW_AXIS, firstOutput, outputs);
    return launchesOf({
      ...conv,
      input: D.sliceLayout(between[i - 1] ?? conv.input, ROW_AXIS, between[i - 1] ? 0 : symbols.firstInput, inputs),
      output: between[i] ? D.sliceLayout(between[i], ROW_AXIS, 0, outputs) : ofOutput(conv.output),
      padsBefore: keepsRows ? conv.padsBefore : conv.padsBefore.with(0, symbols.pad),
      epilogue: epilogue && { ...epilogue, inputs: epilogue.inputs.map(ofOutput) },
    });
  });
  return allStripsOf(chain).map((strips) => strips.flatMap((strip, i) => placed(generic[i], symbols, strip)));
}

export function launchesInStrips<L extends Launch>(group: Chain | Phases, launchesOf: (conv: ConvCall) => L[]): L[] {
  if (group.kind === "chain") return launchesByStrip(group, launchesOf).flat();
  const height = phaseHeight(group.convs);
  const phases = group.convs.map((conv) =>
    launchesByStrip({ kind: "chain", convs: [conv], keeps: [], height }, launchesOf),
  );
  const count = Math.max(...phases.map(({ length }) => length));
  return range(count).flatMap((strip) => phases.flatMap((strips) => strips[strip] ?? []));
}
