/** Reading the JSON files that steer the linter. */
import { InputError, TgcError } from "../errors.ts";
import type { Codec } from "../formats/json/codec.ts";
import { parseVersioned } from "../formats/json/versioned.ts";

/** Every version from 1 to `newest` is read. `place` names the document in errors. */
export function readDocument<T>(bytes: Uint8Array, codec: Codec<T>, title: string, newest: number, place: string): T {
  try {
    return codec.read(parseVersioned(bytes, title, newest));
  } catch (error) {
    throw error instanceof TgcError ? new InputError(`${place}: ${error.message}`) : error;
  }
}
