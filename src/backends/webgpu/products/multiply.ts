import * as D from "../../../dims/index.ts";
import type { Schedule } from "../schedule.ts";
import type { Product } from "./product.ts";
import { multiplyRows } from "./rows.ts";
import { multiplyTiles } from "./tiles.ts";

/** Up to this many rows, most of a tile would be empty. */
export const FEW_ROWS = 4;

/** Where only a run tells the rows, both kernels are added, and one of them gets no workgroups. */
export function multiply(s: Schedule, product: Product): void {
  const isFew = D.isLess(product.rows, FEW_ROWS + 1);
  if (isFew !== 0) multiplyRows(s, product, isFew);
  if (isFew !== 1) multiplyTiles(s, product, D.sub(1, isFew));
}
