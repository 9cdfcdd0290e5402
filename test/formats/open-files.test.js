/** Saving over files that are in use, on a file system that does not replace an open file. */
import fs from "node:fs";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { host } from "#host";
import { load } from "../../src/formats/load.ts";
import { save } from "../../src/formats/save.ts";
import { compile } from "../../src/runtime/compile.ts";
import { BIN, node } from "../bin/process.js";
import { branching, feedsFor } from "../support/branches.js";
import { assertClose } from "../support/close.js";
import { refuseAsWindows } from "../support/windows-files.js";
import { loadGraph, scratch, utf8, valuesOf } from "./files.js";

beforeEach(() => {
  const restore = refuseAsWindows();
  return () => void restore();
});
afterEach(() => {
  vi.restoreAllMocks();
});

const version = (data) =>
  loadGraph({ initializers: [{ name: "w", type: "float32[256]", data: Array(256).fill(data), storage: "external" }] });
const versionIn = (model) => valuesOf(model, "w")[0];
const replace = (path) => host.writeFiles([{ path, chunks: [utf8("new")] }]);

/** A session holds a file of this size open. */
const LARGE = 2 ** 26 + 1;

async function keptLargeFile(path) {
  fs.writeFileSync(path, "old");
  fs.truncateSync(path, LARGE);
  const file = await host.openFile(path);
  return { start: () => Buffer.from(file.read(0, 3)).toString(), release: file.keep() };
}

// Elsewhere than on Windows, tgc learns of the rule only from a refusal.
describe.each(["win32", "linux"])("on %s", (platform) => {
  beforeEach(() => {
    vi.spyOn(process, "platform", "get").mockReturnValue(platform);
  });

  test("loaded models keep their weights as their files are replaced", async () => {
    const at = scratch();
    const loaded = [];
    for (const data of [1, 2, 3]) {
      await save(await version(data), at("m.onnx"));
      loaded.push(await load(at("m.onnx")));
    }
    expect(fs.readdirSync(at())).toEqual(["m.onnx", "m.onnx.data"]);
    await save(loaded[2], at("m.onnx"));
    expect([...loaded, await load(at("m.onnx"))].map(versionIn)).toEqual([1, 2, 3, 3]);
  });

  test("a live session takes a new branch after its files are replaced", async () => {
    const path = scratch()("m.onnx");
    const external = (seed) => Object.assign(branching({ seed }), { properties: { hadExternalData: true } });
    await save(external(1), path);
    const session = await compile(await load(path), { engine: "wasm" });
    await session.run(feedsFor(true));
    await save(external(5), path);
    const reference = await compile(branching(), { engine: "reference" });
    assertClose((await session.run(feedsFor(false))).y0, (await reference.run(feedsFor(false))).y0, { atol: 1e-5 });
  });

  test("a large file that a session holds open is replaced, and stays readable after the session", async () => {
    const path = scratch()("large");
    const { start, release } = await keptLargeFile(path);
    await replace(path);
    expect([fs.readFileSync(path, "utf8"), start()]).toEqual(["new", "old"]);
    release();
    expect(start()).toBe("old");
  });

  test("it is not replaced if there is no room for a copy", async () => {
    const at = scratch();
    const { start, release } = await keptLargeFile(at("large"));
    vi.spyOn(fs, "statfsSync").mockReturnValue({ bavail: 0, bsize: 4096 });
    await expect(replace(at("large"))).rejects.toThrow("no room for a copy");
    expect([fs.readdirSync(at()), fs.statSync(at("large")).size, start()]).toEqual([["large"], LARGE, "old"]);
    release();
  });
});

describe("while another program has the model open", () => {
  async function openElsewhere() {
    const at = scratch();
    await save(await version(1), at("m.onnx"));
    return { at, descriptor: fs.openSync(at("m.onnx"), "r") };
  }

  test("saving waits for it", async () => {
    const { at, descriptor } = await openElsewhere();
    let pauses = 0;
    vi.spyOn(Atomics, "wait").mockImplementation(() => ++pauses === 3 && fs.closeSync(descriptor));
    await save(await version(2), at("m.onnx"));
    expect(versionIn(await load(at("m.onnx")))).toBe(2);
  });

  test("saving gives up in the end, and leaves the folder as it was", async () => {
    const { at, descriptor } = await openElsewhere();
    vi.spyOn(Atomics, "wait").mockReturnValue("timed-out");
    await expect(save(await version(2), at("m.onnx"))).rejects.toThrow("another program has it open");
    fs.closeSync(descriptor);
    expect(fs.readdirSync(at())).toEqual(["m.onnx", "m.onnx.data"]);
    expect(versionIn(await load(at("m.onnx")))).toBe(1);
  });
});

test.each(["optimize", "convert"])("tgc %s replaces its own input", async (command) => {
  const path = scratch()("m.onnx");
  await save(Object.assign(branching(), { properties: { hadExternalData: true } }), path);
  const before = host.identityOf(path);
  const mock = new URL("../support/windows-files.js", import.meta.url);
  const preload = `data:text/javascript,import { refuseAsWindows } from "${mock}"; refuseAsWindows();`;
  const { status, stderr } = node(["--import", preload, BIN, command, path, "-o", path]);
  expect(status, stderr).toBe(0);
  expect(host.identityOf(path)).not.toBe(before);
});
