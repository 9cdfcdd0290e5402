/** Posts an error to another thread. A structured clone would lose tgc's classes, and every field but the message. */
import { InputError, InvalidModelError, PluginError, TgcError, UnsupportedError } from "../../errors.ts";
import { LimitError } from "../../limits.ts";

/** By name. The browser's build renames classes, so their own names cannot serve. */
const CLASSES: Readonly<Record<string, new (message: string) => Error>> = {
  TgcError,
  InputError,
  InvalidModelError,
  UnsupportedError,
  LimitError,
  PluginError,
  RangeError,
  SyntaxError,
  TypeError,
};

export interface PostedError {
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
  /** Such as `fault`, or the `code` of a system error. */
  readonly fields?: object;
  readonly cause?: PostedError;
}

const isPrimitive = (value: unknown) => Object(value) !== value;

const primitiveFields = (object: object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => isPrimitive(value)));

/** A plugin's error may be its own cause. */
const MAX_CAUSES = 8;

export function packError(error: unknown, depth = 0): PostedError {
  if (!(error instanceof Error)) return { name: "Error", message: String(error) };
  const { name, message, stack, cause } = error;
  const fields = primitiveFields(error);
  if (error instanceof TgcError) fields.fault = primitiveFields(error.fault);
  const hasCause = cause !== undefined && depth < MAX_CAUSES;
  return { name, message, stack, fields, cause: hasCause ? packError(cause, depth + 1) : undefined };
}

export function unpackError({ name, message, stack, fields, cause }: PostedError): Error {
  const error = new (Object.hasOwn(CLASSES, name) ? CLASSES[name] : Error)(message);
  if (error.name !== name) error.name = name;
  if (stack !== undefined) error.stack = stack;
  if (cause) error.cause = unpackError(cause);
  return Object.assign(error, fields);
}
