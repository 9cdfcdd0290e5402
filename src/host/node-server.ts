/** An HTTP server on the loopback address that answers only its own page. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { InputError } from "../errors.ts";

export interface Body {
  readonly type: string;
  readonly length: number;
  /** Taken one at a time, as the client reads them. */
  readonly chunks: Iterable<Uint8Array>;
}

/** Answers a POST of a JSON object. Undefined means that there is no such thing. */
export type Handler = (request: Readonly<Record<string, unknown>>) => Promise<Body | undefined>;

export interface PrivateServer {
  readonly url: string;
  close(): Promise<void>;
}

const ADDRESS = "127.0.0.1";

const MAX_REQUEST_BYTES = 2 ** 16;

/** A browser sends the loopback's name as the user typed it. The port may be another's, as at the far end of a tunnel. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?$/i;

const HEADERS = {
  "Cache-Control": "no-store",
  "Content-Security-Policy": "frame-ancestors 'none'",
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Resource-Policy": "same-origin",
  "Referrer-Policy": "no-referrer",
  "X-Content-Type-Options": "nosniff",
};

/** The status with which a request is turned down. */
type Refusal = 400 | 403 | 404 | 405 | 411 | 413 | 415 | 500;

/** Another site can make a browser send requests here, and can point its own name at this address. */
function isFromOwnPage({ headers: { host = "", origin } }: IncomingMessage): boolean {
  return LOOPBACK_HOST.test(host) && (origin === undefined || origin === `http://${host}`);
}

async function objectIn(request: IncomingMessage): Promise<Record<string, unknown> | Refusal> {
  const { "content-type": type = "", "content-length": length } = request.headers;
  if (!/^application\/json\s*(;|$)/i.test(type)) return 415;
  // Node's parser holds a request to the length that it states.
  if (length === undefined) return 411;
  if (Number(length) > MAX_REQUEST_BYTES) return 413;
  const value = await process
    .getBuiltinModule("node:stream/consumers")
    .json(request)
    .catch(() => undefined);
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : 400;
}

async function send(response: ServerResponse, answer: Body | Refusal): Promise<void> {
  if (typeof answer === "number") {
    response.writeHead(answer, { ...HEADERS, "Content-Type": "text/plain", Connection: "close" });
    response.end(`${answer} ${response.statusMessage}\n`);
    return;
  }
  response.writeHead(200, { ...HEADERS, "Content-Type": answer.type, "Content-Length": answer.length });
  await process.getBuiltinModule("node:stream/promises").pipeline(answer.chunks, response);
}

function whyUnusable(port: number, { code, message }: NodeJS.ErrnoException): InputError {
  const reason = { EADDRINUSE: "it is in use", EACCES: "that is not permitted" }[code ?? ""] ?? message;
  return new InputError(`cannot listen on port ${port}: ${reason}; choose another, or none`);
}

/**
 * Serves `page` at a URL that nobody can guess, and each handler at its name beside the page. A request's path is only
 * ever compared with those. Port 0 is any that is free.
 */
export async function servePrivately(
  page: Body,
  handlers: Readonly<Record<string, Handler>>,
  port = 0,
): Promise<PrivateServer> {
  if (!(Number.isInteger(port) && port >= 0 && port < 2 ** 16)) {
    throw new InputError("the port must be a whole number from 0 to 65535");
  }
  const { randomBytes, timingSafeEqual } = process.getBuiltinModule("node:crypto");
  const root = `/${randomBytes(16).toString("hex")}/`;

  async function answer(request: IncomingMessage): Promise<Body | Refusal> {
    if (!isFromOwnPage(request)) return 403;
    const [path] = (request.url ?? "").split("?");
    const start = Buffer.from(path.slice(0, root.length));
    if (start.length !== root.length || !timingSafeEqual(start, Buffer.from(root))) return 404;
    const name = path.slice(root.length);
    if (name === "") return request.method === "GET" || request.method === "HEAD" ? page : 405;
    if (!Object.hasOwn(handlers, name)) return 404;
    if (request.method !== "POST") return 405;
    const given = await objectIn(request);
    return typeof given === "number" ? given : ((await handlers[name](given)) ?? 404);
  }

  const server = process.getBuiltinModule("node:http").createServer((request, response) => {
    answer(request)
      .catch((): Refusal => 500)
      .then((body) => send(response, body))
      // The client has gone, or a file has failed halfway, which the client sees from the length.
      .catch(() => response.destroy());
  });
  // A slow answer holds up the event loop. An idle connection must not be dropped then, with a request waiting in it.
  server.keepAliveTimeout = 0;
  await new Promise<void>((resolve, reject) => {
    server.on("error", (error) => reject(whyUnusable(port, error))).listen(port, ADDRESS, resolve);
  });
  return {
    url: `http://${ADDRESS}:${(server.address() as AddressInfo).port}${root}`,
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}
