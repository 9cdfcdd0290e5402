import { readFileSync, symlinkSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { lint as lintOne } from "../../src/lint/lint.ts";
import { formatLintReport } from "../../src/report/findings.ts";
import { fixture } from "../bin/process.js";
import { found, graph, n, value } from "./graphs.js";
import { counting, project, RELU } from "./project.js";

const config = (parts) => ({ version: 1, ...parts });
const SPARE_INPUT = graph([n("Relu", "x", "y")], { inputs: ["x", "a", "b"].map((name) => value(name, "float32[1]")) });

describe("a budget does not pass unchecked", () => {
  const product = graph([n("MatMul", "x w", "y")], { initializers: [counting("w", 2, 2)] });
  const under = (policy) => ({ config: { policy: { maxFlops: "1 GFLOP", ...policy } } });

  test.each([
    [{}, 'no size for the axis "batch"'],
    [{ bacth: 4 }, 'it lists "bacth", which the model lacks; did you mean "batch"?'],
  ])("with the sizes %j", async (sizes, message) => {
    expect(await lintOne(product, under({ sizes }))).toMatchObject([
      { rule: "max-flops", severity: "error", message: expect.stringContaining(message) },
    ]);
    const { lint } = project({ "m.onnx": product });
    expect((await lint(".", { ...under({ sizes }), baseline: "b.json", updateBaseline: true })).passed).toBe(false);
  });

  test("but sizes may name the axes of other models", async () =>
    expect(await found(product, under({ sizes: { batch: 4, seq: 9 } }))).toEqual([]));

  test("where work cannot be counted", async () => {
    const model = graph([n("Magic", "x", "y", {}, { domain: "acme" })], { opsets: { acme: 1 } });
    expect(await found(model, under({ sizes: { batch: 1 } }))).toEqual(["uncounted-flops y"]);
    const { config } = under({ sizes: { batch: 1 } });
    expect(await found(model, { config: { ...config, rules: { "max-flops": "off" } } })).toEqual([]);
  });

  test("where a fault that is excused keeps it from being checked", async () => {
    const faulty = graph([n("Not", "x", "y")]);
    const { policy } = under({ sizes: { batch: 1 } }).config;
    expect(await found(faulty, { config: { policy } })).toEqual(["type-mismatch y"]);
    expect(await found(faulty, { config: { policy, rules: { "type-mismatch": "off" } } })).toEqual(["max-flops"]);
    const excusing = { policy: { maxBytes: "1 GB" }, rules: { "unreadable-file": "off" } };
    expect(await found(fixture("faulty/pointer_file.onnx"), { config: excusing })).toEqual(["max-size"]);
  });

  test("for a model that is given as a Blob", async () =>
    expect(await found(new Blob([RELU]), { config: { policy: { maxBytes: 10 } } })).toEqual(["max-size"]));
});

describe("configs", () => {
  const models = { "edge/a.onnx": RELU, "edge/big/b.onnx": RELU, "server/c.onnx": RELU };

  test("overrides apply by file, and a later one wins", async () => {
    const overrides = [
      { files: ["edge"], policy: { maxBytes: 10 } },
      { files: ["**/b.onnx"], policy: { maxBytes: "1 MB" }, rules: { "max-opset": "off" } },
    ];
    const { lint } = project({ ...models, "tgc.config.json": config({ policy: { maxOpset: 16 }, overrides }) });
    expect((await lint(".")).found).toEqual([
      "edge/a.onnx max-size",
      "edge/a.onnx max-opset",
      "server/c.onnx max-opset",
    ]);
  });

  test("a glob in overrides has to match a model, though not one of this run", async () => {
    const overrides = [{ files: ["egde/**", "edge/*/*.onnx", "edge/a.onnx"], policy: { maxBytes: 10 } }];
    const { lint } = project({ ...models, "tgc.config.json": config({ overrides }) });
    expect((await lint("server")).findings).toMatchObject([
      { rule: "unmatched-override", severity: "error", message: '"egde/**" in overrides matches no model' },
    ]);
  });

  test("a config in a subfolder applies there, with its own limit on warnings", async () => {
    const { lint } = project({
      ...models,
      "server/c.onnx": SPARE_INPUT,
      "server/tgc.config.json": config({ maxWarnings: 1 }),
      "edge/big/tgc.config.json": config({ policy: { maxBytes: 10 } }),
    });
    expect((await lint("edge")).found).toEqual(["edge/big/b.onnx max-size"]);
    expect((await lint("server")).passed).toBe(false);
    expect(await lint("edge", { config: {} })).toMatchObject({
      found: [],
      remarks: [expect.stringContaining("is not read")],
    });
  });

  test("what is passed over is said", async () => {
    const pointer = readFileSync(fixture("faulty/pointer_file.onnx"));
    const { at, lint } = project({ ...models, "edge/graph.json": pointer });
    symlinkSync(at("server"), at("edge/linked"));
    const { remarks } = await lint("edge", { config: { policy: { staticAxes: { "inptu*": [0] } } } });
    expect(remarks.join()).toMatch(/link to a folder.*Git LFS pointer.*matches no input/);
  });

  test("a model that the config leaves out is not counted as checked", async () => {
    const { at, lint } = project({ ...models, "tgc.config.json": config({ ignore: [{ files: ["server"] }] }) });
    const remarks = [expect.stringContaining("nothing was checked")];
    expect(await lint("server")).toMatchObject({ files: [], ignored: [at("server/c.onnx")], remarks });
  });
});

test("a folder gives its JSON graphs, broken ones too, and no other JSON", async () => {
  const { lint } = project({
    "a.json": RELU,
    "cut.json": RELU.subarray(0, 80),
    "late.json": { graph: { ...JSON.parse(RELU).graph, name: "x".repeat(70_000) }, version: 1, opsets: { "": 17 } },
    "package.json": { name: "a", version: "1.0.0", scripts: { graph: "opsets" } },
    "project.json": { version: 1, graph: { nodes: [], edges: [] } },
    "list.json": [JSON.parse(RELU)],
    "schema.json": readFileSync(fixture("../schema/graph.schema.json")),
  });
  for (const operand of [".", "*.json"]) {
    expect(await lint(operand)).toMatchObject({
      files: ["a.json", "cut.json", "late.json"],
      found: ["cut.json unreadable-file"],
    });
  }
});

test("a range in a glob selects files", async () => {
  const { lint } = project({ "m1.onnx": RELU, "m3.onnx": RELU, "m4.onnx": RELU });
  expect((await lint("m[1-3].onnx")).files).toEqual(["m1.onnx", "m3.onnx"]);
});

test("quiet shows only errors, and warnings still count", async () => {
  const { lint } = project({ "m.onnx": SPARE_INPUT });
  expect(await lint(".", { quiet: true })).toMatchObject({ passed: true, findings: [] });
  expect(await lint(".", { quiet: true, maxWarnings: 1 })).toMatchObject({ passed: false, findings: [] });
});

test("SARIF and annotations name files from the repository's root, and tell findings apart", async () => {
  const { lint } = project({ ".git/HEAD": "", "sub/.git": "gitdir: ../.git/modules/sub", "sub/m.onnx": SPARE_INPUT });
  const report = await lint("sub");
  expect(formatLintReport(report, "github")).toContain("::warning file=sub/m.onnx,");
  const [{ tool, results }] = JSON.parse(formatLintReport(report, "sarif")).runs;
  expect(results[0].locations[0].physicalLocation.artifactLocation.uri).toBe("sub/m.onnx");
  expect(new Set(results.map(({ partialFingerprints }) => partialFingerprints.primaryLocationLineHash)).size).toBe(2);
  expect(tool.driver.rules.filter(({ fullDescription }) => !fullDescription?.text)).toEqual([]);
});
