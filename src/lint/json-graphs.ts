/** Tells a JSON graph from the other JSON files in a folder. A graph with a mistake in it still has to be found. */
import { host } from "#host";
import { fromUtf8 } from "../formats/bytes.ts";

const [QUOTE, BACKSLASH, COLON, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = new TextEncoder().encode(
  '"\\:{}[]',
);

/** The keys of the outermost object, and those of its `graph` as `graph.KEY`. The text may be malformed or cut short. */
function* outerKeys(bytes: Uint8Array): Generator<string> {
  let depth = 0;
  let section = "";
  let start = 0;
  let end = 0;
  for (let index = 0; index < bytes.length; index++) {
    const byte = bytes[index];
    if (byte === QUOTE) {
      start = ++index;
      while (index < bytes.length && bytes[index] !== QUOTE) index += bytes[index] === BACKSLASH ? 2 : 1;
      end = index;
    } else if (byte === OPEN_OBJECT || byte === OPEN_LIST) {
      depth++;
    } else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST) {
      depth--;
    } else if (byte === COLON && depth === 1) {
      section = fromUtf8(bytes.subarray(start, end));
      yield section;
    } else if (byte === COLON && depth === 2 && section === "graph") {
      yield `graph.${fromUtf8(bytes.subarray(start, end))}`;
    }
  }
}

/** Any one of these sets of keys marks a graph. Each alone is a common word in other tools' files. */
const MARKS = [
  ["opsets", "graph"],
  ["version", "opsets", "functions"],
  ["version", "graph.outputs", "graph.nodes"],
];
const MARKING_KEYS = new Set(MARKS.flat());

export function isJsonGraph(bytes: Uint8Array): boolean {
  const seen = new Set<string>();
  for (const key of outerKeys(bytes)) {
    if (!MARKING_KEYS.has(key)) continue;
    seen.add(key);
    if (MARKS.some((marks) => marks.every((mark) => seen.has(mark)))) return true;
  }
  return false;
}

/** A file with none of the marks this near its start is not read further. It may be a large data set. */
const START = 1 << 16;

export function holdsJsonGraph(path: string): boolean {
  const start = host.peek(path, START);
  if (!start) return false;
  if (isJsonGraph(start)) return true;
  const mayBe = start.length === START && [...outerKeys(start)].some((key) => MARKING_KEYS.has(key));
  return mayBe && isJsonGraph(host.peek(path) ?? start);
}
