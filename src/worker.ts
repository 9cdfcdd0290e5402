/** `tgc/worker`: the module of a session's worker. It opens the session through the library's ordinary entry points. */
import { host } from "#host";
import type { Model } from "./graph/model.ts";
import { openSession } from "./runtime/open.ts";
import type { Session } from "./runtime/session.ts";
import { unpackData } from "./runtime/worker/data.ts";
import type { Opening } from "./runtime/worker/messages.ts";
import { serve } from "./runtime/worker/serve.ts";

async function open(opening: Opening): Promise<Session> {
  if (opening.entry === "ort") {
    const { InferenceSession } = await import("./ort/index.ts");
    const created = await InferenceSession.create(opening.source, opening.options);
    // biome-ignore lint/complexity/useLiteralKeys: the field is private to tgc, and the caller's thread wraps it again.
    return created["session"];
  }
  if (opening.entry === "compile a file") {
    const { source, options } = opening;
    return openSession(source instanceof Blob ? new Uint8Array(await source.arrayBuffer()) : source, options);
  }
  const { compile, Model } = await import("./index.ts");
  return compile((await unpackData(opening.model, (options) => new Model(options))) as Model, opening.options);
}

serve(host.channelToParent(), open);
