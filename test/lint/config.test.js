import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { baselineSchema } from "../../src/lint/baseline.ts";
import { configOf, configSchema, readConfig } from "../../src/lint/config.ts";
import { globMatcher, isGlob } from "../../src/lint/glob.ts";
import { lint } from "../../src/lint/lint.ts";
import { lintRulesPage } from "../../src/report/findings.ts";
import { scratch } from "../bin/process.js";
import { found, graph, n, value } from "./graphs.js";

test("the schema is the reader's own (npm run docs:lint rewrites it)", () =>
  expect(configSchema()).toMatchFileSnapshot("../../schema/config.schema.json"));

test("the baseline's schema is the reader's own (npm run docs:lint rewrites it)", () =>
  expect(baselineSchema()).toMatchFileSnapshot("../../schema/baseline.schema.json"));

test("docs/reference/lint-rules.md has the rules as they are defined (npm run docs:lint rewrites it)", () =>
  expect(lintRulesPage()).toMatchFileSnapshot("../../docs/reference/lint-rules.md"));

test.each([
  [{ polcy: {} }, 'unknown key "polcy"; did you mean "policy"?'],
  [{ rules: { "unused-inputs": "off" } }, 'did you mean "unused-input"?'],
  [{ rules: { cycle: "fatal" } }, "at rules.cycle: expected one of error, warning, note, off"],
  [{ policy: { maxBytes: "1,5 MB" } }, 'expected an amount such as "50 MB"'],
  [{ policy: { forbiddenOps: ["Einsun"] } }, 'did you mean "Einsum"?'],
  [{ ignore: [{ rules: ["cylce"] }] }, 'at ignore[0].rules[0]: unknown rule "cylce"; did you mean "cycle"?'],
  [{ ignore: [{ reason: "later" }] }, "would ignore everything"],
  [{ overrides: [{ files: [], policy: {} }] }, "would apply to no model"],
  [{ overrides: [{ policy: {} }] }, 'the key "files" is missing'],
  [{ overrides: [{ files: ["a"], policy: { maxByte: 1 } }] }, 'did you mean "maxBytes"?'],
  [{ version: 2, more: 1 }, "reads version 1, not 2"],
])("%j is refused", (json, message) => expect(() => configOf(json)).toThrow(message));

test("a config may have a byte-order mark and CRLF, and a mistake gives its line", async () => {
  const path = join(scratch(), "tgc.config.json");
  writeFileSync(path, '\ufeff{\r\n"policy": {"maxBytes": "1.5 KiB"},\r\n"version": 1\r\n}\r\n');
  expect((await readConfig(path)).policy).toEqual({ maxBytes: 1536 });
  writeFileSync(path, '{\r\n"version": 1,\r\n"maxWarnings": -1}');
  await expect(readConfig(path)).rejects.toThrow("line 3, at maxWarnings");
});

test("a config sets severities, and ignores by rule and name", async () => {
  const inputs = ["x", "past/0", "mask"].map((name) => value(name, "float32[1]"));
  const model = graph([n("Relu", "x", "y")], { inputs });
  const config = { rules: { "unused-input": "error" }, ignore: [{ rules: ["unused-input"], tensors: ["past*"] }] };
  expect(await lint(model, { config })).toMatchObject([{ severity: "error", tensor: "mask" }]);
  expect(await found(model, { config: { rules: { "unused-input": "off" } } })).toEqual([]);
  expect(await found(model, { config: { ignore: [{ rules: ["cycle"] }, { nodes: ["*"] }] } })).toHaveLength(2);
});

test.each([
  ["*.onnx", "a.onnx", "m/a.onnx"],
  ["m[1-3].onnx", "m2.onnx", "m4.onnx"],
  ["m[!1-3].onnx", "m4.onnx", "m2.onnx"],
  ["{a,b/{c,d}}/*.onnx", "b/d/m.onnx", "b/m.onnx"],
  ["m/**.onnx", "m/a/b.onnx", "a/b.onnx"],
  ["**/*.onnx", "a.onnx", "a.onnx.data"],
  ["./m/**/v?.{onnx,json}", "m/a/b/v1.json", "m/v10.onnx"],
  ["m\\v[0-9] (old).onnx", "m/v1 (old).onnx", "m/vx (old).onnx"],
])("the glob %s matches %s, and not %s", (glob, yes, no) =>
  expect([yes, no].map((path) => globMatcher(glob)(path))).toEqual([true, false]),
);

test("parentheses, and signs other than wildcards, make no glob", () => {
  expect(["m (1).onnx", "c++/@org/!m.onnx", "m[1-3].onnx"].map(isGlob)).toEqual([false, false, true]);
});
