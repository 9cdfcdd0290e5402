/**
 * The routines for a product whose rows are rounded to 8 bits. Each block of a row is scaled so that its greatest
 * magnitude is 127. A block is multiplied in pieces, each of which is summed exactly in integers and then scaled.
 */
import { range } from "../../../tensor/shape.ts";
import type { Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { apply, constant, type IrValue, shuffle } from "../ir/value.ts";
import { acrossLanes } from "../loops/lanes.ts";
import { floats, greaterMagnitude, ROUNDER, smallInteger } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { tileShape } from "../tiles/index.ts";
import { type BlockFormat, PANEL, PanelReader } from "./panel.ts";

/** An instruction that multiplies the parts of each lane. Fields are unsigned, and a row's terms are signed. */
interface DotProduct {
  /** The type of a term. A field is widened to the same size. */
  readonly term: "int8" | "int16";
  /** Whether a lane holds two sums of 16 bits, and not one of 32. */
  readonly hasHalfSums: boolean;
  /** The most terms in a piece, so that no sum overflows or is rounded as a float. */
  readonly longestPiece: number;
  multiplyAdd(fields: IrValue, terms: IrValue, sum: IrValue): IrValue;
}

const QUADS: DotProduct = {
  term: "int8",
  hasHalfSums: false,
  longestPiece: 256,
  multiplyAdd: (fields, terms, sum) => apply("dot4", sum, fields, terms),
};

/** For fields of at most 4 bits, which are the same whether they are read as signed or not. */
const SIGNED_QUADS: DotProduct = {
  ...QUADS,
  multiplyAdd: (fields, terms, sum) => apply("dot4Signed", sum, fields, terms),
};

/** For fields of at most 4 bits. Each half sums 16 products of at most 15 × 127. */
const BYTE_PAIRS: DotProduct = {
  term: "int8",
  hasHalfSums: true,
  longestPiece: 32,
  multiplyAdd: (fields, terms, sum) => apply("add16", sum, apply("dot2", terms, fields)),
};

const WIDE_PAIRS: DotProduct = {
  term: "int16",
  hasHalfSums: false,
  longestPiece: 256,
  multiplyAdd: (fields, terms, sum) => sum.add(apply("dot", fields, terms)),
};

function dotProductOf(target: Target, bits: number): DotProduct {
  if (target.integerTile === "byteQuads") return QUADS;
  if (bits > 4) return WIDE_PAIRS;
  if (target.integerTile === "signedQuads") return SIGNED_QUADS;
  return target.hasSmallDot ? BYTE_PAIRS : WIDE_PAIRS;
}

/**
 * A piece of a row is stored as its terms, its scale, and a word that takes off the weights' zero point. That word is
 * -Σ terms as a float where zero points are given, and otherwise the value from which the sums start. The pieces of one
 * tile's rows lie side by side.
 */
export function piecesOf(target: Target, { bits, blockSize }: BlockFormat) {
  const dot = dotProductOf(target, bits);
  const termBits = dot.term === "int8" ? 8 : 16;
  const terms = Math.min(blockSize, dot.longestPiece);
  const termWords = (terms * termBits) / 32;
  const masksPerWord = termBits / bits;
  return { dot, termBits, terms, termWords, masksPerWord, words: termWords + 2, perBlock: blockSize / terms };
}

/** A vector of any lanes of several, whose numbers continue from one vector to the next. */
function pickLanes(vectors: readonly IrValue[], picks: readonly number[]): IrValue {
  const lanes = picks.length;
  const [first, second = first, ...rest] = vectors;
  const fromTwo = shuffle(
    first,
    second,
    picks.map((pick) => pick % (2 * lanes)),
  );
  return rest.reduce((picked, vector, i) => {
    const isHere = (pick: number) => Math.floor(pick / lanes) === i + 2;
    const merged = picks.map((pick, lane) => (isHere(pick) ? lanes + (pick % lanes) : lane));
    return shuffle(picked, vector, merged);
  }, fromTwo);
}

/** One mask takes fields that lie a term's width apart in a word. This puts terms in the order of those masks. */
function inOrderOfFields(vectors: readonly IrValue[], lanes: number, bits: number, termBits: number): IrValue[] {
  const perWord = 32 / bits;
  const perLane = 32 / termBits;
  const source = (place: number) => {
    const within = place % perWord;
    return place - within + (within % perLane) * (termBits / bits) + Math.floor(within / perLane);
  };
  return vectors.map((_, v) =>
    pickLanes(
      vectors,
      range(lanes).map((lane) => source(v * lanes + lane)),
    ),
  );
}

/** A block whose greatest magnitude is under this counts as zeros, since the reciprocal of its scale would overflow. */
const NEGLIGIBLE = 2 ** -119;

/** An integer that is held as a float, in the low 22 bits of a lane. */
const lowBitsOf = (x: IrValue) => x.add(ROUNDER).bitcast("vi32");

/** Writes a row's pieces. The row is contiguous float32, with zeros up to the end of the last block. */
export const roundRow = routine(["row", "blocks", "into"], (k, given, format: BlockFormat) => {
  const { lanes } = k.target;
  const { bits, blockSize } = format;
  const piece = piecesOf(k.target, format);
  const { dot } = piece;
  const step = Math.min(piece.terms, 32);
  const vectorsAt = (at: Pointer) => range(step / lanes).map((v) => at.plus(v * lanes).load("vf32"));
  const into = new Pointer("int32", k.variable(given.into));

  function correctionOf(sum: IrValue): IrValue {
    if (format.zeros) return apply("neg", sum).bitcast("vi32");
    const start = k.let(smallInteger(k.let(sum.mul(-(2 ** (bits - 1)) / (dot.hasHalfSums ? 2 : 1)))));
    return dot.hasHalfSums ? start.shl(16).or(start.and(0xffff)) : start;
  }

  k.for(0, given.blocks, 1, (block) => {
    const values = new Pointer("float32", given.row).plus(block.mul(blockSize)).pin(k);
    const magnitudes = k.variable(floats(0));
    k.for(0, blockSize, step, (i) => {
      const some = vectorsAt(values.plus(i).pin(k)).map((x) => apply("abs", x));
      k.set(magnitudes, greaterMagnitude(magnitudes, some.reduce(greaterMagnitude)));
    });
    const greatest = acrossLanes(k, magnitudes, greaterMagnitude);
    const factor = k.let(floats(127).div(greatest.max(NEGLIGIBLE)));
    const scale = k.let(
      greatest
        .lt(NEGLIGIBLE)
        .select(floats(0), greatest)
        .mul(1 / 127),
    );

    k.for(0, blockSize, piece.terms, (first) => {
      const sum = k.variable(floats(0));
      k.for(0, piece.terms, step, (i) => {
        const rounded = vectorsAt(values.plus(first.add(i)).pin(k)).map((x) => k.let(apply("round", x.mul(factor))));
        k.set(
          sum,
          rounded.reduce((a, b) => a.add(b), sum),
        );
        const terms = into.as(dot.term).plus(i).pin(k);
        const together = Math.ceil(32 / bits / lanes);
        for (let v = 0; v < rounded.length; v += together) {
          const ordered = inOrderOfFields(rounded.slice(v, v + together), lanes, bits, piece.termBits);
          for (const [j, x] of ordered.entries()) terms.plus((v + j) * lanes).store(k, lowBitsOf(x));
        }
      });
      const total = acrossLanes(k, sum, (a, b) => a.add(b));
      into.as("float32").plus(piece.termWords).store(k, scale.lane(0));
      into.plus(piece.termWords + 1).store(k, correctionOf(total).lane(0));
      k.set(into.address, into.plus(piece.words * tileShape(k.target).rows).address);
    });
  });
});

/** Gives a function that reads a row of words as rows of fields, which are each as wide as a term. */
function unpacker(k: KernelBuilder, format: BlockFormat, reader: PanelReader): () => IrValue[][] {
  const { bits } = format;
  const { termBits, masksPerWord } = piecesOf(k.target, format);
  if (masksPerWord === 1) return () => [reader.currentWords()];
  const mask = k.variable(constant((2 ** bits - 1) * (termBits === 8 ? 0x01010101 : 0x00010001), "vi32"));
  return () => {
    const words = reader.currentWords().map((word) => k.let(word));
    return range(masksPerWord).map((i) => words.map((word) => (i > 0 ? word.shr(i * bits) : word).and(mask)));
  };
}

/** Writes a panel's fields, each as wide as a term. A whole tile of rows has no register to spare for doing that. */
export const unpackPanel = routine([...PANEL, "into"], (k, given, format: BlockFormat) => {
  const reader = new PanelReader(k, given, format);
  const unpack = unpacker(k, format, reader);
  const into = new Pointer("int32", k.variable(given.into));
  k.for(0, given.blocks.mul((format.blockSize * format.bits) / 32), 1, () => {
    reader.prefetchWords();
    const vectors = unpack().flat();
    for (const [i, fields] of vectors.entries()) into.plus(i * k.target.lanes).store(k, fields);
    k.set(into.address, into.plus(vectors.length * k.target.lanes).address);
    reader.nextWords();
  });
});

const OPERANDS = [...PANEL, "pieces", "sums", "ahead"] as const;

/** The sums of a tile, which stay in registers if these have room for them beside the integer sums. */
function totalsOf(k: KernelBuilder, sums: IrValue, count: number) {
  const places = range(count).map((i) => new Pointer("float32", sums).plus(i * k.target.lanes));
  const held = 2 * count <= k.target.accumulators ? places.map(() => k.variable(floats(0))) : undefined;
  if (!held) for (const place of places) place.store(k, floats(0));
  return {
    addProduct(i: number, a: IrValue, b: IrValue): void {
      if (held) k.set(held[i], a.fma(b, held[i]));
      else places[i].store(k, a.fma(b, places[i].load("vf32")));
    },
    finish(): void {
      for (const [i, total] of held?.entries() ?? []) places[i].store(k, total);
    },
  };
}

/** For a whole tile of rows, `words` must be what `unpackPanel` has written. */
const tileOfPieces = routine(OPERANDS, (k, given, { rows, ...format }: BlockFormat & { rows: number }) => {
  const tile = tileShape(k.target);
  const isWhole = rows === tile.rows;
  const vectors = tile.columns / k.target.lanes;
  const piece = piecesOf(k.target, format);
  const { dot } = piece;
  const stepsPerRow = isWhole ? 1 : piece.masksPerWord;

  const reader = new PanelReader(k, given, format);
  const unpack = isWhole ? () => [reader.currentWords()] : unpacker(k, format, reader);
  const pieces = new Pointer("int32", k.variable(given.pieces));
  const totals = totalsOf(k, given.sums, rows * vectors);

  function multiplyPiece(block: IrValue): void {
    const trailerOf = (row: number) => pieces.plus(row * piece.words + piece.termWords);
    const startOf = (row: number) => (format.zeros ? constant(0, "vi32") : trailerOf(row).plus(1).load("i32").splat());
    const sums = range(rows).map((row) => {
      const start = k.let(startOf(row));
      return range(vectors).map(() => k.variable(start));
    });
    k.for(0, 4 * piece.termWords, 4 * stepsPerRow, (offset) => {
      if (isWhole) reader.prefetchLine(given.ahead);
      else reader.prefetchWords();
      const terms = new Pointer("int32", k.let(pieces.address.add(offset)));
      for (const [step, unpacked] of unpack().entries()) {
        const fields = unpacked.map((vector) => k.let(vector));
        for (const [row, ofRow] of sums.entries()) {
          const term = terms.plus(row * piece.words + step);
          const factor = k.let(term.load("i32").splat());
          for (const [v, sum] of ofRow.entries()) k.set(sum, dot.multiplyAdd(fields[v], factor, sum));
        }
      }
      reader.nextWords();
    });
    const scales = reader.scalesOf(block).map((scale) => k.let(scale));
    const zeros = reader.zerosOf(block)?.map((zero) => k.let(zero));
    for (const [row, ofRow] of sums.entries()) {
      const [scale, negatedSum] = [0, 1].map((i) => trailerOf(row).as("float32").plus(i).load("f32").splat());
      const scaleOfRow = k.let(scale);
      for (const [v, sum] of ofRow.entries()) {
        const product = (dot.hasHalfSums ? apply("dot", sum, 0x00010001) : sum).convert("vf32");
        const centred = zeros ? zeros[v].fma(negatedSum, product) : product;
        totals.addProduct(row * vectors + v, centred.mul(scales[v]), scaleOfRow);
      }
    }
    k.set(pieces.address, pieces.plus(piece.words * tile.rows).address);
  }

  k.for(0, given.blocks, 1, (block) => {
    reader.prefetchScales(block);
    k.for(0, piece.perBlock, 1, () => multiplyPiece(block));
  });
  totals.finish();
});

/**
 * Multiplies up to a tile's rows by a panel, and writes a panel's width of sums for each. A whole tile reads the
 * panel from `unpacked`, and prefetches the memory that lies `ahead` bytes after that.
 */
export const multiplyRoundedRows = routine([...OPERANDS, "unpacked", "rows"], (k, given, format: BlockFormat) => {
  const tile = tileShape(k.target);
  const done = k.variable(k.size(0));
  for (const rows of [tile.rows, 2, 1]) {
    k.for(done, given.rows.sub(rows - 1), rows, (row) => {
      const pieces = new Pointer("int32", given.pieces).plus(row.mul(piecesOf(k.target, format).words)).address;
      const sums = new Pointer("float32", given.sums).plus(row.mul(tile.columns)).address;
      const words = rows === tile.rows ? given.unpacked : given.words;
      tileOfPieces(k, { ...given, words, pieces, sums }, { ...format, rows });
      k.set(done, row.add(rows));
    });
  }
});
