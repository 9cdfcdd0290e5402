/** A panel of weights that are quantised in blocks, as the routines of a block product read it. */
import type { DType } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import { CACHE_LINE, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { Pointer } from "../loops/pointer.ts";
import { prefetchesWindows, prefetchNextWindow } from "../loops/prefetch.ts";
import { tileShape } from "../tiles/index.ts";

/** How weights are quantised, as in `BlockMatmulSpec`, and the types in which their scales and zero points are stored. */
export interface BlockFormat {
  readonly bits: number;
  readonly blockSize: number;
  readonly levels?: readonly number[];
  readonly scales: DType;
  readonly zeros?: DType;
}

/** The addresses of a panel's parts, and its number of blocks. */
export const PANEL = ["words", "scales", "zeros", "blocks"] as const;
export type Panel = Record<(typeof PANEL)[number], IrValue>;

/** How many bytes of words a routine prefetches ahead, if it has too few rows to hide the memory's latency. */
const STREAM_LEAD = 4096;

/** Walks down a panel. Each row of words, scales or zero points is read as a list of vectors. */
export class PanelReader {
  readonly columns: number;
  private readonly words: Pointer;

  constructor(
    private readonly k: KernelBuilder,
    private readonly panel: Panel,
    private readonly format: BlockFormat,
  ) {
    this.columns = tileShape(k.target).columns;
    this.words = new Pointer("int32", k.variable(panel.words));
  }

  currentWords(): IrValue[] {
    return this.vectorsAt(this.words, "vi32");
  }

  nextWords(): void {
    this.k.set(this.words.address, this.words.plus(this.columns).address);
  }

  scalesOf(block: IrValue): IrValue[] {
    return this.vectorsAt(this.rowOf(this.format.scales, this.panel.scales, block), "vf32");
  }

  zerosOf(block: IrValue): IrValue[] | undefined {
    const { zeros } = this.format;
    const type = zeros === "uint8" ? "vi32" : "vf32";
    return zeros && this.vectorsAt(this.rowOf(zeros, this.panel.zeros, block), type).map((z) => z.convert("vf32"));
  }

  prefetchWords(): void {
    const { k, words } = this;
    if (prefetchesWindows(k.target)) prefetchNextWindow(k, words.address, 4 * this.columns);
    else this.prefetch(words.address.add(STREAM_LEAD), 4 * this.columns);
  }

  prefetchScales(block: IrValue): void {
    const { bits, blockSize, scales } = this.format;
    const lead = Math.ceil(STREAM_LEAD / ((this.columns * blockSize * bits) / 8));
    this.prefetch(this.rowOf(scales, this.panel.scales, block.add(lead)).address, widthOf(scales) * this.columns);
  }

  /** Prefetches one cache line, at a distance in bytes from the current row of words. */
  prefetchLine(distance: IrValue): void {
    this.k.prefetch(this.words.address.add(distance));
  }

  private prefetch(address: IrValue, bytes: number): void {
    for (let offset = 0; offset < bytes; offset += CACHE_LINE) this.k.prefetch(address.add(offset));
  }

  private rowOf(dtype: DType, first: IrValue, block: IrValue): Pointer {
    return new Pointer(dtype, first).plus(block.mul(this.columns)).pin(this.k);
  }

  private vectorsAt(row: Pointer, type: "vi32" | "vf32"): IrValue[] {
    const { lanes } = this.k.target;
    return range(this.columns / lanes).map((v) => row.plus(v * lanes).load(type));
  }
}
