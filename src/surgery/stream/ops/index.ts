/** Chooses how to stream a node. */
import { bodiesOf, opName } from "../../../graph/op.ts";
import { definitionOf } from "../../../ops/registry.ts";
import type { Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";
import { eachFrame } from "./frames.ts";
import { gather } from "./framing.ts";
import { blockShuffle, concat, pad, repeat, reshape, slice, split } from "./layout.ts";
import { resize } from "./resize.ts";
import { INTO_BODY, recurrent, runningTotal, scan } from "./scans.ts";
import { counted, filled, repeatedFrame } from "./sources.ts";
import { slidingWindows, transposedWindows } from "./windows.ts";

/** For nodes that read no signal, and make one. */
const SOURCES = new Map<string, StreamOp>([
  ["ConstantOfShape", filled],
  ["Expand", repeatedFrame],
  ["Tile", repeatedFrame],
  ["Range", counted],
]);

/** The operators whose inputs or attributes have to be written anew for a chunk. */
const REWRITTEN = new Map<string, StreamOp>([
  ["Pad", pad],
  ["Slice", slice],
  ["Split", split],
  ["Concat", concat],
  ["Gather", gather],
  ["Expand", repeat],
  ["Tile", repeat],
  ["DepthToSpace", blockShuffle],
  ["SpaceToDepth", blockShuffle],
  ["Resize", resize],
  ["RNN", recurrent],
  ["GRU", recurrent],
  ["LSTM", recurrent],
  ["Scan", scan],
  ["CumSum", runningTotal(0)],
  ["CumProd", runningTotal(1)],
]);

export const NEEDS_WHOLE_SIGNAL = "it needs the whole signal at once";

export function streamNode(site: Site): ReturnType<StreamOp> {
  const { node, timed, path } = site;
  const name = opName(node.op);
  if (bodiesOf(node.op).length > 0 && !REWRITTEN.has(name)) refuse(INTO_BODY);
  if (timed.length === 0) {
    const source = SOURCES.get(name) ?? refuse("it makes a tensor whose frames depend on the length of the signal");
    return source(site);
  }
  const rewritten = definitionOf(node.op)?.reshape ? reshape : REWRITTEN.get(name);
  if (rewritten) return rewritten(site);
  const passage = path?.passage;
  if (passage?.kind === "each") return eachFrame(site);
  if (passage?.kind === "window") return (passage.isTransposed ? transposedWindows : slidingWindows)(site, passage);
  return refuse(!passage || passage.kind === "whole" ? NEEDS_WHOLE_SIGNAL : "tgc cannot stream it along this axis");
}
