import type { AxisMaps } from "../../analysis/axis-maps.ts";
import type * as D from "../../dims/index.ts";
import { UnsupportedError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";

/** What all the graphs of one model share while its batch is made dynamic. */
export interface Batching {
  readonly root: Model;
  /** The number of rows that was baked in. */
  readonly baked: number;
  /** The symbol for the number of rows. */
  readonly rows: D.Dim;
  readonly maps: AxisMaps;
}

/** Gives up at the node in hand, whose name is added on the way out. */
export function refuse(reason: string): never {
  throw new UnsupportedError(reason);
}
