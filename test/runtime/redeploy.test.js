/** A live session goes on as it was when its files are replaced, written over or deleted. */
import { copyFileSync, readdirSync, readFileSync, renameSync, rmSync, truncateSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { host } from "#host";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { openSession } from "../../src/runtime/open.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { saved } from "../bin/process.js";
import { branching, feedsFor } from "../support/branches.js";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { ENGINES, hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

beforeEach(() => {
  vi.stubEnv("TGC_PLAN_CACHE", "on");
  // A file that has only just been written has no version.
  vi.useFakeTimers({ now: Date.now() + 60_000, toFake: ["Date", "setTimeout", "clearTimeout"] });
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks().unstubAllEnvs();
});

const withDataFile = (model) => Object.assign(model, { properties: { hadExternalData: true } });
const REDEPLOYS = { replaced: renameSync, "written over": copyFileSync, deleted: (_, file) => rmSync(file) };

async function redeploy(path, how) {
  const newer = dirname(await saved(withDataFile(branching({ seed: 5 }))));
  const names = readdirSync(newer);
  expect(names).toHaveLength(2);
  for (const name of names) REDEPLOYS[how](join(newer, name), join(dirname(path), name));
}

async function expectAsBefore(run, feeds) {
  const reference = await compile(branching(), { engine: "reference" });
  assertClose((await run).y0, (await reference.run(feeds)).y0, { atol: 1e-5 });
}

/** A session whose stored plan has only the branch for `true`. */
async function storedSession(path) {
  const first = await openSession(path, { engine: "native", threads: 1 });
  await first.run(feedsFor(true));
  first.release();
  const build = vi.spyOn(host.compiler, "build");
  const session = await openSession(path, { engine: "native", threads: 1 });
  await session.run(feedsFor(true));
  expect(build).not.toHaveBeenCalled();
  onTestFinished(() => session.release());
  return session;
}

describe.each(Object.keys(REDEPLOYS))("when its files are %s", (how) => {
  test.each(ENGINES.flatMap((engine) => [false, true].map((byData) => [engine, byData])))(
    "a session on the %s engine takes a new branch (by data: %s)",
    async (engine, byData) => {
      const path = await saved(withDataFile(branching({ byData })));
      const session = await compile(await load(path), { engine, threads: 1 });
      await session.run(feedsFor(true));
      await redeploy(path, how);
      for (const feeds of [feedsFor(false), feedsFor(true, 3)]) await expectAsBefore(session.run(feeds), feeds);
      session.release();
    },
  );

  test.skipIf(!hasCompiler)("a stored plan takes a new branch", async () => {
    const path = await saved(withDataFile(branching()));
    const session = await storedSession(path);
    await redeploy(path, how);
    await expectAsBefore(session.run(feedsFor(false)), feedsFor(false));
  });
});

test.each([false, true])(
  "the bytes that a model is loaded from may be reused (with a data file: %s)",
  async (hasData) => {
    const folder = dirname(await saved(hasData ? withDataFile(branching()) : branching()));
    const files = Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
    const loading = load(files["model.onnx"], { externalData: files });
    for (const bytes of Object.values(files)) bytes.fill(0);
    await expectAsBefore((await compile(await loading)).run(feedsFor(true)), feedsFor(true));
  },
);

describe.skipIf(!hasCompiler)("a stored plan that meets a new branch", () => {
  test("has read its feeds by the time that run returns", async () => {
    const session = await storedSession(await saved(branching()));
    const feeds = feedsFor(false);
    const run = session.run(feeds);
    feeds.x.data.fill(0);
    await expectAsBefore(run, feedsFor(false));
  });

  test("does not mind a change of the working folder", async () => {
    const path = await saved(withDataFile(branching()));
    const start = process.cwd();
    process.chdir(dirname(path));
    const session = await storedSession("model.onnx").finally(() => process.chdir(start));
    await expectAsBefore(session.run(feedsFor(false)), feedsFor(false));
  });

  test("goes on as it was if compiling fails", async () => {
    const session = await storedSession(await saved(branching()));
    vi.spyOn(host.compiler, "build").mockImplementationOnce(() => {
      throw new Error("injected");
    });
    await expect(session.run(feedsFor(false))).rejects.toThrow("injected");
    for (const feeds of [feedsFor(true), feedsFor(false)]) await expectAsBefore(session.run(feeds), feeds);
  });
});

test.skipIf(!hasCompiler)(
  "a large file is mapped, and outlasts being written over once it has been copied",
  async () => {
    const table = seededTensor([1100, 1000]);
    const model = buildModel({ i: Fact.tensor("int64", [1]) }, (g, { i }) => g.op("Gather", [table, i]));
    const open = async () => {
      const path = await saved(withDataFile(model));
      const [data] = (await load(path)).properties.origin.dataFiles;
      // Too large to be held in memory.
      truncateSync(data, 2 ** 26 + 1);
      return { data, session: await compile(await load(path), { engine: "native", threads: 1 }) };
    };
    const lastEntry = async ({ session }) => (await session.run({ i: Tensor.from([1099n]) })).y0.get(0, 999);
    const early = await open();
    const late = await open();

    renameSync(early.data, `${early.data}.moved`);
    expect(await lastEntry(early)).toBe(table.get(1099, 999));
    truncateSync(`${early.data}.moved`);
    await expect(lastEntry(early)).rejects.toThrow("has changed since the model was loaded");

    vi.runAllTimers();
    truncateSync(late.data);
    expect(await lastEntry(late)).toBe(table.get(1099, 999));
    for (const { session } of [early, late]) session.release();
  },
);
