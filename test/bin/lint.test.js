import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { graph, n, value } from "../lint/graphs.js";
import { BIN, DIGITS, fixture, node, refusal, scratch, tgc } from "./process.js";

const NAN = fixture("faulty/nan_weights.onnx");

/** A project with a sound model, one with a warning, and one with an error. */
function project() {
  const root = scratch();
  const files = {
    "models/good.onnx": DIGITS,
    "models/old/nan.onnx": NAN,
    "models/old/perm.onnx": fixture("faulty/bad_perm.onnx"),
  };
  for (const [path, source] of Object.entries({ ...files, "node_modules/x.onnx": NAN }))
    cpSync(source, join(root, path));
  const run = (folder, ...args) => node([BIN, "lint", ...args], { cwd: join(root, folder) });
  return { root, run, json: (...args) => JSON.parse(run(...args, "--json").stdout) };
}

test("errors fail, and warnings fail only past --max-warnings", () => {
  const { status, stdout } = tgc("lint", NAN);
  expect(status).toBe(0);
  expect(stdout).toContain('warning: weight "fc_weight" holds NaN  [non-finite-weight]');
  expect(tgc("lint", NAN, "--max-warnings", "0").status).toBe(1);
  expect(tgc("lint", fixture("faulty/zero_bytes.onnx")).status).toBe(1);
});

test("an operand that names nothing is refused", () => {
  expect(refusal("lint", "absent.onnx")).toContain('no file or folder "absent.onnx"');
  expect(refusal("lint", `${scratch()}/*.onnx`)).toContain("no model matches");
});

test("folders and globs give each model once", () => {
  const { json } = project();
  expect(json(".", ".", "models/good.onnx").files).toEqual([
    "models/good.onnx",
    "models/old/nan.onnx",
    "models/old/perm.onnx",
  ]);
  expect(json(".", "**/n*.onnx").files).toEqual(["models/old/nan.onnx"]);
});

test("--init writes a config, which is found from below and whose paths start at its own folder", () => {
  const { root, run, json } = project();
  expect([run(".", "--init").status, run(".", "--init").status]).toEqual([0, 2]);
  const path = join(root, "tgc.config.json");
  const config = { ...JSON.parse(readFileSync(path, "utf8")), ignore: [{ files: ["models/old/perm.*"] }] };
  writeFileSync(path, JSON.stringify(config));
  expect(json("models/old", ".")).toMatchObject({ errors: 0, warnings: 1 });
});

test("a baseline accepts today's findings, and no others", () => {
  const { root, run, json } = project();
  expect(run(".", "models", "--baseline", "base.json").stderr).toContain("--update-baseline");
  expect(run(".", "models", "--baseline", "base.json", "--update-baseline").status).toBe(0);
  cpSync(NAN, join(root, "models/new.onnx"));
  expect(json("models", ".", "--baseline", "../base.json")).toMatchObject({ errors: 0, warnings: 1, accepted: 2 });
});

test("names stay text in every format", () => {
  const name = "a\n::error::100%,\u001b[31m{0}[x](y)";
  const cwd = scratch();
  mkdirSync(join(cwd, "a,b %"));
  writeFileSync(
    join(cwd, "a,b %/m.json"),
    graph([n("Relu", "x", "y")], { inputs: [value("x", "float32[1]"), value(name, "bool[]")] }),
  );
  const printed = (format) => node([BIN, "lint", "a,b %/m.json", "--format", format], { cwd }).stdout;
  const shown = String.raw`"a\n::error::100%,\u001b[31m{0}[x](y)"`;
  expect(printed("text")).toContain(shown);
  const commands = printed("github")
    .split("\n")
    .filter((line) => line.startsWith("::"));
  expect(commands).toHaveLength(1);
  expect(commands[0]).toContain(
    `::warning file=a%2Cb %25/m.json,title=unused-input::input ${shown.replace("%", "%25")}`,
  );
  const { version, runs } = JSON.parse(printed("sarif"));
  const [{ ruleIndex, level, message, locations }] = runs[0].results;
  expect([version, runs[0].tool.driver.rules[ruleIndex].id, level]).toEqual(["2.1.0", "unused-input", "warning"]);
  expect(message.text).toContain("{{0}}[x] (y)");
  expect(locations).toMatchObject([
    { physicalLocation: { artifactLocation: { uri: "a%2Cb%20%25/m.json" } }, logicalLocations: [{ name }] },
  ]);
});

test("a config in a subfolder takes the place of the working folder's, with a note", () => {
  const { root, run } = project();
  writeFileSync(join(root, "tgc.config.json"), '{"version": 1}');
  writeFileSync(join(root, "models/tgc.config.json"), '{"version": 1, "policy": {"maxBytes": 1}}');
  const { status, stdout, stderr } = run(".", "models/good.onnx", "--quiet");
  expect([status, stdout.includes("[max-size]")]).toEqual([1, true]);
  expect(stderr).toContain('"models/tgc.config.json" have that config, and not "tgc.config.json"');
});

test("--fix writes a new data file, and leaves the old one", () => {
  const cwd = scratch();
  const stored = { name: "w", type: "float32[2]", storage: "external", file: { location: "weights.bin", offset: 0 } };
  const weights = Buffer.from(new Float32Array([3, 4]).buffer);
  writeFileSync(join(cwd, "weights.bin"), weights);
  writeFileSync(join(cwd, "m.onnx"), graph([n("Add", "x w", "y"), n("Abs", "x", "spare")], { initializers: [stored] }));
  const { status, stdout, stderr } = node([BIN, "lint", ".", "--fix"], { cwd });
  expect([status, stdout]).toEqual([
    0,
    "fixed m.onnx: dead-node, removable-nodes\nNo findings in 1 file; 1 file fixed\n",
  ]);
  expect(stderr).toContain("no longer needs");
  expect(["weights.bin", "m.onnx.data"].map((name) => readFileSync(join(cwd, name)))).toEqual([weights, weights]);
});
