import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { node, ROOT, scratch, tgc } from "./process.js";

const MODEL = JSON.stringify({
  version: 1,
  opsets: { "": 21 },
  graph: {
    outputs: ["y"],
    initializers: [{ name: "x", type: "string[2]", data: ["aab", "b"] }],
    nodes: [{ op: "RegexFullMatch", inputs: ["x"], outputs: ["y"], attributes: { pattern: "a+b" } }],
  },
});

test("the built command finds its copy of RE2", () => {
  const path = join(scratch(), "model.json");
  writeFileSync(path, MODEL);
  expect(tgc("run", path).stdout).toContain("true, false");
});

test.each(["dist/index.js", "dist/browser/index.js"])("so does %s", (library) => {
  const code = `const { compile, load } = await import(process.argv[1]);
    const session = await compile(await load(new TextEncoder().encode(process.argv[2])), { threads: 1, engine: "reference" });
    console.log((await session.run({})).y.data.join());`;
  const { stdout, stderr } = node([
    "--input-type=module",
    "--eval",
    code,
    pathToFileURL(join(ROOT, library)).href,
    MODEL,
  ]);
  expect(stdout, stderr).toBe("1,0\n");
});
