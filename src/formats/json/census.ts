/** Counts the values in JSON text before any is built, as they could fill the heap long before a limit was reached. */
import { checkHeap } from "../../host/heap.ts";
import { checkLimit, MAX_JSON_BYTES, MAX_RECORDS } from "../../limits.ts";

/** The bytes of heap that a parsed value takes, and those that a list or an object takes besides. */
const HEAP_PER_VALUE = 220;
const HEAP_PER_CONTAINER = 400;

/** The text is held twice, at up to two bytes for a character. */
const HEAP_PER_BYTE = 4;

const [QUOTE, BACKSLASH, COMMA, BRACKET, BRACE] = Array.from('"\\,[{', (character) => character.charCodeAt(0));

/** Throws if parsing the bytes would pass a limit, or fill the heap. */
export function checkSize(bytes: Uint8Array): void {
  checkLimit(bytes.length, MAX_JSON_BYTES, `as JSON, its size of ${bytes.length} bytes`);
  let commas = 0;
  let containers = 0;
  let isInString = false;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) isInString = !isInString;
    else if (isInString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === COMMA) commas++;
    else if (byte === BRACKET || byte === BRACE) containers++;
  }
  // Each value but the outermost follows a comma or opens a container. An empty container counts one too many.
  const values = 1 + commas + containers;
  checkLimit(values, MAX_RECORDS, "the number of its values");
  checkHeap(values * HEAP_PER_VALUE + containers * HEAP_PER_CONTAINER + bytes.length * HEAP_PER_BYTE, "its values");
}
