import { type Fault, TgcError } from "../errors.ts";

/** The error, with the place where it arose before its message. A bug is left as it is. */
export function placed<E>(error: E, place: string): E {
  if (error instanceof TgcError) error.message = `${place}: ${error.message}`;
  return error;
}

/** The error, with these details wherever its source has not given them. */
export function classified(error: unknown, fault: Fault): unknown {
  if (error instanceof TgcError) error.fault = { ...fault, ...error.fault };
  return error;
}

export function within<T>(place: () => string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw placed(error, place());
  }
}
