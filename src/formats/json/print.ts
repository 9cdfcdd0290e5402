/** JSON laid out for diffs: whatever fits on a line stays on one. */

/** A Map is an object whose keys come from the model. An undefined entry is left out. */
export type Json = boolean | number | string | readonly Json[] | Map<string, Json | undefined> | JsonObject;
export type JsonObject = { readonly [key: string]: Json | undefined };

const WIDTH = 160;

/** What stands before each item of a list or object, and the item. */
function itemsOf(value: Json & object): [label: string, item: Json][] {
  if (Array.isArray(value)) return value.map((item) => ["", item]);
  const entries = value instanceof Map ? [...value] : Object.entries(value as JsonObject);
  return entries.flatMap(([key, item]): [string, Json][] =>
    item === undefined ? [] : [[`${JSON.stringify(key)}: `, item]],
  );
}

const isListOfObjects = (value: Json) =>
  Array.isArray(value) && value.some((item) => typeof item === "object" && !Array.isArray(item));

/** The value on one line, if that has room for it. Each node, input or weight gets a line of its own. */
function flat(value: Json, room: number): string | undefined {
  if (typeof value !== "object") return JSON.stringify(value);
  if (isListOfObjects(value)) return undefined;
  let line = "";
  for (const [label, item] of itemsOf(value)) {
    const text = flat(item, room - line.length - label.length);
    line += `${line && ", "}${label}${text}`;
    if (text === undefined || line.length + 2 > room) return undefined;
  }
  return Array.isArray(value) ? `[${line}]` : `{${line}}`;
}

function filled(words: readonly string[], room: number): string[] {
  const lines: string[] = [];
  for (const word of words) {
    const last = lines.length - 1;
    if (last >= 0 && lines[last].length + word.length + 3 <= room) lines[last] += `, ${word}`;
    else lines.push(word);
  }
  return lines;
}

export function printJson(value: Json, indent = "", used = 0): string {
  if (typeof value !== "object") return JSON.stringify(value);
  const items = itemsOf(value);
  const line = flat(value, WIDTH - indent.length - used);
  if (line !== undefined) return line;
  const inner = `${indent}  `;
  const texts = items.map(([label, item]) => label + printJson(item, inner, label.length));
  const isNumbers = Array.isArray(value) && value.some((item) => typeof item === "number");
  const lines = isNumbers ? filled(texts, WIDTH - inner.length) : texts;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  return `${open}\n${inner}${lines.join(`,\n${inner}`)}\n${indent}${close}`;
}
