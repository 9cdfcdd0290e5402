/**
 * The cache of keys or values of a GroupQueryAttention, as [batch, head, slot, feature]. A position counts tokens from
 * the start of a sequence, and each sequence has a length of its own. What differs between sequences is [batch, 1].
 */
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import { axisSize, shapeOf } from "../attention/heads.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { unpack } from "./blocks.ts";
import { checkCount, countTo } from "./domain.ts";

/** The positions that one call works on. */
export interface DecodingStep {
  /** A call that brings all the tokens starts at position 0, and its shorter sequences end in padding. */
  readonly isPrompt: OutletId;
  /** The position of the first query. */
  readonly starts: OutletId;
  /** The position of the first new key. Those before it are in the past. */
  readonly pastEnds: OutletId;
  readonly lengths: OutletId;
  /** The position in slot 0 of the past, where that is not 0. */
  readonly evicted?: OutletId;
  /** The position in each slot of the keys that the queries look at. */
  readonly attended: OutletId;
  /** The position in each slot of the cache that the call leaves. */
  readonly retained: OutletId;
  /** Whether a sequence's length agrees with the sizes of the caches and the bias. It is absent where the call appends. */
  readonly fits?: OutletId;
}

interface StepInputs {
  readonly queries: OutletId;
  readonly keys: OutletId;
  readonly past?: OutletId;
  /** The last position of each sequence. */
  readonly last: OutletId;
  /** The greatest length. */
  readonly total: OutletId;
  /** It must have a column for each position. */
  readonly bias?: OutletId;
}

const noneNegative = (g: Composer, margins: OutletId[]) => g.op("GreaterOrEqual", [g.op("Min", margins), 0]);

/** A sliding cache is a window with some slack. When it is full, it drops at once all that has left the window. */
function evictedAfter(op: OpContext, g: Composer, capacity: OutletId, lengths: OutletId): OutletId {
  const slack = g.op("Sub", [capacity, op.int("local_window_size")]);
  const stride = g.op("Add", [slack, 1]);
  const excess = g.op("Max", [g.op("Sub", [lengths, capacity]), 0]);
  return g.op("Mul", [g.op("Div", [g.op("Add", [excess, slack]), stride]), stride]);
}

function lengthsOf(op: OpContext, g: Composer, { queries, last, total }: StepInputs) {
  checkCount(op, "seqlens_k", shapeOf(g, queries)[0]);
  checkCount(op, "total_sequence_length", 1);
  return {
    count: axisSize(g, queries, 2),
    longest: g.op("Reshape", [castTo(g, total, "int64"), [1]]),
    lengths: g.op("Add", [g.op("Reshape", [castTo(g, last, "int64"), [-1, 1]]), 1]),
  };
}

/** A step in which each sequence fills the past, and gains all the new keys. Other lengths fail as an index out of range. */
export function appendingStep(op: OpContext, g: Composer, inputs: StepInputs): DecodingStep {
  const { count, longest, lengths } = lengthsOf(op, g, inputs);
  const held = axisSize(g, present(inputs.past), 2);
  const joined = g.op("Add", [held, count]);
  const distanceOf = (length: OutletId) => g.op("Abs", [g.op("Sub", [length, joined])]);
  const starts = g.op("Gather", [held, g.op("Add", [distanceOf(lengths), distanceOf(longest)])]);
  const slots = countTo(g, joined);
  const isPrompt = g.op("Equal", [held, 0]);
  return { isPrompt, starts, pastEnds: starts, lengths, attended: slots, retained: slots };
}

/** A step with any lengths. */
export function generalStep(op: OpContext, g: Composer, inputs: StepInputs): DecodingStep {
  const { queries, keys, past, bias } = inputs;
  const { count, longest, lengths } = lengthsOf(op, g, inputs);
  const isPrompt = g.op("Equal", [count, longest]);
  const starts = g.op("Where", [isPrompt, 0, g.op("Sub", [lengths, count])]);
  // A layer that shares the cache of another brings no keys, and finds them all in its past.
  const mayShare = !D.equals(shapeOf(g, keys)[2], shapeOf(g, queries)[2]);
  const pastEnds = mayShare ? g.op("Where", [g.op("Equal", [axisSize(g, keys, 2), 0]), lengths, starts]) : starts;
  const held = past && axisSize(g, past, 2);
  const margins = [starts, g.op("Sub", [lengths, 1])];
  if (bias) margins.push(g.op("Sub", [axisSize(g, bias, -1), lengths]));
  const step = { isPrompt, starts, pastEnds, lengths };
  if (!op.flag("sliding_window_cache")) {
    const capacity = g.op("Max", [longest, held ?? 0]);
    const slots = countTo(g, capacity);
    margins.push(g.op("Sub", [held ?? 0, pastEnds]), g.op("Sub", [capacity, lengths]));
    return { ...step, attended: slots, retained: slots, fits: noneNegative(g, margins) };
  }
  const window = op.int("local_window_size");
  if (!held || window < 1) op.fail("sliding_window_cache needs past_key and a local_window_size");
  op.atMost(window, shapeOf(g, past)[2], (_, slots) => `the cache has ${slots} slots, but the window takes ${window}`);
  const evicted = evictedAfter(op, g, held, pastEnds);
  return {
    ...step,
    evicted,
    attended: g.op("Add", [evicted, countTo(g, g.op("Add", [held, count]))]),
    retained: g.op("Add", [evictedAfter(op, g, held, lengths), countTo(g, held)]),
    fits: noneNegative(g, margins),
  };
}

/**
 * The entries at these positions: from the past, then the new ones, then zeros. Lengths that do not fit fail as an
 * index out of range.
 */
export function entriesAt(
  g: Composer,
  step: DecodingStep,
  positions: OutletId,
  fresh: OutletId,
  past?: OutletId,
): OutletId {
  if (!step.fits) return g.op("Concat", [present(past), fresh], { axis: 2 });
  const count = axisSize(g, fresh, 2);
  const closed = g.op("Pad", [fresh], { pads: [0, 1], axes: [2] });
  const rows = past ? g.op("Concat", [closed, past], { axis: 2 }) : closed;
  const slots = step.evicted ? g.op("Sub", [positions, step.evicted]) : positions;
  const ofPast = g.op("Add", [slots, g.op("Add", [count, 1])]);
  const ofFresh = g.op("Min", [g.op("Sub", [positions, step.pastEnds]), count]);
  const found = g.op("Where", [g.op("Less", [positions, step.pastEnds]), ofPast, ofFresh]);
  const row = g.op("Where", [step.fits, found, axisSize(g, rows, 2)]);
  const perHead = g.op("Expand", [g.op("Unsqueeze", [row, [1, 3]]), concrete([1, shapeOf(g, fresh)[1], 1, 1])]);
  return g.op("GatherND", [rows, perHead], { batch_dims: 2 });
}

/** How floats are kept in a cache. */
export interface Encoding {
  encode(floats: OutletId): OutletId;
  decode(stored: OutletId): OutletId;
}

/** Fields of 4 bits are kept with this much added, two to a byte, from the low bits up. */
const NIBBLE_OFFSET = 8;

/** `name` is "k" or "v". A quantised cache holds signed multiples of a scale. */
export function encodingOf(op: OpContext, g: Composer, name: string, size: number, scale?: OutletId): Encoding {
  const granularity = op.choice(`${name}_quant_type`, ["NONE", "PER_TENSOR", "PER_CHANNEL"]);
  const bits = granularity === "NONE" ? 0 : op.int("kv_cache_bit_width", 0);
  const dtype = granularity === "NONE" ? op.dtype("query") : bits === 4 ? "uint8" : "int8";
  if (op.has("past_key") && op.dtype("past_key") !== dtype) {
    op.unsupported(`a cache of ${op.dtype("past_key")} is not supported with these attributes; it must be ${dtype}`);
  }
  if (granularity === "NONE") return { encode: (x) => castTo(g, x, dtype), decode: (x) => castTo(g, x, "float32") };
  if (bits !== 4 && bits !== 8) op.unsupported(`kv_cache_bit_width is ${bits}; it can be 4, 8`);
  if (!scale) op.fail(`${name}_quant_type needs ${name}_scale`);
  const scaleShape = granularity === "PER_TENSOR" ? [1] : [op.int("kv_num_heads"), 1, size];
  checkCount(op, `${name}_scale`, D.product(scaleShape));
  const unit = g.op("Reshape", [scale, scaleShape]);
  const limit = 2 ** (bits - 1);
  return {
    encode(x) {
      const levels = g.op("Clip", [g.op("Round", [g.op("Div", [x, unit])]), -limit, limit - 1]);
      if (bits === 8) return castTo(g, levels, dtype);
      const fields = g.op("Add", [levels, NIBBLE_OFFSET]);
      const [low, high] = [0, 1].map((first) => g.op("Slice", [fields, [first], [size], [3], [2]]));
      return castTo(g, g.op("Add", [low, g.op("Mul", [high, 16])]), dtype);
    },
    decode(x) {
      if (bits === 8) return g.op("Mul", [castTo(g, x, "float32"), unit]);
      return g.op("Mul", [g.op("Sub", [castTo(g, unpack(g, x, 4, bits, size), "float32"), NIBBLE_OFFSET]), unit]);
    },
  };
}
