/** Framing as exporters write it: a Gather along time, at indices that are computed from a Range. */
import { Fact } from "../../../graph/fact.ts";
import { isOp } from "../../../graph/op.ts";
import type { OpContext } from "../../../ops/context.ts";
import { castTo } from "../../../ops/elementwise/operands.ts";
import { isRelabelling, movesFirstInputOnly } from "../../../ops/traits.ts";
import { delayed, type Ramp, readyDelay, type Signal, shifted } from "../signal.ts";
import type { Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";
import { eachFrame, unmerged } from "./frames.ts";
import { windowsOver } from "./windows.ts";

const PICKS_ANYWHERE = "its indices do not move along the signal at a steady pace";

/** The least and the greatest element of a constant input. */
export function boundsOf(op: OpContext, slot: number): [low: number, high: number] | undefined {
  const numbers = op.fact(slot).constant?.tensor().numbers();
  if (!numbers) return undefined;
  let [low, high] = [numbers[0], numbers[0]];
  for (const number of numbers) [low, high] = [Math.min(low, number), Math.max(high, number)];
  return [low, high];
}

/** What is known of a node's result, if that holds indices which rise steadily with time. */
export function rampOf({ node, op, step, timed, path, signal }: Site, result: Signal): Ramp | undefined {
  if (!["int32", "int64"].includes(step.dtype(result.tensor))) return undefined;
  if (isOp(node.op, "Range")) {
    const [start, rise] = [0, 2].map((slot) => Fact.valuesOf(op.fact(slot))?.[0]);
    return typeof start === "number" && typeof rise === "number" ? { rise, low: start, high: start } : undefined;
  }
  if (timed.length !== 1) return undefined;
  const [slot] = timed;
  const { ramp, frames } = signal(slot);
  if (!ramp || frames !== result.frames) return undefined;
  const moves = isRelabelling(node.op) || (movesFirstInputOnly(node.op) && path?.passage.kind === "each");
  if (moves || isOp(node.op, "Cast")) return ramp;
  const [low, high] = (isOp(node.op, "Add", "Mul") && boundsOf(op, 1 - slot)) || [];
  if (low === undefined || high === undefined) return undefined;
  if (isOp(node.op, "Add")) return { rise: ramp.rise, low: ramp.low + low, high: ramp.high + high };
  return low === high && low > 0 ? { rise: ramp.rise * low, low: ramp.low * low, high: ramp.high * low } : undefined;
}

/** Along time, each frame of the indices picks from a window of the signal. */
export const gather: StreamOp = (site) => {
  const { op, step, timed, path } = site;
  if (path?.passage.kind === "each") return eachFrame(site);
  if (timed.length < 2) refuse(PICKS_ANYWHERE);
  const axis = op.axis(op.int("axis"), op.rank(0));
  const [data, picks] = timed.map((slot) => unmerged(site.signal(slot)));
  const { ramp, frames } = picks;
  if (!ramp || ramp.low < 0 || data.axis !== axis || data.frames !== ramp.rise * frames) refuse(PICKS_ANYWHERE);
  const { rise, low, high } = ramp;
  const earliest = Math.max(site.earliest, readyDelay(picks));
  const source = low === 0 ? data : shifted(delayed(step, data), low);
  const run = windowsOver({ ...site, earliest }, source, high - low + 1, rise);
  const indices = delayed(step, picks, run.delay).tensor;
  // Indices of 32 bits wrap around in a long stream. Their distance from the first frame at hand stays right.
  const first = castTo(step.graph, step.firstIndex(data.frames, run.firstTap - low), op.dtype(1));
  const places = castTo(step.graph, step.op("Sub", [indices, first]), "int64");
  return [{ tensor: step.pick(run.tensor, axis, places), delay: run.delay }];
};
