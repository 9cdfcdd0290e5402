/** Lays a fault at the door of the plugin that caused it, so that it passes neither for tgc's nor for the model's. */
import { InputError, PluginError, quote, TgcError } from "../errors.ts";
import { isUndetermined } from "../ops/context.ts";

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Promise);

/** A value that is not what was expected, for a message. */
export function describe(value: unknown): string {
  if (typeof value === "string") return quote(value);
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  if (Array.isArray(value)) return "a list";
  const name = value.constructor?.name ?? "Object";
  return name === "Object" ? "an object" : `an instance of ${name}`;
}

/** The functions in which V8 says that an error arose, innermost first, each with its file and line. */
const framesOf = (error: Error) => error.stack?.match(/(?<=^ +at ).*/gm) ?? [];

/** The folder of tgc's bundled code. The stack says more of the plugin than of that. */
const OWN_FOLDER = import.meta.url.replace(/[^/]*$/, "");

/** What was thrown, with the innermost line of the plugin's own code. */
export function describeThrown(thrown: unknown): string {
  if (!(thrown instanceof Error)) return `it threw ${describe(thrown)}`;
  const frame = framesOf(thrown).find(
    (line) => /:\d+\)?$/.test(line) && !/\bnode:/.test(line) && !line.includes(OWN_FOLDER),
  );
  const text = thrown instanceof TgcError || thrown.name === "Error" ? thrown.message : String(thrown);
  return frame ? `${text}\n  thrown in ${frame}` : text;
}

/** A definition or a rule throws these on purpose: to give up, or to say that the model is invalid or unsupported. */
const isAnswer = (error: unknown) =>
  isUndetermined(error) || (error instanceof TgcError && !(error instanceof InputError));

export class Blame {
  /** `place` is a plugin, or a part of one, such as `plugin "acme", operator "com.acme.Snake"`. */
  constructor(readonly place: string) {}

  within(part: string): Blame {
    return new Blame(`${this.place}, ${part}`);
  }

  fail(complaint: string): never {
    throw new PluginError(`${this.place}: ${complaint}`);
  }

  /** Runs a plugin's code. An error for which `mayPass` holds is left as it is. */
  run<T>(code: () => T, mayPass: (error: unknown) => boolean = isAnswer): T {
    let result: T;
    try {
      result = code();
    } catch (error) {
      if (error instanceof PluginError || mayPass(error)) throw error;
      throw new PluginError(`${this.place}: ${describeThrown(error)}`, { cause: error });
    }
    if (!(result instanceof Promise)) return result;
    // Otherwise its rejection would end the process, and hide the error below.
    result.catch(() => {});
    return this.fail("it returned a promise, but tgc cannot wait for one: do asynchronous work when the module loads");
  }
}
