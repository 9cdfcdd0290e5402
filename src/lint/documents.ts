/** Reading the JSON files that steer the linter. */
import { InputError, TgcError } from "../errors.ts";
import type { Codec } from "../formats/json/codec.ts";
import { parseVersioned } from "../formats/json/versioned.ts";

export const VERSION = 1;

/** `place` names the document in errors. */
export function readDocument<T>(bytes: Uint8Array, codec: Codec<T>, title: string, place: string): T {
  try {
    return codec.read(parseVersioned(bytes, title, VERSION));
  } catch (error) {
    throw error instanceof TgcError ? new InputError(`${place}: ${error.message}`) : error;
  }
}
