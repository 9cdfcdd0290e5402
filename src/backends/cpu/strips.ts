/**
 * Runs a chain of cheap convolutions on a strip of rows at a time. The images between them, such as the wide ones of a
 * MobileNet block, then never exist whole, and their strips stay in the L2 cache.
 */
import * as D from "../../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../../plan/accesses.ts";
import { channelsLastOrder, newView, type PlanBuffer, type View } from "../../plan/buffers.ts";
import { callsOf, type HostCall, type KernelCall, type Plan } from "../../plan/plan.ts";
import { range } from "../../tensor/shape.ts";
import type { Argument, Launch, Target } from "./contract.ts";

export type ConvCall = Extract<KernelCall, { kind: "conv" }>;

/** Each convolution reads the output of the one before it, which nothing else reads. */
export interface Chain {
  readonly kind: "chain";
  readonly convs: readonly ConvCall[];
  /** The rows of the last output that one strip has. */
  readonly height: number;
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
/** Each strip adds launches to the executable. */
const MAX_STRIPS = 256;

const rowsOf = ({ shape }: View) => Number(shape[ROW_AXIS]);
const elementsPerRow = ({ shape }: View) => Number(shape[1]) * Number(shape[3]);
const isDepthwise = ({ groups, weights }: ConvCall) => groups > 1 && weights.shape[0] === groups;

/** How many rows of its input a convolution reads for `rows` of its output, with those of the padding. */
const spanOf = ({ weights, strides, dilations }: ConvCall, rows: number) =>
  (rows - 1) * strides[0] + (Number(weights.shape[ROW_AXIS]) - 1) * dilations[0] + 1;

/** Whether a call is a depthwise or a small 1 by 1 convolution, of images that have a fixed size. */
function isCheap(call: KernelCall | HostCall): call is ConvCall {
  if (call.kind !== "conv" || call.room || call.output.shape.length !== 4) return false;
  const { input, weights, output, padsBefore } = call;
  if (!D.isStatic([...input.shape.slice(1), ...output.shape.slice(1), ...padsBefore])) return false;
  const isPointwise = `${weights.shape.slice(2)} ${call.strides} ${padsBefore}` === "1,1 1,1 0,0";
  return D.knownAtMost(D.product(weights.shape), MAX_WEIGHTS) && (isDepthwise(call) || isPointwise);
}

/** The rows that each convolution of a chain writes, at most, for `height` rows of the last. */
function heightsOf(convs: readonly ConvCall[], height: number): number[] {
  const heights = [height];
  for (const conv of convs.slice(1).reverse()) heights.unshift(spanOf(conv, heights[0]));
  return heights;
}

/** The chain of these convolutions, with the tallest strips that fit the cache, unless those overlap too much. */
function chainOf(convs: readonly ConvCall[]): Chain | undefined {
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
  return own <= (1 + MAX_OVERLAP) * advance ? { kind: "chain", convs, height } : undefined;
}

/**
 * Gives a function that puts a chain in the place of its calls. Several threads have a cache each, and would wait for
 * each other at every strip. With four lanes, sums are slow enough for memory to keep up.
 */
export function chainFinder(
  plan: Plan,
  { hasOneThread, lanes }: Target,
): (calls: readonly (KernelCall | HostCall)[]) => readonly (KernelCall | HostCall | Chain)[] {
  if (!hasOneThread || lanes <= 4) return (calls) => calls;
  const uses = new Map<Location, number>();
  for (const call of callsOf(plan)) {
    const { reads, writes } = accessesOf(call, kernelAccesses);
    for (const location of [...reads, ...writes]) uses.set(location, (uses.get(location) ?? 0) + 1);
  }

  function extended(convs: readonly ConvCall[], next: ConvCall): Chain | undefined {
    const { output } = convs[convs.length - 1];
    const { buffer } = output;
    const isPassedOn = next.input.buffer === buffer && D.sameLayout(next.input, output);
    const isPrivate = buffer.role === "temporary" && uses.get(buffer) === 2;
    const isLarge = rowsOf(output) * elementsPerRow(output) >= LARGE_IMAGE && D.isDense(output, CHANNELS_LAST);
    if (!isPassedOn || !isPrivate || !isLarge) return undefined;
    // The first strips of the result are written before the last strips of the operands are read.
    const writesOperand = convs.some((conv) => kernelAccesses(conv).reads.includes(next.output.buffer));
    return writesOperand ? undefined : chainOf([...convs, next]);
  }

  return (calls) => {
    const found: (KernelCall | HostCall | Chain)[] = [];
    for (const call of calls) {
      const last = found.at(-1);
      const convs = last?.kind === "chain" ? last.convs : last && isCheap(last) ? [last] : undefined;
      const chain = convs && isCheap(call) && extended(convs, call);
      if (chain) found[found.length - 1] = chain;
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

/** The launches of all strips. Each convolution is generated once, for a strip whose place is symbolic. */
export function launchesOfChain<L extends Launch>({ convs, height }: Chain, launchesOf: (conv: ConvCall) => L[]): L[] {
  const symbols = Object.fromEntries(PLACES.map((place) => [place, D.fresh("unknown") as D.Dim])) as Strip<D.Dim>;
  const heights = heightsOf(convs, height);
  const between = convs.slice(0, -1).map(({ output }, i) => {
    const allocation = { role: "temporary", storage: output.buffer.storage, order: CHANNELS_LAST } as const;
    return newView(output.dtype, output.shape.with(ROW_AXIS, heights[i]), allocation);
  });
  const generic = convs.map((conv, i) => {
    const { epilogue } = conv;
    const keepsRows = !isDepthwise(conv) && rowsOf(conv.input) === rowsOf(conv.output);
    const { firstOutput, outputs } = symbols;
    const inputs = keepsRows ? outputs : symbols.inputs;
    const ofOutput = (view: View) => D.sliceLayout(view, ROW_AXIS, firstOutput, outputs);
    return launchesOf({
      ...conv,
      input: D.sliceLayout(between[i - 1] ?? conv.input, ROW_AXIS, i === 0 ? symbols.firstInput : 0, inputs),
      output: between[i] ? D.sliceLayout(between[i], ROW_AXIS, 0, outputs) : ofOutput(conv.output),
      padsBefore: keepsRows ? conv.padsBefore : conv.padsBefore.with(0, symbols.pad),
      epilogue: epilogue && { ...epilogue, inputs: epilogue.inputs.map(ofOutput) },
    });
  });
  const rows = rowsOf(convs[convs.length - 1].output);
  return range(Math.ceil(rows / height)).flatMap((number) => {
    const first = number * height;
    const strips = stripsOf(convs, first, Math.min(height, rows - first));
    return strips.flatMap((strip, i) => placed(generic[i], symbols, strip));
  });
}
