/** The `auto` engine starts the built command, so these tests run programs on the built library. */
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test, vi } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { node, ROOT, saved, scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";

/** y0 is a cache. */
const appending = () =>
  saved(
    buildModel({ past: Fact.tensor("float32", [1, "held", 2]), x: [1, 1, 2] }, (g, { past, x }) =>
      g.op("Concat", [past, g.op("Neg", [x])], { axis: 1 }),
    ),
  );

const built = (name) => JSON.stringify(pathToFileURL(join(ROOT, "dist", name)).href);

const PRELUDE = `
  import { readdirSync, readFileSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import * as tgc from ${built("index.js")};
  import { InferenceSession, Tensor } from ${built("ort.js")};
  const path = process.argv[1];
  const empty = new Tensor("float32", [], [1, 0, 2]);
  const step = async (session, past, n) => (await session.run({ past, x: new Tensor("float32", [n, n], [1, 1, 2]) })).y0;
  const until = async (isDone) => { while (!isDone()) await sleep(10); };
  const isBuilding = () => readdirSync(process.env.XDG_CACHE_HOME + "/tgc").some((name) => name.endsWith(".tmp"));
  const print = (...values) => console.log(JSON.stringify(values));
`;

function runProgram(program, path, cache, more) {
  const env = { ...process.env, XDG_CACHE_HOME: cache, TGC_PLAN_CACHE: "on", ...more };
  const options = { env, timeout: 60_000 };
  const { status, stdout, stderr } = node(["--input-type=module", "-e", PRELUDE + program, path], options);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

const litterIn = (cache) => readdirSync(join(cache, "tgc")).filter((name) => !/\.(so|plan|builds)$/.test(name));

const ONE_RUN = (providers) => `
  const session = await InferenceSession.create(path, { executionProviders: ${JSON.stringify(providers)} });
  print([...(await step(session, empty, 1)).data], session.engine);
`;

test("without a compiler, cpu is wasm, and a list of providers falls back", async () => {
  const [path, cache] = [await appending(), scratch()];
  for (const providers of [["cpu"], ["native", "wasm"]]) {
    expect(runProgram(ONE_RUN(providers), path, cache, { CC: "no-such-compiler" })).toEqual([[-1, -1], "wasm"]);
  }
  expect(litterIn(cache)).toEqual([]);
});

describe.skipIf(!hasCompiler)("with a compiler", () => {
  test("sessions of a path, bytes and a graph change over, and go on from their caches", async () => {
    const program = `
      const sessions = await Promise.all([path, path, readFileSync(path)].map((source) => InferenceSession.create(source)));
      const pinned = await InferenceSession.create(path, { executionProviders: ["wasm"] });
      const rows = [];
      for (const session of [...sessions, pinned]) rows.push([await step(session, await step(session, empty, 1), 2), session.engine]);
      await until(() => sessions.every(({ engine }) => engine === "native"));
      for (const [index, session] of [...sessions, pinned].entries()) {
        rows[index].push([...(await step(session, rows[index].shift(), 3)).data], session.engine);
      }
      const graph = await tgc.compile(await tgc.load(path), { engine: "auto" });
      const feeds = { past: tgc.Tensor.zeros([1, 0, 2]), x: tgc.Tensor.from([4, 5], [1, 1, 2]) };
      const past = (await graph.run(feeds)).y0;
      await until(() => graph.engine === "native");
      print(...rows, [...(await graph.run({ ...feeds, past })).y0.data], [...past.data]);
    `;
    const cache = scratch();
    const data = [-1, -1, -2, -2, -3, -3];
    expect(runProgram(program, await appending(), cache)).toEqual([
      ["wasm", data, "native"],
      ["wasm", data, "native"],
      ["wasm", data, "native"],
      ["wasm", data, "wasm"],
      [-4, -5, -4, -5],
      [-4, -5],
    ]);
    expect(litterIn(cache)).toEqual([]);
  });

  test("a short program ends before the build, which is started once and serves a later program", async () => {
    const [path, cache, folder] = [await appending(), scratch(), scratch()];
    const [CC, gate, log] = ["waiting-cc", "gate", "log"].map((name) => join(folder, name));
    const wait = `echo $PPID >> "${log}"\nwhile [ -d "${folder}" ] && [ ! -e "${gate}" ]; do sleep 0.05; done`;
    writeFileSync(CC, `#!/bin/sh\n${wait}\nexec ${process.env.CC || "cc"} "$@"\n`, { mode: 0o755 });
    const program = ONE_RUN(["cpu"]);
    for (const _ of [1, 2]) expect(runProgram(program, path, cache, { CC })).toEqual([[-1, -1], "wasm"]);
    await vi.waitUntil(() => existsSync(log), 30_000);
    expect(readFileSync(log, "utf8").trim().split("\n")).toHaveLength(1);
    writeFileSync(gate, "");
    await vi.waitUntil(() => litterIn(cache).length === 0, 30_000);
    expect(runProgram(program, path, cache, { CC: "no-such-compiler" })).toEqual([[-1, -1], "native"]);
  });

  test("a session changes over even if its computed weights are too large for the cache", async () => {
    const table = Tensor.zeros([2 ** 23 + 1]);
    table.data[7] = 3;
    const model = buildModel({ i: Fact.tensor("int64", [1]) }, (g, { i }) => g.op("Gather", [g.op("Neg", [table]), i]));
    const program = `
      const session = await InferenceSession.create(path);
      const seventh = async () => (await session.run({ i: new Tensor("int64", [7n]) })).y0.data[0];
      const first = [await seventh(), session.engine];
      await until(() => session.engine === "native");
      print(...first, await seventh(), session.engine);
    `;
    const cache = scratch();
    expect(runProgram(program, await saved(model), cache)).toEqual([-3, "wasm", -3, "native"]);
    for (const name of readdirSync(join(cache, "tgc")))
      expect(statSync(join(cache, "tgc", name)).size).toBeLessThan(1e6);
  });

  test("a build that fails leaves the session on wasm, and is not tried again", async () => {
    const program = `
      const session = await InferenceSession.create(path);
      const past = await step(session, empty, 1);
      const started = isBuilding();
      await until(() => !isBuilding());
      await sleep(100);
      print(started, [...(await step(session, past, 2)).data], session.engine, isBuilding());
    `;
    const outcome = runProgram(program, await appending(), scratch(), { CC: "false" });
    expect(outcome).toEqual([true, [-1, -1, -2, -2], "wasm", false]);
  });
});
