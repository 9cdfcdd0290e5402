/** Puts the viewer's page together as one text, which needs no other file. */
import { host } from "#host";
import { present } from "../errors.ts";
import { fromUtf8, toUtf8 } from "../formats/bytes.ts";
import { Markup, markup } from "../report/markup.ts";
import type { Inspector } from "./inspect/inspector.ts";
import { type Embedded, RECORDED } from "./protocol.ts";

/** The build defines this as the path of dist from the bundled code. */
declare const BUNDLED_DIST: string | undefined;

function built(path: string): Promise<Uint8Array> {
  const dist = typeof BUNDLED_DIST === "string" ? BUNDLED_DIST : "../../dist/";
  return host.readFile(new URL(dist + path, import.meta.url));
}

const builtText = async (path: string) => fromUtf8(await built(path));

/** The library's one copy of Graphviz is a module. The worker is a plain script, which finds it in a constant. */
async function layoutScript(): Promise<string> {
  const module = await builtText("vendor/graphviz.js");
  const exportsAt = module.lastIndexOf("export{");
  const [name] = present(module.slice(exportsAt).match(/[\w$]+(?=\s+as\s+Graphviz\b)/) ?? undefined);
  const graphviz = `const graphviz = (() => { "use strict"; ${module.slice(0, exportsAt)}; return { Graphviz: ${name} }; })();`;
  return `${graphviz}\n${await builtText("viewer/layout.js")}`;
}

/** Without a `<`, nothing in it can end its element or open a comment. */
const jsonElement = (name: string, value: unknown) =>
  markup`<script type="application/json" id="tgc-${name}">${new Markup(JSON.stringify(value).replaceAll("<", "\\u003c"))}</script>\n`;

export async function pageHtml(title: string, source: Embedded["source"]): Promise<string> {
  const script = await builtText("viewer/page.js");
  const digest = Buffer.from(await crypto.subtle.digest("SHA-256", toUtf8(script) as Uint8Array<ArrayBuffer>));
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${digest.toString("base64")}' 'wasm-unsafe-eval'`,
    "worker-src blob:",
    "style-src 'unsafe-inline'",
    "img-src data: blob:",
    `connect-src ${source.isServed ? "'self'" : "'none'"}`,
    "base-uri 'none'",
    "form-action 'none'",
  ];
  const embedded: Embedded = {
    source,
    layout: await layoutScript(),
    inspector: Buffer.from(await built("viewer/inspector.js.gz")).toString("base64"),
  };
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${new Markup(policy.join("; "))}">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>${title}</title>
<style>${new Markup(await builtText("viewer/style.css"))}</style>
${Object.entries(embedded).map(([name, value]) => jsonElement(name, value))}</head>
<body>
<noscript>This viewer needs JavaScript.</noscript>
<script>${new Markup(script)}</script>
</body>
</html>
`.source;
}

/** The page to pass on, with each answer that needs no weights to be shown. Without an inspector, it waits for files. */
export async function savedPage(inspector?: Inspector): Promise<string> {
  if (!inspector) return pageHtml("tgc view", {});
  const questions = RECORDED.filter((question) => question !== "diff" || inspector.second);
  const replies = await Promise.all(questions.map(async (question) => [question, await inspector.ask(question, {})]));
  return pageHtml(inspector.first.file, { recorded: Object.fromEntries(replies) });
}
