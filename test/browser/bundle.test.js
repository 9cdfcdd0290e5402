import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { ROOT } from "../bin/process.js";

const FOLDER = join(ROOT, "dist/browser");
const FORBIDDEN = /(\bfrom|\bimport)\s*\(?\s*["'`]node:|(?<![\w$.])(eval|Function)\s*\(/;

test("the bundles have no import from Node, and run no text as code", () => {
  const files = readdirSync(FOLDER, { recursive: true }).filter((file) => file.endsWith(".js"));
  expect(files).toEqual(expect.arrayContaining(["index.js", "ort.js"]));
  expect(files.filter((file) => FORBIDDEN.test(readFileSync(join(FOLDER, file), "utf8")))).toEqual([]);
  for (const text of ['import"node:fs"', 'import("node:os")', "eval(a)", "new Function(a)"])
    expect(text).toMatch(FORBIDDEN);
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
