/**
 * A product with few results and long sums has too few tiles to keep a GPU busy. Its sums are then cut into parts, which
 * have workgroups of their own, and a second kernel adds those up. The sizes of each run decide on the number of parts.
 */
import * as D from "../../../dims/index.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import type { Product } from "./product.ts";

/** Tiles with room for this many sums keep a GPU busy. */
const ENOUGH_SUMS = 2 ** 19;

/** A shorter part would save less time than storing it takes. */
const MIN_TERMS = 128;

const MAX_PARTS = 64;

const mostParts = (depth: D.Dim) => D.clamp(D.floorDiv(depth, MIN_TERMS), 1, MAX_PARTS);

/** The parts of each sum, where the tiles of a product have room for `sums` of them. */
export const partsFor = (depth: D.Dim, sums: D.Dim): D.Dim =>
  mostParts(depth) === 1 ? 1 : D.clamp(D.floorDiv(ENOUGH_SUMS, D.max(sums, 1)), 1, mostParts(depth));

/**
 * Has `multiply` add the kernel for the parts, and then adds the one that finishes them, unless `isOn` is 0. `multiply`
 * must give `finish` the number `part * batches + batch` as its batch.
 */
export function inParts(
  s: Schedule,
  product: Product,
  { parts, isOn }: Record<"parts" | "isOn", D.Dim>,
  multiply: (product: Product) => void,
): void {
  if (parts === 1) {
    multiply(product);
    return;
  }
  const { name, arithmetic, batches, rows, columns, depth } = product;
  const results = D.mul(batches, rows, columns);
  const fields = arithmetic.ones ? ["sum", "totals.x", "totals.y"] : ["sum"];
  // The room never shrinks as the sizes grow, so the memory of a large run also serves all smaller ones.
  const room = D.min(D.mul(mostParts(depth), results), ENOUGH_SUMS);
  const partial = {
    ...s.allocate(arithmetic.sum === "f32" ? "float32" : "int32", [fields.length, room]),
    shape: [fields.length, D.mul(parts, batches), rows, columns],
    strides: [room, D.mul(rows, columns), columns, 1],
  };
  const placeOf = (field: number, batch: string) => [`${field}i`, batch, "row", "column"];
  const isCut = D.isLess(1, parts);
  multiply({
    ...product,
    finish(k: Shader) {
      const keep = fields.map((value, field) => k.store(partial, placeOf(field, "batch"), value)).join(" ");
      return isCut === 1 ? keep : `if (${k.size(parts)} > 1) { ${keep} return; }\n  ${product.finish(k)}`;
    },
  });
  s.forEach({ name: `sum of ${name} parts` }, D.mul(isOn, isCut, results), (k) => {
    const [batch, row, column] = k.unravel("item", [batches, rows, columns]);
    const load = (field: number) => k.load(partial, placeOf(field, `part * ${k.size(batches)} + batch`));
    return /* wgsl */ `let batch = ${batch}; let row = ${row}; let column = ${column};
  var sum = ${arithmetic.sum}(0);
  var totals = vec2<${arithmetic.sum}>(0);
  for (var part = 0; part < ${k.size(parts)}; part++) { ${fields.map((name, field) => `${name} += ${load(field)};`).join(" ")} }
  ${product.finish(k)}`;
  });
}
