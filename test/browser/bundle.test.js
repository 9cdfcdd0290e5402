import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { build, transformSync } from "esbuild";
import { expect, test } from "vitest";
import { ROOT } from "../bin/process.js";

const FOLDER = join(ROOT, "dist/browser");

/** Renaming the globals tells them from a method of the same name, such as the builder's `eval`. */
function isForbidden(source) {
  const { code } = transformSync(source, { define: { eval: "RUNS_TEXT", Function: "RUNS_TEXT" } });
  return /(\bfrom|\bimport)\s*\(?\s*["'`]node:|RUNS_TEXT\)?\(/.test(code);
}

test("the bundles have no import from Node, and run no text as code", () => {
  const files = readdirSync(FOLDER, { recursive: true }).filter((file) => file.endsWith(".js"));
  expect(files).toEqual(expect.arrayContaining(["index.js", "ort.js", "builder.js"]));
  expect(files.filter((file) => isForbidden(readFileSync(join(FOLDER, file), "utf8")))).toEqual([]);
  for (const text of ['import"node:fs"', 'import("node:os")', "eval(a)", "(0, eval)(a)", "new Function(a)"])
    expect(isForbidden(text), text).toBe(true);
});

test("a bundler for browsers takes them, and needs nothing else", async () => {
  const { metafile } = await build({
    stdin: { contents: 'export * as tgc from "tgc"; export * as ort from "tgc/ort";', resolveDir: ROOT },
    absWorkingDir: ROOT,
    bundle: true,
    format: "esm",
    platform: "browser",
    write: false,
    metafile: true,
  });
  expect(Object.keys(metafile.inputs).filter((file) => !file.startsWith("dist/browser/"))).toEqual(["<stdin>"]);
});
