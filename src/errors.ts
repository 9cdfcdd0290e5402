export type FaultKind =
  | "structure"
  | "undefined-tensor"
  | "duplicate-tensor"
  | "cycle"
  | "weight"
  | "data-file"
  | "opset"
  | "arity"
  | "attribute"
  | "type"
  | "shape"
  | "axis"
  | "index";

/** What a program can tell of a fault without reading its message. */
export interface Fault {
  readonly kind?: FaultKind;
  readonly node?: string;
  readonly tensor?: string;
  /** The same for faults of one kind that one repair cures, such as those of the weights in a missing file. */
  readonly origin?: string;
  /** The model breaks the specification, but onnxruntime runs it, and tgc reads it in the same way. */
  readonly isLapse?: boolean;
}

/** A fault in what tgc was given, as opposed to a bug in tgc. The command prints its message and exits with 2. */
export class TgcError extends Error {
  override name = "TgcError";
  fault: Fault;

  constructor(message: string, options: Fault & ErrorOptions = {}) {
    super(message, options);
    this.fault = options;
  }
}

/** The model breaks ONNX's rules, or its facts contradict each other. No runtime could run it as it is. */
export class InvalidModelError extends TgcError {
  override name = "InvalidModelError";
}

/** The model or file is legal, but needs something that tgc does not have. */
export class UnsupportedError extends TgcError {
  override name = "UnsupportedError";
}

/** A file, feed or option cannot be used. */
export class InputError extends TgcError {
  override name = "InputError";
}

/**
 * A plugin is malformed, or its code failed. It is no `TgcError`, because tgc takes many of those for an answer: the
 * model cannot run at this size, say. The command prints its message and exits with 2.
 */
export class PluginError extends Error {
  override name = "PluginError";
}

/** Asserts that a value exists. Its absence is a bug, so nothing catches the error. */
export function present<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("a value that must exist is missing");
  return value;
}

/** Text from a model as it goes into a message: quoted, with control and direction characters made visible. */
export function quote(text: string): string {
  return printable(JSON.stringify(text));
}

/** Text with every character that a terminal would act on written as an escape. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
