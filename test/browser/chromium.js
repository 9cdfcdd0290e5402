/** Headless Chromium, and a server on 127.0.0.1 for the repository's files. */
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { onTestFinished, test } from "vitest";
import { ROOT } from "../bin/process.js";
import { openBrowser } from "../support/browser.js";

const executablePath = (process.env.PATH ?? "")
  .split(delimiter)
  .flatMap((folder) => ["chromium", "chromium-browser"].map((name) => join(folder, name)))
  .find(existsSync);

if (!executablePath) console.warn("Skipping tests that need a browser: there is no chromium on PATH.");

export const browserTest = test.skipIf(!executablePath);

export const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };

/** `files` adds contents by path, or functions that answer for themselves. Every answer has the `headers`. */
async function serve(files, headers) {
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url, "http://127.0.0.1");
    const path = join(ROOT, pathname);
    const body = files[decodeURIComponent(pathname)] ?? (existsSync(path) ? readFileSync(path) : undefined);
    response.setHeaders(
      new Headers({ ...headers, "Content-Type": TYPES[extname(path)] ?? "application/octet-stream" }),
    );
    if (typeof body === "function") body(response);
    else Object.assign(response, { statusCode: body === undefined ? 404 : 200 }).end(body);
  });
  await new Promise((done) => server.listen(0, "127.0.0.1", done));
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** A page that lasts as long as the test. `inPage` calls a function there, with the library and its argument. */
export async function visit(path = "/blank.html", { files = {}, headers = {} } = {}) {
  const browser = await openBrowser(executablePath);
  const origin = await serve({ "/blank.html": "<!doctype html><title>blank</title>", ...files }, headers);
  const page = await browser.newPage();
  onTestFinished(() => page.close());
  await page.goto(origin + path);
  // As text, since the test runner rewrites the `import` of a function in a test.
  const inPage = (program, argument, entry = "index") =>
    page.evaluate(`import("/dist/browser/${entry}.js").then((tgc) => (${program})(tgc, ${JSON.stringify(argument)}))`);
  return { page, inPage };
}
