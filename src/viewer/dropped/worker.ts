/** The worker that reads dropped files and answers the page's questions about them. */
import { InputError, present, quote } from "../../errors.ts";
import { chunksOf } from "../../formats/bytes.ts";
import type { FileRanges } from "../../host/host.ts";
import { Inspector, type LazyFile, replyTo } from "../inspect/inspector.ts";
import type { Reply } from "../protocol.ts";
import type { NumberedReply, NumberedRequest, Request } from "./messages.ts";
import { openChosen, select } from "./selection.ts";

/** Only workers have it. Weights are read synchronously, so it is what lets them stay in their files. */
declare class FileReaderSync {
  readAsArrayBuffer(blob: Blob): ArrayBuffer;
}

function openFile(file: File): FileRanges {
  const reader = new FileReaderSync();
  return {
    size: file.size,
    read(offset, length) {
      try {
        return new Uint8Array(reader.readAsArrayBuffer(file.slice(offset, offset + length)));
      } catch (error) {
        if (!(error instanceof DOMException)) throw error;
        throw new InputError(`cannot read ${quote(file.name)}: if it has been changed or moved, give it again`);
      }
    },
  };
}

/** Each chunk goes into a Blob at once, which the browser may keep on the disk. */
const fileOf = ({ name, parts }: LazyFile): File =>
  new File(
    Array.from(chunksOf(parts), (chunk) => new Blob([chunk as Uint8Array<ArrayBuffer>])),
    name,
  );

let inspector: Inspector | undefined;

function reply(request: Request): Promise<Reply<unknown>> {
  if (request.kind === "ask") return present(inspector).ask(request.question, request.args);
  if (request.kind === "download") return replyTo(async () => (await present(inspector).optimizedFiles()).map(fileOf));
  return replyTo(async () => {
    const chosen = select(request.earlier, request.files, request.compare, openFile);
    const [first, second] = await Promise.all(chosen.map((model) => openChosen(model, openFile)));
    inspector = new Inspector(first, second);
    return chosen;
  });
}

addEventListener("message", async ({ data: { id, request } }: MessageEvent<NumberedRequest>) => {
  postMessage({ id, reply: await reply(request) } satisfies NumberedReply);
});
