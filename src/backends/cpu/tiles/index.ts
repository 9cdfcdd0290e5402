/** The tiles. A kernel's spec is plain data, so it names its tile. */
import type { Target } from "../contract.ts";
import { BYTE_PAIRS } from "./pairs.ts";
import { BYTE_QUADS, SIGNED_QUADS, SMALL_QUADS } from "./quads.ts";
import { squareShape, type Tile, type TileShape } from "./tile.ts";

const FLOATS: Tile = {
  termsPerElement: 1,
  elementOfB: "float32",
  sums: "vf32",
  shape: squareShape,
  loadA: (at) => at.load("f32"),
  loadB: (at) => at.load("vf32"),
  multiplyAdd: (a, b, sum) => a.fma(b, sum),
};

export const INTEGER_TILES = {
  bytePairs: BYTE_PAIRS,
  byteQuads: BYTE_QUADS,
  smallQuads: SMALL_QUADS,
  signedQuads: SIGNED_QUADS,
};

export type IntegerTileName = keyof typeof INTEGER_TILES;

export const TILES = {
  floats: FLOATS,
  float16: { ...FLOATS, elementOfB: "float16" } satisfies Tile,
  bfloat16: { ...FLOATS, elementOfB: "bfloat16" } satisfies Tile,
  ...INTEGER_TILES,
};

export type TileName = keyof typeof TILES;

export const tileShape = (target: Target, tile: TileName = "floats"): TileShape => TILES[tile].shape(target);
