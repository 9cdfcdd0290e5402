/** The kernel for many rows. A workgroup copies a strip of each operand to its memory, and multiplies them from there. */
import * as D from "../../../dims/index.ts";
import { range } from "../../../tensor/shape.ts";
import { estimate } from "../loops/axes.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { inParts, partsFor } from "./parts.ts";
import { functionsOf, type Product } from "./product.ts";

/** Each invocation sums a square of this side, in registers. */
const SIDE = 4;

/** The quads of each line in a strip. Two strips of 64 lines of floats then take about 8 KiB. */
const QUADS = 4;

/** Large tiles read each operand half as often, but only a product with this many results keeps a GPU busy with them. */
const MANY_RESULTS = 2 ** 18;

/** The rows and the columns of the results that one workgroup sums. */
interface Tile {
  readonly height: number;
  readonly width: number;
}

function tileFor({ batches, rows, columns }: Product): Tile {
  if (estimate(columns) <= 16) return { height: 64, width: 16 };
  const isLarge = estimate(D.mul(batches, rows, columns)) >= MANY_RESULTS && estimate(columns) >= 64;
  return isLarge ? { height: 64, width: 64 } : { height: 32, width: 32 };
}

const threadsOf = ({ height, width }: Tile) => (height * width) / SIDE ** 2;

/** The lines of an operand that a tile needs. A strip of them has the quads from term `start` on, up to term `end`. */
interface Lines {
  /** Of the strip in workgroup memory. */
  readonly name: string;
  /** The operand's function. */
  readonly read: string;
  readonly isAlongTerms: boolean;
  readonly first: string;
  readonly count: number;
  /** The operand has this many. A line past its end repeats the last, and its sums are dropped. */
  readonly limit: D.Dim;
}

/** Code that brings strips into workgroup memory by way of registers, and that reads them there. */
function stripsOf(k: Shader, type: string, { name, read, isAlongTerms, first, count, limit }: Lines, threads: number) {
  // The gap puts the quads of one line, which neighbouring invocations store, in different banks of the memory.
  const pitch = count + 2;
  k.declare(`var<workgroup> ${name}: array<${type}, ${QUADS * pitch}>;`);
  const at = (quad: string, line: string) => `${name}[${quad} * ${pitch} + ${line}]`;
  const eachQuad = (write: (register: string, quad: string, line: string) => string) =>
    range((QUADS * count) / threads)
      .map((turn) => {
        const item = `(thread + ${turn * threads})`;
        return isAlongTerms
          ? write(`${name}${turn}`, `(${item} % ${QUADS})`, `${item} / ${QUADS}`)
          : write(`${name}${turn}`, `(${item} / ${count})`, `${item} % ${count}`);
      })
      .join("\n    ");
  return {
    at,
    registers: eachQuad((register) => `var ${register} = ${type}(0);`),
    fetch: eachQuad((register, quad, line) => {
      const term = `start + 4 * ${quad}`;
      const terms = `${read}(batch, min(${first} + ${line}, ${k.size(limit)} - 1), ${term})`;
      return `${register} = ${type}(0); if (${term} < end) { ${register} = ${terms}; }`;
    }),
    store: eachQuad((register, quad, line) => `${at(quad, line)} = ${register};`),
  };
}

/** `grid` has the parts of each sum, the batches, and the tiles along the rows and along the columns. */
function tileCode(k: Shader, product: Product, tile: Tile, grid: readonly D.Dim[]): string {
  const { arithmetic, batches, rows, columns, depth } = product;
  const { quad, sum, ones } = arithmetic;
  const { height, width } = tile;
  const { left, right, finish } = functionsOf(k, product);
  const [lefts, rights] = [
    { ...product.left, name: "lefts", read: left, first: "firstRow", count: height, limit: rows },
    { ...product.right, name: "rights", read: right, first: "firstColumn", count: width, limit: columns },
  ].map((lines) => stripsOf(k, quad, lines, threadsOf(tile)));
  const side = range(SIDE);
  const each = (write: (i: number) => string) => side.map(write).join(" ");
  const vector = (write: (i: number) => string) => `vec4<${sum}>(${side.map(write).join(", ")})`;
  const dot = (a: string, b: string) => arithmetic.dot(k, a, b);
  const totals =
    ones && `rowTotals += ${vector((i) => dot(`a${i}`, ones))}; columnTotals += ${vector((j) => dot(`b${j}`, ones))};`;
  const [part, batch, tileRow, tileColumn] = k.unravel("group", grid);
  const termsPerPart = D.mul(4 * QUADS, D.ceilDiv(depth, D.mul(4 * QUADS, grid[0])));
  // An invocation's columns lie `across` apart, so that neighbours read and write neighbours.
  const across = width / SIDE;
  return /* wgsl */ `let part = ${part};
  let batch = ${batch};
  let firstRow = ${tileRow} * ${height};
  let firstColumn = ${tileColumn} * ${width};
  let y = thread / ${across} * ${SIDE};
  let x = thread % ${across};
  ${each((i) => `var sums${i} = vec4<${sum}>(0);`)}
  var rowTotals = vec4<${sum}>(0);
  var columnTotals = vec4<${sum}>(0);
  ${lefts.registers} ${rights.registers}
  let begin = part * ${k.size(termsPerPart)};
  let end = min(begin + ${k.size(termsPerPart)}, ${k.size(depth)});
  // Each turn multiplies the strips that the one before has fetched, while the next are on their way.
  for (var start = begin; start < end + ${4 * QUADS}; start += ${4 * QUADS}) {
    ${lefts.store} ${rights.store}
    workgroupBarrier();
    ${lefts.fetch} ${rights.fetch}
    if (start > begin) { for (var quad = 0; quad < ${QUADS}; quad++) {
      ${each((i) => `let a${i} = ${lefts.at("quad", `y + ${i}`)};`)}
      ${each((j) => `let b${j} = ${rights.at("quad", `x + ${j * across}`)};`)}
      ${each((i) => `sums${i} += ${vector((j) => dot(`a${i}`, `b${j}`))};`)}
      ${totals ?? ""}
    } }
    workgroupBarrier();
  }
  var sums = array(${side.map((i) => `sums${i}`).join(", ")});
  for (var i = 0; i < min(${SIDE}, ${k.size(rows)} - firstRow - y); i++) {
    for (var j = 0; j < ${SIDE} && firstColumn + x + j * ${across} < ${k.size(columns)}; j++) {
      ${finish}(part * ${k.size(batches)} + batch, firstRow + y + i, firstColumn + x + j * ${across}, sums[i][j], vec2(rowTotals[i], columnTotals[j]));
    }
  }`;
}

/** It does nothing in a run in which `isOn` is 0. */
export function multiplyTiles(s: Schedule, product: Product, isOn: D.Dim): void {
  const { name, batches, rows, columns, depth } = product;
  const tile = tileFor(product);
  const tiles = [batches, D.ceilDiv(rows, tile.height), D.ceilDiv(columns, tile.width)];
  const parts = partsFor(depth, D.mul(tile.height, tile.width, ...tiles));
  const grid = [parts, ...tiles];
  const flops = D.mul(2, batches, rows, columns, depth);
  const shape = { name, flops, workgroupSize: threadsOf(tile), workgroups: D.mul(isOn, ...grid) };
  inParts(s, product, { parts, isOn }, (cut) => s.dispatch(shape, (k) => tileCode(k, cut, tile, grid)));
}
