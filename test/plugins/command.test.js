import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { node, ROOT, scratch } from "../bin/process.js";

/** A copy of the built package, where `npm install --global` would put it. It is not the copy that projects have. */
const prefix = mkdtempSync(join(tmpdir(), "tgc-"));
const installed = join(prefix, "node_modules/tgc");
const isForNode = (path) => !/dist.(browser|types)/.test(path);
for (const name of ["dist", "package.json"]) {
  cpSync(join(ROOT, name), join(installed, name), { recursive: true, filter: isForNode });
}
symlinkSync(join(ROOT, "node_modules"), join(installed, "node_modules"), "junction");
afterAll(() => rmSync(prefix, { recursive: true }));

function write(folder, files) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), typeof text === "string" ? text : JSON.stringify(text));
  }
}

/** Gives a function that runs the installed command in a project with these files. */
function project(files = {}, cwd = scratch()) {
  cpSync(join(ROOT, "examples/plugin"), join(cwd, "examples/plugin"), { recursive: true });
  write(cwd, files);
  return (line) => node([join(installed, "dist/tgc.js"), ...line.split(" ")], { cwd });
}

/** An operator that gives `[size + 1]` sevens, made with the library's own classes. */
const operator = (type) => `{
  domain: "org.test", type: "${type}", signatures: [[1, "X:float32", "Y:float32", {}, {}]],
  infer(op) {
    if (op.rank(0) > 1) throw new tgc.InvalidModelError("only vectors");
    return [[tgc.D.add(op.shape(0)[0], 1)]];
  },
  evaluate: (op) => [tgc.Tensor.from(Array(op.tensor(0).size + 1).fill(7))],
}`;
const esm = (type) => `import * as tgc from "tgc"; export const operators = [${operator(type)}];`;
const cjs = (type) => `const tgc = require("tgc"); module.exports = { operators: [${operator(type)}] };`;

const chain = (types, input = "float32[n]") => ({
  version: 1,
  opsets: { "": 21, "org.test": 1 },
  graph: {
    inputs: [{ name: "t0", type: input }],
    outputs: [`t${types.length}`],
    nodes: types.map((op, at) => ({ op, domain: "org.test", inputs: [`t${at}`], outputs: [`t${at + 1}`] })),
  },
});

test("files and packages of both module kinds get the command's own classes, though the project has another tgc", () => {
  const cwd = scratch();
  write(prefix, { "node_modules/global-ops/index.js": cjs("G") });
  const tgc = project(
    {
      "a#1.mjs": esm("A"),
      "b.cjs": cjs("B"),
      "node_modules/@acme/ops/package.json": { type: "module", exports: { import: "./main.js" } },
      "node_modules/@acme/ops/main.js": esm("C"),
      "node_modules/old-ops/index.js": cjs("D"),
      "folder/index.js": cjs("E"),
      "compiled.cjs": `const tgc = require("tgc");
        Object.defineProperty(exports, "__esModule", { value: true });
        exports.default = { operators: [${operator("F")}] };`,
      "model.json": chain([..."ABCDEFG"]),
    },
    cwd,
  );
  symlinkSync(ROOT, join(cwd, "node_modules/tgc"), "junction");
  const sources = ["a#1.mjs", "./b.cjs", "@acme/ops", "old-ops", "./folder", "compiled.cjs", "global-ops", "b.cjs"];
  const flags = sources.map((source) => `--plugin=${source}`).join(" ");
  const { stdout, stderr } = tgc(`run model.json --random --set n=2 --json ${flags}`);
  expect(stdout, stderr).not.toBe("");
  expect(JSON.parse(stdout).outputs.t7).toMatchObject({ shape: [9], first: expect.arrayContaining([7]) });
});

test("an error class that a plugin imports is the command's, in a project without tgc", () => {
  const tgc = project({ "p.mjs": esm("A"), "model.json": chain(["A"], "float32[2, 2]") });
  const { status, stdout, stderr } = tgc("lint model.json --plugin p.mjs");
  expect({ status, stderr }).toEqual({ status: 1, stderr: "" });
  expect(stdout).toContain("only vectors");
});

test("the commands in the guide succeed, and run a formula on a kernel", () => {
  const lines = readFileSync(join(ROOT, "docs/guides/plugins.md"), "utf8").match(/(?<=^tgc ).* --plugin .*/gm);
  const tgc = project();
  const printed = lines.map((line) => {
    const { status, stdout, stderr } = tgc(line);
    expect(status, `${line}\n${stderr}`).toBe(0);
    return stdout;
  });
  expect(printed.join("")).toMatch(/time - 6.*acme\/wide-median.*^pointwise .*com\.acme\.Snake/ms);
});

test("every command takes --plugin", () => {
  const tgc = project();
  const names = tgc("--help").stdout.match(/(?<=^ {2})[a-z]+(?=\S* \[options\])/gm);
  expect(names).toContain("shim");
  for (const name of names) expect(tgc(`${name} --help`).stdout).toContain("--plugin <module>");
});

test.each([
  ["absent", undefined, "cannot be loaded: there is no such file, and no such package"],
  ["p.mjs", "export default {", "cannot be loaded: SyntaxError"],
  ["p.mjs", 'import "absent";', "cannot be loaded: Cannot find package 'absent'"],
  ["p.cjs", "\nnull.x;", /cannot be loaded: TypeError.*\n {2}thrown in .*p\.cjs:2/],
  ["p.mjs", "export default () => {};", "it must be an object with operators, rules or lintRules, but is a function"],
  ["p.mjs", esm("A").replace("op.rank(0)", "op.rnak(0)"), /in infer: TypeError.*\n {2}thrown in .*p\.mjs:4/],
])("a faulty plugin exits with 2, and is named: %#", (source, text, message) => {
  const tgc = project({ "model.json": chain(["A"]), ...(text && { [source]: text }) });
  const { status, stderr } = tgc(`run model.json --random --plugin ${source}`);
  expect(status, stderr).toBe(2);
  expect(stderr).toContain(`plugin "${source}"`);
  expect(stderr).toMatch(message);
});

test("no command writes over a plugin", () => {
  const cwd = scratch();
  const tgc = project({ "model.mjs": esm("A") }, cwd);
  const { stderr } = tgc(
    "compile examples/plugin/model.json --outputs shaped -o . --plugin examples/plugin/acme.mjs --plugin model.mjs",
  );
  expect(stderr).toMatch(/cannot write .*model\.mjs.* this command reads/);
  expect(readFileSync(join(cwd, "model.mjs"), "utf8")).toBe(esm("A"));
});

test("a config cannot load a plugin", () => {
  const config = { version: 1, plugins: ["./p.mjs"] };
  const tgc = project({ "tgc.config.json": config, "p.mjs": 'console.log("loaded");', "model.json": chain(["A"]) });
  expect(tgc("lint model.json")).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining('"plugins"') });
});
