import type { Definition } from "./definition.ts";
import { reshapes } from "./layout/reshapes.ts";
import { views } from "./layout/views.ts";

/** Every operator definition. */
export const FAMILIES: readonly (readonly Definition[])[] = [reshapes, views];
