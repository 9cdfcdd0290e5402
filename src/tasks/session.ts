/** Opens the session on which a task runs its model. */
import { quote } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { type OptionTable, pickOptions } from "../options.ts";
import { openSession } from "../runtime/open.ts";
import { COMPILE_OPTIONS, type CompileOptions } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";
import { exposing } from "../verify/expected.ts";
import { FEED_OPTIONS, type FeedOptions } from "./feeding.ts";

export interface SessionOptions extends FeedOptions, CompileOptions {
  /** The prepared folder that the model was loaded from, if it has not been changed since. The folder is what runs. */
  readonly prepared?: string;
}

export const SESSION_OPTIONS: OptionTable<SessionOptions> = { ...FEED_OPTIONS, ...COMPILE_OPTIONS, prepared: "string" };

/** The session also gives the inner tensors that `shown` names. */
export async function sessionFor(model: Model, shown: readonly string[], options: SessionOptions): Promise<Session> {
  const { prepared, onNote } = options;
  const exposed = exposing(model, shown);
  if (prepared !== undefined && exposed !== model) {
    onNote?.(`the code in ${quote(prepared)} is not used, as it gives no inner tensors`);
  }
  const source = exposed === model ? (prepared ?? model) : exposed;
  const session = await openSession(source, pickOptions(options, COMPILE_OPTIONS));
  for (const note of session.notes) onNote?.(note);
  return session;
}
