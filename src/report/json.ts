import { printable } from "../errors.ts";

/** Indented JSON that is safe to show on a terminal. A Map becomes an object, whatever its keys are called. */
export function formatJson(data: unknown): string {
  const text = JSON.stringify(data, (_, value) => (value instanceof Map ? Object.fromEntries(value) : value), 2);
  return text.replace(/[^\n -~]+/g, printable);
}
