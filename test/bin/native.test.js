import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { hasCompiler } from "../support/native.js";
import { BIN, node, saved, scratch } from "./process.js";

const NAME = '*/ #error "from the model"';

function namedModel() {
  const model = new Model();
  const x = model.addInput(NAME, Fact.tensor("float32", [`${NAME} size`]));
  model.addOutput("y", model.addNode(`${NAME} node`, makeOp("Exp", {}, 21), [x]).output());
  return saved(model);
}

const argsFor = (model, engine = "native") => [BIN, "run", model, "--random", "--engine", engine, "--json"];
const environment = (cache, more) => ({ env: { ...process.env, XDG_CACHE_HOME: cache, ...more } });

test("with no compiler, the native engine says so and points to wasm", async () => {
  const { status, stderr } = node(argsFor(await namedModel()), environment(scratch(), { CC: "no-such-compiler" }));
  expect(status).toBe(2);
  expect(stderr).toMatch(/needs a C compiler.*"no-such-compiler".*use the wasm engine/);
});

describe.skipIf(!hasCompiler)("the native engine", () => {
  test("fills one cache from two processes at once", async () => {
    const [model, cache] = [await namedModel(), scratch()];
    const start = () => promisify(execFile)(process.execPath, argsFor(model), environment(cache));
    const [first, second] = await Promise.all([start(), start()]);
    expect(first.stdout).toBe(second.stdout);
    const [native, wasm] = [first, node(argsFor(model, "wasm"))].map(
      ({ stdout }) => JSON.parse(stdout).outputs.y.first,
    );
    expect(native).toEqual(wasm.map((value) => expect.closeTo(value, 5)));
    const extensions = readdirSync(join(cache, "tgc")).map((name) => name.split(".").at(-1));
    expect(extensions.filter((extension) => extension === "builds")).toHaveLength(2);
    expect(extensions).not.toContain("tmp");
  });

  test("builds once for each compiler, and shows it no name from the model", async () => {
    const [model, folder] = [await namedModel(), scratch()];
    const [log, compiler, cache] = ["log", "logging-cc", "cache"].map((name) => join(folder, name));
    const script = `#!/bin/sh\necho "call $*" >> "${log}"\ntee -a "${log}" | ${process.env.CC || "cc"} "$@"\n`;
    writeFileSync(compiler, script, { mode: 0o755 });
    const callsAfter = (CC) => {
      expect(node(argsFor(model), environment(cache, { CC })).status).toBe(0);
      return readFileSync(log, "utf8").match(/^call /gm).length;
    };
    const [once, ...later] = [compiler, compiler, `${compiler} -g`, compiler].map(callsAfter);
    expect(later).toEqual([once, 2 * once, 2 * once]);
    expect(readFileSync(log, "utf8")).not.toContain("from the model");
  });

  test("needs no compiler for a warm cache, and builds truncated libraries again", async () => {
    const [model, cache] = [await namedModel(), scratch()];
    const run = (more) => node(argsFor(model), environment(cache, more));
    const { stdout } = run();
    expect(run({ CC: "", PATH: "" })).toMatchObject({ status: 0, stdout });
    const libraries = readdirSync(join(cache, "tgc")).filter((name) => name.endsWith(".so"));
    expect(libraries).toHaveLength(2);
    for (const name of libraries) truncateSync(join(cache, "tgc", name), 5000);
    expect(run({ CC: "", PATH: "" })).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("needs a C compiler"),
    });
    expect(run()).toMatchObject({ status: 0, stdout });
  });

  test("names a compiler that fails and a cache that cannot be made", async () => {
    const [model, cache] = [await namedModel(), scratch()];
    const complaint = (options) => {
      const { status, stderr } = node(argsFor(model), options);
      expect(status, stderr).toBe(2);
      return stderr;
    };
    expect(complaint(environment(cache, { CC: "false" }))).toContain("could not build the kernels");
    mkdirSync(join(cache, "blocked"));
    writeFileSync(join(cache, "blocked/tgc"), "");
    expect(complaint(environment(join(cache, "blocked")))).toContain("cannot write");
  });
});
