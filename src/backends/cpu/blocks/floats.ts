/** The routines that turn a panel's fields into floats: in registers for one row, or in memory for the float tile. */
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import type { IrValue } from "../ir/value.ts";
import { floats, MANTISSA_BITS } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { tileShape } from "../tiles/index.ts";
import { type BlockFormat, PANEL, type Panel, PanelReader } from "./panel.ts";

const EXPONENT_BIAS = 127;

/** The field at bit `position` of each lane, less `zero`. It must lie within a float's mantissa. */
function fieldAsFloat(word: IrValue, position: number, bits: number, zero: number): IrValue {
  // Under this exponent, the field's lowest bit is worth 1.
  const exponent = MANTISSA_BITS - position;
  const raised = word.and((2 ** bits - 1) << position).or((EXPONENT_BIAS + exponent) << MANTISSA_BITS);
  return raised.bitcast("vf32").sub(2 ** exponent + zero);
}

/**
 * Looks up each lane's field in the table of levels. `isClear` tells, from the highest bit down, whether that bit of
 * the field is 0.
 */
function lookUp(isClear: readonly IrValue[], levels: readonly number[]): IrValue {
  if (isClear.length === 0) return floats(levels[0]);
  const [highest, ...rest] = isClear;
  const half = levels.length / 2;
  return highest.select(lookUp(rest, levels.slice(0, half)), lookUp(rest, levels.slice(half)));
}

/** Each field of a vector of words, less its zero point. */
function fieldsOf(k: KernelBuilder, { bits, levels }: BlockFormat, loaded: IrValue, zero?: IrValue): IrValue[] {
  const word = k.let(loaded);
  const positions = range(32 / bits).map((field) => field * bits);
  if (levels) {
    return positions.map((position) => {
      const highest = (position ^ (8 - bits)) + bits - 1;
      const isClear = range(bits).map((bit) => k.let(word.and(1 << (highest - bit)).eq(0)));
      return lookUp(isClear, levels);
    });
  }
  const upper = k.let(word.shr(16));
  return positions.map((position) => {
    const field = fieldAsFloat(position < 16 ? word : upper, position % 16, bits, zero ? 0 : 2 ** (bits - 1));
    return zero ? field.sub(zero) : field;
  });
}

/** Receives the fields of one row of words: by vector, and then by their place in the word. */
type AtWords = (fields: readonly (readonly IrValue[])[]) => void;

/** Calls `atBlock` with the scales of each block, and with a loop over the block's words. */
function forEachBlock(
  k: KernelBuilder,
  panel: Panel,
  format: BlockFormat,
  atBlock: (scales: readonly IrValue[], forEachRow: (body: AtWords) => void) => void,
): void {
  const reader = new PanelReader(k, panel, format);
  k.for(0, panel.blocks, 1, (block) => {
    reader.prefetchScales(block);
    const zeros = reader.zerosOf(block)?.map((zero) => k.let(zero));
    atBlock(reader.scalesOf(block), (body) =>
      k.for(0, (format.blockSize * format.bits) / 32, 1, () => {
        reader.prefetchWords(1);
        body(reader.wordsAt().map((word, v) => fieldsOf(k, format, word, zeros?.[v])));
        reader.skipWords(1);
      }),
    );
  });
}

/** Writes a panel as floats, in the order that the float tile reads. */
export const decodePanel = routine([...PANEL, "into"], (k, given, format: BlockFormat) => {
  const { lanes } = k.target;
  const into = new Pointer("float32", k.variable(given.into));
  forEachBlock(k, given, format, (loaded, forEachRow) => {
    const scales = loaded.map((scale) => k.let(scale));
    forEachRow((fields) => {
      for (const [v, ofVector] of fields.entries()) {
        for (const [i, field] of ofVector.entries())
          into.plus((i * fields.length + v) * lanes).store(k, field.mul(scales[v]));
      }
      k.set(into.address, into.plus(fields.flat().length * lanes).address);
    });
  });
});

/** Multiplies one row by a panel. The row is contiguous float32, with zeros up to the end of the last block. */
export const multiplyFloatRow = routine([...PANEL, "row", "sums"], (k, given, format: BlockFormat) => {
  const zeroed = () => range(tileShape(k.target).columns / k.target.lanes).map(() => k.variable(floats(0)));
  const row = new Pointer("float32", k.variable(given.row));
  const totals = zeroed();
  forEachBlock(k, given, format, (scales, forEachRow) => {
    // Two sums for each vector, so that one need not wait for the other.
    const parts = [zeroed(), zeroed()];
    forEachRow((fields) => {
      for (const i of fields[0].keys()) {
        const factor = k.let(row.plus(i).load("f32").splat());
        for (const [v, part] of parts[i % 2].entries()) k.set(part, factor.fma(fields[v][i], part));
      }
      k.set(row.address, row.plus(fields[0].length).address);
    });
    for (const [v, total] of totals.entries()) k.set(total, parts[0][v].add(parts[1][v]).fma(scales[v], total));
  });
  for (const [v, total] of totals.entries())
    new Pointer("float32", given.sums).plus(v * k.target.lanes).store(k, total);
});
