/** Programs that ask for onnxruntime by name, and get tgc. */
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import Module from "node:module";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BIN, node, ROOT, refusal, scratch } from "../bin/process.js";

const NAMES = JSON.stringify(["onnxruntime-node", "onnxruntime-web", "onnxruntime-web/webgpu"]);

const FILES = {
  "inner.mjs": 'export { InferenceSession } from "onnxruntime-web";',
  "outer.cjs": 'console.log(require("./inner.mjs").InferenceSession === require("tgc/ort").InferenceSession);',
  "app.cjs": `
    const { InferenceSession } = require("tgc/ort");
    const found = ${NAMES}.map(require);
    console.log(found.every((ort) => ort.InferenceSession === InferenceSession));`,
  "app.mjs": `
    import { InferenceSession } from "tgc/ort";
    import { Worker } from "node:worker_threads";
    const found = await Promise.all(${NAMES}.map((name) => import(name)));
    console.log(found.flatMap((ort) => [ort, ort.default]).every((ort) => ort.InferenceSession === InferenceSession));
    new Worker("./app.cjs");`,
};

function project() {
  const cwd = scratch();
  mkdirSync(join(cwd, "node_modules"));
  const link = (name, target) => symlinkSync(target, join(cwd, "node_modules", name), "junction");
  link("tgc", ROOT);
  for (const [name, text] of Object.entries(FILES)) writeFileSync(join(cwd, name), text);
  return { cwd, link };
}

function expectSwitched(cwd, ...flags) {
  expect(node([...flags, "app.cjs"], { cwd })).toMatchObject({ stdout: "true\n", stderr: "" });
  expect(node([...flags, "app.mjs"], { cwd })).toMatchObject({ stdout: "true\ntrue\n", stderr: "" });
}

test("tgc/register redirects import and require, in workers too", () => {
  const { cwd } = project();
  expect(node(["app.mjs"], { cwd }).stderr).toContain("ERR_MODULE_NOT_FOUND");
  expectSwitched(cwd, "--import", "tgc/register");
});

test("tgc/register gives libraries the onnxruntime-common that tgc uses, though they have their own", () => {
  const { cwd } = project();
  mkdirSync(join(cwd, "node_modules/onnxruntime-common"));
  writeFileSync(join(cwd, "node_modules/onnxruntime-common/index.js"), "exports.Tensor = class {};");
  const program = `
    const { Tensor } = require("tgc/ort");
    const required = require("onnxruntime-common");
    import("onnxruntime-common").then((imported) => console.log(required.Tensor === Tensor, imported.Tensor === Tensor));`;
  expect(node(["--eval", program], { cwd }).stdout).toBe("false false\n");
  expect(node(["--import", "tgc/register", "--eval", program], { cwd }).stdout).toBe("true true\n");
});

test.skipIf(!Module.registerHooks)("tgc/register reaches the imports of a required ES module", () => {
  expect(node(["--import", "tgc/register", "outer.cjs"], project()).stdout).toBe("true\n");
});

test.each(["onnxruntime-node-extras", "onnxruntime-web/package.json", "onnxruntime-web/ort-wasm-simd-threaded.wasm"])(
  "tgc/register leaves %s alone",
  (name) => {
    const { stderr } = node(["--import", "tgc/register", "--eval", `require("${name}")`], project());
    expect(stderr).toContain(`Cannot find module '${name}'`);
  },
);

test("the shim stands in for both packages, and can be written again", () => {
  const { cwd, link } = project();
  expect(node([BIN, "shim", "vendor/ort"], { cwd }).stdout).toContain('"onnxruntime-web": "file:vendor/ort"');
  const { dependencies, overrides } = JSON.parse(node([BIN, "shim", "vendor/ort", "--json"], { cwd }).stdout);
  expect(overrides).toEqual({
    "onnxruntime-common": "$onnxruntime-common",
    "onnxruntime-node": "$onnxruntime-node",
    "onnxruntime-web": "$onnxruntime-web",
  });
  const { "onnxruntime-common": range, ...replaced } = dependencies;
  expect(range).toBe(JSON.parse(readFileSync(join(ROOT, "package.json"))).dependencies["onnxruntime-common"]);
  for (const [name, spec] of Object.entries(replaced)) link(name, join(cwd, spec.slice("file:".length)));
  expectSwitched(cwd);
  expect(node(["outer.cjs"], { cwd }).stdout).toBe("true\n");
});

test.each(["package.json", "index.js"])("the shim does not replace the user's %s", (name) => {
  const folder = scratch();
  writeFileSync(join(folder, name), "{}");
  expect(refusal("shim", folder)).toContain(`its own ${name}`);
  expect(readFileSync(join(folder, name), "utf8")).toBe("{}");
});
