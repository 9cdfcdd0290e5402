/** The kernel for many rows. A workgroup copies a strip of each operand to its memory, and multiplies them from there. */
import * as D from "../../../dims/index.ts";
import { range } from "../../../tensor/shape.ts";
import { estimate } from "../loops/axes.ts";
import type { Schedule } from "../schedule.ts";
import { functionsOf, type Operand, type Product } from "./product.ts";

/** Each invocation sums a square of this side, in registers. */
const SIDE = 4;

/** The quads of each line in a strip. Two strips of 64 lines of floats then take 8 KiB. */
const QUADS = 4;

/** Large tiles read each operand half as often, but only a product with this many results keeps a GPU busy with them. */
const MANY_RESULTS = 2 ** 18;

/** The invocations along the rows and along the columns. */
function gridFor({ batches, rows, columns }: Product): [down: number, across: number] {
  if (estimate(columns) <= 4 * SIDE) return [16, 4];
  const isLarge = estimate(D.mul(batches, rows, columns)) >= MANY_RESULTS && estimate(columns) >= 16 * SIDE;
  return isLarge ? [16, 16] : [8, 8];
}

/** It does nothing in a run in which `isOn` is 0. */
export function multiplyTiles(s: Schedule, product: Product, isOn: D.Dim): void {
  const { name, arithmetic, batches, rows, columns, depth } = product;
  const [down, across] = gridFor(product);
  const threads = down * across;
  const height = SIDE * down;
  const width = SIDE * across;
  const grid = [batches, D.ceilDiv(rows, height), D.ceilDiv(columns, width)];
  const flops = D.mul(2, batches, rows, columns, depth);
  s.dispatch({ name, flops, workgroupSize: threads, workgroups: D.mul(isOn, ...grid) }, (k) => {
    const { left, right, finish } = functionsOf(k, product);
    const { quad, sum, ones } = arithmetic;
    k.declare(`var<workgroup> lefts: array<${quad}, ${QUADS * height}>;`);
    k.declare(`var<workgroup> rights: array<${quad}, ${QUADS * width}>;`);
    /** A line past the end repeats the last, and its sums are dropped. */
    const fill = (strip: string, read: string, { isAlongTerms }: Operand, lines: number, first: string, count: D.Dim) =>
      range((QUADS * lines) / threads).map((turn) => {
        const item = `(thread + ${turn * threads})`;
        return /* wgsl */ `{
      let line = ${isAlongTerms ? `${item} / ${QUADS}` : `${item} % ${lines}`};
      let quad = ${isAlongTerms ? `${item} % ${QUADS}` : `${item} / ${lines}`};
      var terms = ${quad}(0);
      if (start + 4 * quad < ${k.size(depth)}) { terms = ${read}(batch, min(${first} + line, ${k.size(count)} - 1), start + 4 * quad); }
      ${strip}[quad * ${lines} + line] = terms;
    }`;
      });
    const side = range(SIDE);
    const each = (write: (i: number) => string) => side.map(write).join(" ");
    const vector = (write: (i: number) => string) => `vec4<${sum}>(${side.map(write).join(", ")})`;
    const dot = (a: string, b: string) => arithmetic.dot(k, a, b);
    const totals =
      ones &&
      `rowTotals += ${vector((i) => dot(`a${i}`, ones))}; columnTotals += ${vector((j) => dot(`b${j}`, ones))};`;
    const [batch, tileRow, tileColumn] = k.unravel("group", grid);
    // An invocation's columns lie `across` apart, so that neighbours read and write neighbours.
    return /* wgsl */ `let batch = ${batch};
  let firstRow = ${tileRow} * ${height};
  let firstColumn = ${tileColumn} * ${width};
  let y = thread / ${across} * ${SIDE};
  let x = thread % ${across};
  ${each((i) => `var sums${i} = vec4<${sum}>(0);`)}
  var rowTotals = vec4<${sum}>(0);
  var columnTotals = vec4<${sum}>(0);
  for (var start = 0; start < ${k.size(depth)}; start += ${4 * QUADS}) {
    ${fill("lefts", left, product.left, height, "firstRow", rows).join("\n    ")}
    ${fill("rights", right, product.right, width, "firstColumn", columns).join("\n    ")}
    workgroupBarrier();
    for (var quad = 0; quad < ${QUADS}; quad++) {
      ${each((i) => `let a${i} = lefts[quad * ${height} + y + ${i}];`)}
      ${each((j) => `let b${j} = rights[quad * ${width} + x + ${j * across}];`)}
      ${each((i) => `sums${i} += ${vector((j) => dot(`a${i}`, `b${j}`))};`)}
      ${totals ?? ""}
    }
    workgroupBarrier();
  }
  var sums = array(${side.map((i) => `sums${i}`).join(", ")});
  for (var i = 0; i < min(${SIDE}, ${k.size(rows)} - firstRow - y); i++) {
    for (var j = 0; j < ${SIDE} && firstColumn + x + j * ${across} < ${k.size(columns)}; j++) {
      ${finish}(batch, firstRow + y + i, firstColumn + x + j * ${across}, sums[i][j], vec2(rowTotals[i], columnTotals[j]));
    }
  }`;
  });
}
