/**
 * A list of cache lines that will soon be needed. A tile prefetches one in each step of its sum. Asking for them all at
 * once would stall it for as long as the misses themselves do.
 */
import type * as D from "../../../dims/index.ts";
import { CACHE_LINE, type Target, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { IndexTable, type Pointer } from "./pointer.ts";

/** A tensor of fewer bytes than this is likely to be in the L2 cache already. */
const OUT_OF_CACHE = 384 * 1024;

const MAX_LINES = 512;

/** With four lanes, sums are slow enough for memory to keep up. WebAssembly cannot prefetch at all. */
export const usesPrefetchLists = ({ lanes }: Target): boolean => lanes > 4;

export const isOutOfCache = (k: KernelBuilder, bytes: D.Dim): IrValue => lift(OUT_OF_CACHE).le(k.size(bytes));

export class PrefetchList {
  static readonly BYTES = IndexTable.bytes(MAX_LINES);

  /** The address after the last entry. */
  readonly end: IrValue;

  /** An empty list, in `BYTES` of memory at `start`. */
  constructor(
    private readonly k: KernelBuilder,
    readonly start: IrValue,
  ) {
    this.end = k.variable(start);
  }

  /** Adds the lines of `count` consecutive elements, as far as there is room. */
  add(first: Pointer, count: IrValue): void {
    const { k, start, end } = this;
    const entry = IndexTable.bytes(1);
    const room = lift(PrefetchList.BYTES).sub(end.sub(start)).div(entry);
    const lines = k.let(
      count
        .mul(widthOf(first.dtype))
        .add(CACHE_LINE - 1)
        .div(CACHE_LINE)
        .min(room),
    );
    const address = k.let(first.address);
    k.for(0, lines, 1, (line) => new IndexTable(end).set(k, line, address.add(line.mul(CACHE_LINE))));
    k.set(end, end.add(lines.mul(entry)));
  }
}
