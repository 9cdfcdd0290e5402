/** No file is leaked through a model, and none is lost by saving one. */
import fs from "node:fs";
import os from "node:os";
import { unzipSync } from "fflate";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { load } from "../../src/formats/load.ts";
import { save } from "../../src/formats/save.ts";
import { readNpz, writeNpz } from "../../src/formats/values/npz.ts";
import { host } from "../../src/host/node.ts";
import { lint } from "../../src/lint/lint.ts";
import { InferenceSession } from "../../src/ort/index.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { loadGraph, onnxOf, scratch, valuesOf } from "./files.js";

/** A model that has the same number inside it and in its data file. */
const version = (data, storage = "external") =>
  loadGraph({
    initializers: [
      { name: "inside", type: "float32[]", data },
      { name: "w", type: "float32[2]", data: [data, data], storage },
    ],
  });

/** The number inside the model and the one in its data file, as in "3 3". */
async function versionAt(path) {
  const model = await load(path);
  return `${valuesOf(model, "inside")} ${valuesOf(model, "w")[0]}`;
}

const modeOf = (path) => (fs.statSync(path).mode & 0o777).toString(8);

/** Makes files from their contents, and links from `{ to }`. */
function folderOf(entries) {
  const at = scratch();
  for (const [name, contents] of Object.entries(entries)) {
    fs.mkdirSync(host.beside(at(name), "."), { recursive: true });
    if (contents.to) fs.symlinkSync(contents.to, at(name));
    else fs.writeFileSync(at(name), contents);
  }
  return at;
}

const READERS = {
  onnx: (location) =>
    onnxOf({
      initializer: [
        { name: "w", dataType: 2, dims: [2], dataLocation: 1, externalData: [{ key: "location", value: location }] },
      ],
      output: [{ name: "w" }],
    }),
  json: (location) =>
    JSON.stringify({
      version: 1,
      opsets: { "": 17 },
      graph: { initializers: [{ name: "w", type: "uint8[2]", file: { location } }], outputs: ["w"] },
    }),
};

describe.each(Object.entries(READERS))("a data file of a model in %s", (_, reading) => {
  test.each([
    ["a link to a file", "w", { "repo/w": { to: "../private/key" } }],
    ["a link to a folder", "sub/key", { "repo/sub": { to: "../private" } }],
    ["a chain of links", "w", { "repo/w": { to: "v" }, "repo/v": { to: "../private/key" } }],
    ["a folder whose name starts alike", "w", { "repo/w": { to: "../repo2/key" }, "repo2/key": "ab" }],
    [
      "a link that climbs from a linked folder",
      "w",
      { "repo/w": { to: "sub/../key" }, "repo/sub": { to: "../private/sub" }, "private/sub/a": "a" },
    ],
  ])("cannot lie outside through %s", async (_, location, entries) => {
    const path = folderOf({ "private/key": "ab", "repo/model": reading(location), ...entries })("repo/model");
    await expect(load(path)).rejects.toThrow("not inside the model's folder");
    await expect(InferenceSession.create(path)).rejects.toThrow("not inside the model's folder");
    expect(await lint(path)).toContainEqual(expect.objectContaining({ rule: "external-data", severity: "error" }));
  });

  test.each([
    [
      "a link inside the folder",
      "repo/model",
      { "repo/model": reading("w"), "repo/w": { to: "sub/v" }, "repo/sub/v": "ab" },
    ],
    ["a linked folder", "alias/model", { "repo/model": reading("w"), "repo/w": "ab", alias: { to: "repo" } }],
    [
      "the parent of a linked folder",
      "alias/../model",
      { "repo/model": reading("w"), "repo/w": "ab", "repo/sub/a": "a", alias: { to: "repo/sub" }, w: "no" },
    ],
    [
      "a Hugging Face cache",
      "snapshots/1/onnx/model",
      {
        "blobs/a": reading("w"),
        "blobs/b": "ab",
        "snapshots/1/onnx/model": { to: "../../../blobs/a" },
        "snapshots/1/onnx/w": { to: "../../../blobs/b" },
      },
    ],
  ])("is found through %s", async (_, path, entries) => {
    expect(valuesOf(await load(`${folderOf(entries)()}/${path}`), "w")).toEqual([97, 98]);
  });
});

test("a file's version, on which a stored plan rests, changes when its folder becomes a link", () => {
  const at = folderOf({ "repo/sub/w": "ab" });
  onTestFinished(() => vi.useRealTimers());
  vi.setSystemTime(Date.now() + 10_000);
  const before = host.versionOf(at("repo/sub/w"));
  fs.renameSync(at("repo/sub"), at("outside"));
  fs.symlinkSync("../outside", at("repo/sub"));
  expect([before, undefined]).not.toContain(host.versionOf(at("repo/sub/w")));
});

test.each(["m.onnx", "alias/m.onnx"])("saving in place, as %s, leaves the source's data file", async (target) => {
  const at = folderOf({ alias: { to: "." }, "other/m.onnx.data": { to: "../m.onnx.data" } });
  await save(await version(3), at("m.onnx"));
  const before = fs.statSync(at("m.onnx.data"));
  const { files, unneeded } = await save(await load(at("m.onnx")), at(target));
  expect([files[1], unneeded]).toEqual([at(`${target}.1.data`), [at(`${target}.data`)]]);
  expect(fs.statSync(at("m.onnx.data"))).toMatchObject({ ino: before.ino, mtimeMs: before.mtimeMs });
  // A backup that names the deleted file must fail, not find other weights.
  fs.rmSync(at("m.onnx.data"));
  expect((await save(await load(at("m.onnx")), at("m.onnx"))).files[1]).toBe(at("m.onnx.2.data"));
});

test("a data file that the source reaches through a link is kept, and is no target", async () => {
  const at = folderOf({
    "source.json": READERS.json("w"),
    w: { to: "m.onnx.data" },
    "data.onnx": { to: "m.onnx.data" },
  });
  await save(await version(3), at("m.onnx"));
  const source = await load(at("source.json"));
  fs.rmSync(at("source.json"));
  expect((await save(source, at("m.onnx"))).unneeded).toEqual([]);
  expect(fs.existsSync(at("m.onnx.data"))).toBe(true);
  await expect(save(source, at("data.onnx"))).rejects.toThrow("the model's weights lie in that file");
});

test("saving again and again leaves no litter, and spares a backup of any name", async () => {
  const at = folderOf({ "latest.onnx": { to: "m.onnx" } });
  for (const number of [1, 2, 3]) await save(await version(number), at("m.onnx"));
  expect(fs.readdirSync(at())).toEqual(["latest.onnx", "m.onnx", "m.onnx.data"]);
  fs.copyFileSync(at("m.onnx"), at("m.bak"));
  for (const number of [4, 5, 6]) await save(await version(number), at("m.onnx"));
  expect([await versionAt(at("m.bak")), await versionAt(at("m.onnx"))]).toEqual(["3 3", "6 6"]);
  await save(await version(7, "raw"), at("m.onnx"));
  expect(fs.readdirSync(at())).toEqual(["latest.onnx", "m.bak", "m.onnx", "m.onnx.data"]);
});

test("writers to one target leave one model with its own data", async () => {
  const at = scratch();
  const models = await Promise.all([version(1), version(2), version(3, "raw"), version(4)]);
  for (const order of [models, models.toReversed(), models.slice(0, 3)]) {
    await Promise.all(order.map((model) => save(model, at("m.onnx"))));
    const found = await versionAt(at("m.onnx"));
    expect(found).toMatch(/^(\d) \1$/);
    expect(fs.readdirSync(at())).toEqual(found === "3 3" ? ["m.onnx"] : ["m.onnx", "m.onnx.data"]);
  }
});

test("a writer waits for the turn of a live process, and not for a dead one's", async () => {
  const claimOf = (pid) => `.tgc-turn-${pid}-a-${encodeURIComponent(os.hostname())}.tmp`;
  const at = folderOf({ [claimOf(process.pid)]: "", [claimOf(2 ** 30)]: "" });
  const listed = vi.spyOn(fs, "readdirSync");
  onTestFinished(() => vi.restoreAllMocks());
  const saving = save(await version(1), at("m.onnx"));
  await vi.waitUntil(() => listed.mock.calls.length > 2);
  expect(fs.existsSync(at("m.onnx"))).toBe(false);
  fs.rmSync(at(claimOf(process.pid)));
  await saving;
  expect(fs.readdirSync(at())).toEqual(["m.onnx", "m.onnx.data"]);
});

test("a model that is replaced while it is loaded comes with its own data", async () => {
  const at = scratch();
  await save(await version(1), at("m.onnx"));
  const { readFile } = host;
  onTestFinished(() => vi.restoreAllMocks());
  vi.spyOn(host, "readFile").mockImplementationOnce(async (path) => {
    const bytes = await readFile(path);
    await save(await version(2), path);
    return bytes;
  });
  expect(await versionAt(at("m.onnx"))).toBe("2 2");
});

test.each([
  ["640", "600"],
  ["666", "664"],
  ["444", "400"],
])("a model of mode %s, with data of mode %s, keeps both when it is replaced", async (modelMode, dataMode) => {
  const at = scratch();
  for (const next of [() => version(2), () => load(at("m.onnx"))]) {
    await save(await version(1), at("m.onnx"));
    fs.chmodSync(at("m.onnx"), modelMode);
    fs.chmodSync(at("m.onnx.data"), dataMode);
    expect((await save(await next(), at("m.onnx"))).files.map(modeOf)).toEqual([modelMode, dataMode]);
  }
});

test("new files are no more readable than the weights that they hold", async () => {
  const at = scratch();
  await save(await version(1), at("m.onnx"));
  fs.chmodSync(at("m.onnx.data"), 0o400);
  expect((await save(await load(at("m.onnx")), at("new.onnx"))).files.map(modeOf)).toEqual(["600", "600"]);
  await save(await version(1, "raw"), at("whole.onnx"));
  fs.chmodSync(at("whole.onnx"), 0o600);
  expect((await save(await version(2), at("whole.onnx"))).files.map(modeOf)).toEqual(["600", "600"]);
});

test("a name is no path inside an npz, and is read back as it was", async () => {
  const keys = new Map([
    ["../y", "..%2Fy"],
    ["..%2Fy", "..%252Fy"],
    ["/etc/y", "%2Fetc%2Fy"],
    ["a/../../y", "a%2F..%2F..%2Fy"],
    ["..\\y", "..%5Cy"],
    ["C:/y", "C%3A%2Fy"],
    ["y\0", "y%00"],
    ["dense/BiasAdd:0", "dense/BiasAdd:0"],
    ["a%2Fb 100%", "a%2Fb 100%"],
  ]);
  const bytes = await writeNpz(new Map([...keys.keys()].map((name, index) => [name, Tensor.scalar(index)])));
  expect(Object.keys(unzipSync(bytes))).toEqual([...keys.values()].map((key) => `${key}.npy`));
  const read = [...(await readNpz(bytes))].map(([name, array]) => [name, array().get()]);
  expect(read).toEqual([...keys.keys()].map((name, index) => [name, index]));
});
