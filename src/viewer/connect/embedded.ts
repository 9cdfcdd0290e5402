/** What the page's HTML carries beside its script. */
import type { Embedded, Reply } from "../protocol.ts";

export const embedded = <Name extends keyof Embedded>(name: Name): Embedded[Name] =>
  JSON.parse(document.getElementById(`tgc-${name}`)?.textContent ?? "");

export function answerOf<T>(reply: Reply<unknown>): T {
  if ("error" in reply) throw new Error(reply.error);
  return reply.answer as T;
}

/** The URL lasts as long as the page, so keep it for further workers. */
export const scriptUrl = (script: BlobPart): string =>
  URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
