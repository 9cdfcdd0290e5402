import { load } from "../../src/index.ts";

/** A model from the keys of a JSON graph, without `version`. */
export const fromJson = (document) => load(new TextEncoder().encode(JSON.stringify({ version: 1, ...document })));
