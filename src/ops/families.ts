import type { Definition } from "./definition.ts";
import { activations } from "./elementwise/activations.ts";
import { arithmetic } from "./elementwise/arithmetic.ts";
import { casts } from "./elementwise/cast.ts";
import { reshapes } from "./layout/reshapes.ts";
import { views } from "./layout/views.ts";
import { matrixProducts } from "./product/matmul.ts";
import { convolutions } from "./window/conv.ts";
import { pools } from "./window/pools.ts";

/** Every operator definition. */
export const FAMILIES: readonly (readonly Definition[])[] = [
  arithmetic,
  activations,
  casts,
  reshapes,
  views,
  matrixProducts,
  convolutions,
  pools,
];
