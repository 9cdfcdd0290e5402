import { TgcError } from "../errors.ts";

/** The error, with the place where it arose before its message. A bug is left as it is. */
export function placed(error: unknown, place: string): unknown {
  if (error instanceof TgcError) error.message = `${place}: ${error.message}`;
  return error;
}

export function within<T>(place: () => string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw placed(error, place());
  }
}
