/** Serves the page, and the answers to its questions. */
import { chunksOf, lengthOf, toUtf8 } from "../formats/bytes.ts";
import { type Body, type PrivateServer, servePrivately } from "../host/node-server.ts";
import { pageHtml } from "./html.ts";
import { type Inspector, replyTo } from "./inspect/inspector.ts";
import type { Arguments, Question } from "./protocol.ts";

function textBody(type: string, text: string): Body {
  const bytes = toUtf8(text);
  return { type: `${type}; charset=utf-8`, length: bytes.length, chunks: [bytes] };
}

const jsonBody = (value: unknown) => textBody("application/json", JSON.stringify(value));

/** Without an inspector, the page waits for files. */
export async function serve(inspector: Inspector | undefined, port?: number): Promise<PrivateServer> {
  const html = await pageHtml(inspector?.first.file ?? "tgc view", { isServed: inspector && true });
  const page = textBody("text/html", html);
  if (!inspector) return servePrivately(page, {}, port);
  return servePrivately(
    page,
    {
      // The inspector checks what it is asked.
      ask: async ({ question, args }) =>
        jsonBody(await inspector.ask(question as Question, args as Arguments<Question>)),
      files: async () =>
        jsonBody(await replyTo(async () => (await inspector.optimizedFiles()).map(({ name }) => name))),
      async file({ index }) {
        const file = (await inspector.optimizedFiles()).find((_, at) => at === index);
        return file && { type: "application/octet-stream", length: lengthOf(file.parts), chunks: chunksOf(file.parts) };
      },
    },
    port,
  );
}
