/** The routines that turn a panel's fields into floats: in registers for one row, or in memory for the float tile. */
import { range } from "../../../tensor/shape.ts";
import type { Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { constant, type IrValue } from "../ir/value.ts";
import { floats, MANTISSA_BITS } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { tileShape } from "../tiles/index.ts";
import { type BlockFormat, PANEL, type Panel, PanelReader } from "./panel.ts";

const EXPONENT_BIAS = 127;

/**
 * How many bits of a word one step of a loop decodes. Each of their fields takes three constants, and these must stay in
 * registers beside the sums.
 */
const bitsPerStep = ({ accumulators }: Target) => (accumulators > 8 ? 16 : 8);

/** Gives a function for the field at bit `position` of each lane, less `zero`. It must lie within a float's mantissa. */
function fieldReader(k: KernelBuilder, position: number, bits: number, zero: number): (word: IrValue) => IrValue {
  // Under this exponent, the field's lowest bit is worth 1.
  const exponent = MANTISSA_BITS - position;
  const mask = k.variable(constant((2 ** bits - 1) << position, "vi32"));
  const raise = k.variable(constant((EXPONENT_BIAS + exponent) << MANTISSA_BITS, "vi32"));
  const offset = zero === 0 ? raise.bitcast("vf32") : k.variable(floats(2 ** exponent + zero));
  return (word) => word.and(mask).or(raise).bitcast("vf32").sub(offset);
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

/** For each field in the bits of one step, a function that reads it from a vector of words. */
function fieldReaders(k: KernelBuilder, { bits, levels, zeros }: BlockFormat): ((word: IrValue) => IrValue)[] {
  return range(bitsPerStep(k.target) / bits).map((field) => {
    if (!levels) return fieldReader(k, field * bits, bits, zeros ? 0 : 2 ** (bits - 1));
    const highest = ((field * bits) ^ (8 - bits)) + bits - 1;
    const isClear = (word: IrValue) => range(bits).map((bit) => k.let(word.and(1 << (highest - bit)).eq(0)));
    return (word) => lookUp(isClear(word), levels);
  });
}

/** Receives the next few fields of each column, less their zero points: by field, and then by vector. */
type AtFields = (fields: readonly (readonly IrValue[])[]) => void;

/** Calls `atBlock` with the scales of each block, and with a loop over the block's fields. */
function forEachBlock(
  k: KernelBuilder,
  panel: Panel,
  format: BlockFormat,
  atBlock: (scales: readonly IrValue[], forEachStep: (body: AtFields) => void) => void,
): void {
  const reader = new PanelReader(k, panel, format);
  const readers = fieldReaders(k, format);
  const step = bitsPerStep(k.target);
  k.for(0, panel.blocks, 1, (block) => {
    reader.prefetchScales(block);
    const zeros = reader.zerosOf(block)?.map((zero) => k.let(zero));
    const centred = (field: IrValue, v: number) => (zeros ? field.sub(zeros[v]) : field);
    atBlock(reader.scalesOf(block), (body) =>
      k.for(0, (format.blockSize * format.bits) / 32, 1, () => {
        reader.prefetchWords();
        const words = reader.currentWords().map((word) => k.variable(word));
        k.for(0, 32, step, () => {
          body(readers.map((read) => words.map((word, v) => centred(read(word), v))));
          for (const word of words) k.set(word, word.shr(step));
        });
        reader.nextWords();
      }),
    );
  });
}

/** Writes a panel as floats, in the order that the float tile reads. */
export const decodePanel = routine([...PANEL, "into"], (k, given, format: BlockFormat) => {
  const { lanes } = k.target;
  const into = new Pointer("float32", k.variable(given.into));
  forEachBlock(k, given, format, (loaded, forEachStep) => {
    const scales = loaded.map((scale) => k.let(scale));
    forEachStep((fields) => {
      const vectors = fields.flatMap((row) => row.map((field, v) => field.mul(scales[v])));
      for (const [i, vector] of vectors.entries()) into.plus(i * lanes).store(k, vector);
      k.set(into.address, into.plus(vectors.length * lanes).address);
    });
  });
});

/** Multiplies one row by a panel. The row is contiguous float32, with zeros up to the end of the last block. */
export const multiplyFloatRow = routine([...PANEL, "row", "sums"], (k, given, format: BlockFormat) => {
  const zeroed = () => range(tileShape(k.target).columns / k.target.lanes).map(() => k.variable(floats(0)));
  const row = new Pointer("float32", k.variable(given.row));
  const totals = zeroed();
  forEachBlock(k, given, format, (scales, forEachStep) => {
    // Two sums for each vector, so that one need not wait for the other.
    const parts = [zeroed(), zeroed()];
    forEachStep((fields) => {
      for (const i of fields.keys()) {
        const factor = k.let(row.plus(i).load("f32").splat());
        for (const [v, part] of parts[i % 2].entries()) k.set(part, factor.fma(fields[i][v], part));
      }
      k.set(row.address, row.plus(fields.length).address);
    });
    for (const [v, total] of totals.entries()) k.set(total, parts[0][v].add(parts[1][v]).fma(scales[v], total));
  });
  for (const [v, total] of totals.entries())
    new Pointer("float32", given.sums).plus(v * k.target.lanes).store(k, total);
});
