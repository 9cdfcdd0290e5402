/**
 * Prefetching of the cache lines that will soon be needed, a few in each step of a sum. Asking for them all at once
 * would stall it for as long as the misses themselves do.
 */
import * as D from "../../../dims/index.ts";
import type { LoopAxis } from "../../../plan/loop-axes.ts";
import { CACHE_LINE, LEAST_PAGE, type Target, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { locate } from "./axes.ts";
import { IndexTable, type Pointer } from "./pointer.ts";

/** A tensor of fewer bytes than this is likely to be in the L2 cache already. */
const OUT_OF_CACHE = 384 * 1024;

const MAX_LINES = 512;
const ENTRY = IndexTable.bytes(1);

/** With four lanes, sums are slow enough for memory to keep up. WebAssembly cannot prefetch at all. */
export const usesPrefetchLists = ({ lanes }: Target): boolean => lanes > 4;

export const isOutOfCache = (k: KernelBuilder, bytes: D.Dim): IrValue => lift(OUT_OF_CACHE).le(k.size(bytes));

/** Consecutive elements. */
export interface Stretch {
  readonly first: Pointer;
  readonly count: D.Dim;
}

/** The most bytes that one step prefetches. A stretch that needs more has gaps that nothing reads, and is left alone. */
const MAX_PACE = 8 * CACHE_LINE;

/**
 * Spreads the prefetching of a stretch over `parts` loops of `steps` steps each, in the order of its addresses. Returns a
 * function that emits one step's share, for loop number `part`.
 */
export function prefetchInSteps(
  k: KernelBuilder,
  { first, count }: Stretch,
  { part, parts, steps }: { part: IrValue; parts: D.Dim; steps: D.Dim },
): () => void {
  const pace = D.ceilDiv(D.mul(count, widthOf(first.dtype)), D.max(D.mul(parts, steps), 1));
  const bytes = k.let(k.size(pace));
  const at = k.variable(first.address.add(part.mul(k.size(steps)).mul(bytes)));
  return () => {
    if (typeof pace !== "number") {
      k.for(0, bytes.le(MAX_PACE).select(bytes, 0), CACHE_LINE, (offset) => k.prefetch(at.add(offset)));
    } else if (pace <= MAX_PACE) for (let offset = 0; offset < pace; offset += CACHE_LINE) k.prefetch(at.add(offset));
    k.set(at, at.add(bytes));
  };
}

const PAGES_PER_WINDOW = 16;

/** Among several threads, the next window would mostly hold another thread's work. */
export const prefetchesWindows = (target: Target): boolean => usesPrefetchLists(target) && target.hasOneThread === true;

/**
 * For a loop that reads through a long stretch of memory, `bytes` at a time, which is a power of two. While the loop is in
 * one window, this prefetches the next, a line from each page in turn. The CPU's own prefetcher then runs ahead in all
 * those pages at once, which brings memory faster than a single stream does.
 */
export function prefetchNextWindow(k: KernelBuilder, address: IrValue, bytes: number): void {
  const window = PAGES_PER_WINDOW * LEAST_PAGE;
  const round = PAGES_PER_WINDOW * CACHE_LINE;
  const lines = Math.ceil(bytes / CACHE_LINE);
  const at = k.let(address);
  // The loop's line n of its window stands for line ⌊n / 16⌋ of page n mod 16 in the next.
  const page = at.and(round - lines * CACHE_LINE).mul(LEAST_PAGE / CACHE_LINE);
  const inPage = at.and(window - round).shr(Math.log2(PAGES_PER_WINDOW));
  const first = k.let(at.and(-window).add(page).add(inPage));
  for (let line = 0; line < lines; line++) k.prefetch(first.add(window + line * LEAST_PAGE), 1);
}

/** Writes the addresses of the first `lines` cache lines of each of `runs` runs, which lie `stride` bytes apart. */
const listLines = routine(["to", "first", "runs", "stride", "lines"], (k, { to, first, runs, stride, lines }) =>
  k.for(0, runs, 1, (run) => {
    const entries = new IndexTable(k.let(to.add(run.mul(lines).mul(ENTRY))));
    const start = k.let(first.add(run.mul(stride)));
    k.for(0, lines, 1, (line) => entries.set(k, line, start.add(line.mul(CACHE_LINE))));
  }),
);

/** Lines that lie anywhere. A tile prefetches one in each step. */
export class PrefetchList {
  static readonly BYTES = MAX_LINES * ENTRY;

  /** The address after the last entry. */
  readonly end: IrValue;

  /** An empty list, in `BYTES` of memory at `start`. */
  constructor(
    private readonly k: KernelBuilder,
    readonly start: IrValue,
  ) {
    this.end = k.variable(start);
  }

  /** Adds `runs` runs of `count` consecutive elements, which lie `stride` elements apart, if there is room. */
  add(first: Pointer, runs: number, stride: IrValue, count: IrValue): void {
    const { k, start, end } = this;
    const width = widthOf(first.dtype);
    const areJoined = k.let(stride.le(count).and(lift(0).le(stride)));
    const length = areJoined.select(stride.mul(runs - 1).add(count), count);
    const lines = k.let(
      length
        .mul(width)
        .add(CACHE_LINE - 1)
        .div(CACHE_LINE),
    );
    const parts = k.let(areJoined.select(lift(1), runs));
    const bytes = k.let(parts.mul(lines).mul(ENTRY));
    k.if(end.sub(start).add(bytes).le(PrefetchList.BYTES), () => {
      listLines(k, { to: end, first: first.address, runs: parts, stride: stride.mul(width), lines });
      k.set(end, end.add(bytes));
    });
  }

  /**
   * Adds the first `count` elements of `rows` rows of a matrix. They are taken to follow each other along its innermost
   * axis of rows. Where that axis starts over, a few of the wrong lines are listed.
   */
  addRows(matrix: Pointer, axes: readonly LoopAxis[], firstRow: IrValue, rows: number, count: IrValue): void {
    const [first] = locate(this.k, [matrix], axes, firstRow);
    this.add(first, rows, this.k.size(axes.at(-1)?.strides[0] ?? 0), count);
  }
}
