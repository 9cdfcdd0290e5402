import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { node, ROOT } from "../bin/process.js";

test("docs/reference/rules.md lists the rules as they are defined", () => {
  const { stdout, stderr } = node([join(ROOT, "scripts/rules.mjs"), "--print"]);
  const page = readFileSync(join(ROOT, "docs/reference/rules.md"), "utf8");
  expect(page, `docs/reference/rules.md is stale: run "npm run docs:rules" (scripts/rules.mjs)\n${stderr}`).toBe(
    stdout,
  );
});
