/**
 * Checks the fields of what a plugin gives, as no compiler has done so. The allowed fields are read off tgc's own
 * operators and rules, so a field that they gain is open to plugins at once.
 */
import { quote } from "../errors.ts";
import { choices } from "../suggest.ts";
import { type Blame, describe, isRecord } from "./blame.ts";

/** Each field, with the kinds of value that it may have. */
export type ObjectSchema = ReadonlyMap<string, ReadonlySet<string>>;

function kindOf(value: unknown): string {
  if (Array.isArray(value)) return "a list";
  if (value === null) return "null";
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

export function formOf(examples: readonly object[]): ObjectSchema {
  const form = new Map<string, Set<string>>();
  for (const [field, value] of examples.flatMap(Object.entries)) {
    if (value !== undefined) form.set(field, (form.get(field) ?? new Set<string>()).add(kindOf(value)));
  }
  return form;
}

/** A misspelt field is an error, as it would otherwise be passed over in silence. Gives a copy of the fields. */
export function checkFields<T extends object>(
  item: T,
  form: ObjectSchema,
  required: readonly string[],
  blame: Blame,
): T {
  const unknown = Object.keys(item).find((field) => !form.has(field));
  if (unknown !== undefined) blame.fail(`unknown field ${quote(unknown)}${choices(unknown, [...form.keys()])}`);
  const fields: Record<string, unknown> = {};
  for (const [field, kinds] of form) {
    const value = item[field as keyof T];
    if (value === undefined || value === "") {
      if (required.includes(field)) blame.fail(`the field ${field} is missing`);
    } else if (!kinds.has(kindOf(value))) {
      blame.fail(`the field ${field} must be ${[...kinds].join(" or ")}, but is ${describe(value)}`);
    } else fields[field] = typeof value === "function" ? value.bind(item) : value;
  }
  return fields as T;
}

/** The blame for one entry of a plugin's list. It goes by its name where it has one, and else by its position. */
export function blameFor(entry: unknown, kind: string, name: unknown, index: number, plugin: Blame): Blame {
  const blame = plugin.within(
    typeof name === "string" && name ? `${kind} ${quote(name)}` : `${kind} number ${index + 1}`,
  );
  return isRecord(entry) ? blame : blame.fail(`it must be an object, but is ${describe(entry)}`);
}
