/** Convolutions, pools and STFT. Each keeps the frames that its next windows need. */
import * as D from "../../../dims/index.ts";
import { present } from "../../../errors.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { type Attribute, type Op, opName } from "../../../graph/op.ts";
import type { Passage } from "../../../ops/axes.ts";
import type { OpContext } from "../../../ops/context.ts";
import { castTo } from "../../../ops/elementwise/operands.ts";
import { convTransposeWindowOf, convWindowOf } from "../../../ops/window/conv.ts";
import { poolWindowOf, type Window } from "../../../ops/window/geometry.ts";
import { countedPadsAfter } from "../../../ops/window/pools.ts";
import { integerRange, isInteger } from "../../../tensor/dtype.ts";
import {
  confirmed,
  delayed,
  firstChunkOf,
  framesBetween,
  marginDelay,
  masked,
  padded,
  readFrames,
  type Signal,
} from "../signal.ts";
import { type Result, type Site, withFirstInput } from "../site.ts";
import { refuse, wholeFrames } from "../timeline.ts";
import { soleSignal } from "./frames.ts";

type WindowPassage = Extract<Passage, { kind: "window" }>;

/** Where one step's windows lie. */
interface Run {
  readonly tensor: OutletId;
  /** The delay of the first window's first tap, in the padded signal. */
  readonly firstTap: number;
  /** The delay of the result. */
  readonly delay: number;
}

/** The frames that the windows of one step cover. Each window spans `span` frames. */
export function windowsOver({ step, earliest }: Site, signal: Signal, span: number, stride: number): Run {
  const count = wholeFrames(signal.frames, stride);
  const delay = Math.max(Math.floor((signal.delay + span - 1) / stride), marginDelay(signal, count), earliest);
  const firstTap = delay * stride;
  return { tensor: readFrames(step, signal, firstTap, (count - 1) * stride + span), firstTap, delay };
}

/** The op with explicit padding, of which there is none along time. */
function unpaddedAlong(site: Site, window: Window, axis: number, others: Record<string, readonly number[]> = {}): Op {
  const side = (pads: readonly D.Dim[]) =>
    pads.map((pad, index) => (index === axis - 2 ? 0 : site.step.timeline.fixed(pad)));
  const pads = [...side(window.padsBefore), ...side(window.padsAfter)];
  if (pads.some((pad) => pad < 0)) refuse("its padding is below 0 along another axis");
  const attributes = new Map<string, Attribute>(site.node.op.attributes);
  attributes.delete("auto_pad");
  for (const [name, value] of Object.entries({ pads, ...others })) attributes.set(name, { kind: "ints", value });
  return { ...site.node.op, attributes };
}

interface WindowOp {
  windowOf(op: OpContext): Window;
  /** The value that a tap in the padding amounts to. */
  padding(site: Site): OutletId;
}

const zero = ({ op, step }: Site) => step.scalar(0, op.dtype(0));

function lowest({ op, step }: Site): OutletId {
  const dtype = op.dtype(0);
  return step.scalar(isInteger(dtype) ? Number(integerRange(dtype)[0]) : Number.NEGATIVE_INFINITY, dtype);
}

const zeroPoint = (site: Site) => site.still(2) ?? zero(site);

/** The operators with padding of their own. */
const PADDED_WINDOWS = new Map<string, WindowOp>([
  ["Conv", { windowOf: convWindowOf, padding: zero }],
  ["com.microsoft.FusedConv", { windowOf: convWindowOf, padding: zero }],
  ["ConvInteger", { windowOf: convWindowOf, padding: zeroPoint }],
  ["QLinearConv", { windowOf: convWindowOf, padding: zeroPoint }],
  ["MaxPool", { windowOf: poolWindowOf, padding: lowest }],
  ["AveragePool", { windowOf: poolWindowOf, padding: zero }],
  ["LpPool", { windowOf: poolWindowOf, padding: zero }],
]);

const spanOf = ({ taps, dilation }: WindowPassage) => (taps - 1) * dilation + 1;

/** How far the last window reaches past the end of the input. */
function overhangOf(site: Site, signal: Signal, passage: WindowPassage): D.Dim {
  const lastStart = D.sub(D.mul(D.sub(site.extent().length, 1), passage.stride), passage.before);
  return D.sub(D.add(lastStart, spanOf(passage)), signal.length);
}

/** A step's AveragePool divides by all its taps along time. This leaves out those that the original does not count. */
function recounted(site: Site, signal: Signal, passage: WindowPassage, run: Run, mean: OutletId): OutletId {
  const { op, step } = site;
  const { axis, frames, length } = signal;
  const before = step.timeline.fixed(passage.before);
  const countsPadding = op.flag("count_include_pad");
  const countedAfter = countsPadding ? countedPadsAfter(op, poolWindowOf(op))[axis - 2] : 0;
  const start = !countsPadding && before > 0 ? before : undefined;
  const overhangs = step.timeline.greatest(D.sub(overhangOf(site, signal, passage), countedAfter)) > 0;
  if (start === undefined && !overhangs) return mean;
  const count = step.shape(run.tensor)[axis];
  const end = overhangs ? D.add(length, before, countedAfter) : undefined;
  const isCounted = framesBetween(step, step.firstIndex(frames, run.firstTap), count, start, end);
  const ones = step.reshape(castTo(step.graph, isCounted, op.dtype(0)), [1, 1, count]);
  const { taps, stride, dilation } = passage;
  const window = { kernel_shape: [taps], strides: [stride], dilations: dilation > 1 ? [dilation] : undefined };
  const shares = step.op("Reshape", [step.op("AveragePool", [ones], window), [-1]]);
  // A window that counts no tap has a mean of 0.
  const divisors = step.op("Max", [shares, step.scalar(0.5 / taps, op.dtype(0))]);
  return step.op("Div", [mean, step.along(divisors, mean, axis)]);
}

export function slidingWindows(site: Site, passage: WindowPassage): Result[] {
  const { node, step, earliest } = site;
  const signal = soleSignal(site);
  const name = opName(node.op);
  const kind = PADDED_WINDOWS.get(name);
  if (!kind && name !== "STFT") refuse("tgc cannot stream its windows");
  const before = step.timeline.fixed(passage.before);
  const isReadPastEnd = step.timeline.greatest(overhangOf(site, signal, passage)) > 0;
  const source = kind ? padded(step, signal, { value: kind.padding(site), before, isReadPastEnd, earliest }) : signal;
  const run = windowsOver(site, source, spanOf(passage), passage.stride);
  const op = kind && unpaddedAlong(site, kind.windowOf(site.op), signal.axis);
  const [result] = site.copy(withFirstInput(site, run.tensor), op);
  const tensor = name === "AveragePool" ? recounted(site, signal, passage, run, result) : result;
  return [{ tensor, delay: run.delay }];
}

/** Adds what the last step's windows left over to the start of `sums`, and keeps what lies past this step's frames. */
function overlapAdded({ step }: Site, signal: Signal, sums: OutletId, frames: number): OutletId {
  const { axis } = signal;
  const tail = step.shape(sums)[axis] - frames;
  const carry = step.state(step.dtype(sums), step.shape(sums).with(axis, tail), firstChunkOf(signal));
  const head = step.op("Add", [step.slice(sums, axis, 0, tail), carry.input]);
  const total = step.op("Concat", [head, step.slice(sums, axis, tail, frames)], { axis });
  carry.next = step.slice(total, axis, frames, tail);
  return step.slice(total, axis, 0, frames);
}

/** Each input frame is spread once, over this step's output and the next ones'. */
export function transposedWindows(site: Site, passage: WindowPassage): Result[] {
  const { node, op, step } = site;
  if (opName(node.op) !== "ConvTranspose") refuse("tgc cannot stream its windows");
  const given = soleSignal(site);
  const { axis, frames, length } = given;
  const { stride } = passage;
  const before = step.timeline.fixed(passage.before);
  if (before < 0) refuse("its padding is below 0");
  const tail = spanOf(passage) - stride;
  // Whether a frame just outside the input would add to a frame of the output.
  const start = before < tail;
  const end = step.timeline.greatest(D.sub(D.add(site.extent().length, before), D.mul(length, stride))) > 0;
  const ready = end ? confirmed(step, given, site.earliest) : delayed(step, given, site.earliest);
  const signal = masked(step, ready, zero(site), { start, end });
  const window = convTransposeWindowOf(op);
  const extra = window.kernel.map((_, index) => op.ints("output_padding", [])[index] ?? 0);
  const unpadded = unpaddedAlong(site, window, axis, { output_padding: extra.with(axis - 2, Math.max(-tail, 0)) });
  const delay = signal.delay * stride + before;
  if (tail <= 0) return [{ tensor: site.copy(withFirstInput(site, signal.tensor), unpadded)[0], delay }];
  const [sums] = site.copy([signal.tensor, present(site.still(1))], unpadded);
  const total = overlapAdded(site, signal, sums, frames * stride);
  const bias = site.still(2);
  const perChannel = bias && step.along(step.op("Reshape", [bias, [-1]]), total, 1);
  return [{ tensor: perChannel ? step.op("Add", [total, perChannel]) : total, delay }];
}
