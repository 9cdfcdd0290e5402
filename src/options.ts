/** Checks the options that a caller gives to a function of the library, so that a misspelt one is not passed over. */
import { InputError, quote } from "./errors.ts";
import { choices } from "./suggest.ts";

const KINDS = {
  boolean: { wanted: "true or false", fits: (value: unknown) => typeof value === "boolean" },
  number: { wanted: "a number", fits: (value: unknown) => typeof value === "number" },
  string: { wanted: "a string", fits: (value: unknown) => typeof value === "string" },
  list: { wanted: "an array", fits: Array.isArray },
  object: { wanted: "an object", fits: (value: unknown) => typeof value === "object" && value !== null },
  /** The function checks the value itself. */
  other: { wanted: "", fits: () => true },
};

/** Every option of a function, with the kind of its value. The compiler refuses a table that lacks one. */
export type OptionTable<Options> = { readonly [Name in keyof Required<Options>]: keyof typeof KINDS };

/** Throws if `options` has a name that is not in the table, or a value of another kind. `caller` names the function. */
export function checkOptions<Options extends object>(
  caller: string,
  options: Options,
  table: NoInfer<OptionTable<Options>>,
): void {
  // `paths.map(load)` passes each path's index as the options.
  if (typeof options === "number") return;
  if (!KINDS.object.fits(options) || Array.isArray(options)) {
    throw new InputError(`the options of ${caller} must be an object, not ${quote(String(options))}`);
  }
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(table, name)) {
      throw new InputError(`${caller} has no option ${quote(name)}${choices(name, Object.keys(table))}`);
    }
    const { wanted, fits } = KINDS[table[name as keyof Options]];
    if (value !== undefined && !fits(value)) {
      throw new InputError(`the option ${name} of ${caller} must be ${wanted}, not ${quote(String(value))}`);
    }
  }
}

/** The options that one function takes, out of a larger set. */
export const pickOptions = <Options extends object>(all: NoInfer<Options>, table: OptionTable<Options>): Options =>
  Object.fromEntries(Object.entries(all).filter(([name]) => Object.hasOwn(table, name))) as Options;
