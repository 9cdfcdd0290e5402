/** `-` in place of a model's path. */
import { buffer } from "node:stream/consumers";
import { InputError } from "../src/errors.ts";

export const STANDARD_INPUT = "-";

let length: number | undefined;

/** How many bytes were read from standard input. */
export const standardInputLength = (): number => length ?? 0;

export async function readStandardInput(): Promise<Uint8Array> {
  // Otherwise `tgc verify - -` would compare a model with nothing.
  if (length !== undefined) throw new InputError("standard input holds one model, so name the other by its path");
  if (process.stdin.isTTY) throw new InputError('"-" reads the model from standard input, but nothing is piped in');
  const bytes = await buffer(process.stdin).catch((cause: Error) => {
    throw new InputError(`cannot read standard input: ${cause.message}`, { cause });
  });
  length = bytes.length;
  return bytes;
}
