import fs from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { host as browser } from "../../src/host/browser.ts";
import { host } from "../../src/host/node.ts";
import { scratch, utf8 } from "../formats/files.js";

afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllGlobals();
});

test("ranges are read without keeping a descriptor", async () => {
  const path = scratch()("data");
  fs.writeFileSync(path, "abcdef");
  const [opened, closed] = [vi.spyOn(fs, "openSync"), vi.spyOn(fs, "closeSync")];
  const file = await host.openFile(path);
  expect([file.size, file.read(2, 3), file.read(0, 1)]).toEqual([6, utf8("cde"), utf8("a")]);
  expect(closed.mock.calls.flat()).toEqual(opened.mock.results.map(({ value }) => value));
});

test("a file that someone else has changed is not read", async () => {
  const path = scratch()("data");
  fs.writeFileSync(path, "abc");
  const file = await host.openFile(path);
  fs.writeFileSync(path, "wxyz");
  expect(() => file.read(0, 1)).toThrow("has changed since the model was loaded");
});

test("a full disk changes no file and leaves none behind", async () => {
  const at = scratch();
  fs.writeFileSync(at("a"), "old");
  function* failing() {
    yield utf8("half");
    throw Object.assign(new Error("no space"), { code: "ENOSPC", syscall: "write" });
  }
  const files = [
    { path: at("a"), chunks: [utf8("new")] },
    { path: at("b"), chunks: failing() },
  ];
  await expect(host.writeFiles(files)).rejects.toThrow(/cannot write ".*b": the disk is full/);
  expect([host.list(at()), fs.readFileSync(at("a"), "utf8")]).toEqual([["a"], "old"]);
});

test("replacing a link leaves the file that it pointed to", async () => {
  const at = scratch();
  fs.writeFileSync(at("blob"), "shared");
  fs.symlinkSync("blob", at("link"));
  await host.writeFiles([{ path: at("link"), chunks: [utf8("mine")] }]);
  expect(["blob", "link"].map((name) => fs.readFileSync(at(name), "utf8"))).toEqual(["shared", "mine"]);
});

test("the system's refusals are put in plain words", async () => {
  const at = scratch();
  await expect(host.readFile(at("absent"))).rejects.toThrow("there is no such file");
  await expect(host.readFile(at())).rejects.toThrow("it is a folder");
  await expect(host.writeFiles([{ path: at(), chunks: [] }])).rejects.toThrow("it is a folder");
});

test("a link that leads nowhere is called that", async () => {
  const link = scratch()("model.onnx");
  fs.symlinkSync("blobs/a1", link);
  await expect(host.readFile(link)).rejects.toThrow('it is a link to "blobs/a1", which is not there');
});

test("a browser fetches, and refuses to write", async () => {
  vi.stubGlobal("location", { href: "http://localhost/app/" });
  vi.stubGlobal("fetch", async (url) =>
    url === "http://localhost/app/data" ? new Response("abc") : new Response("", { status: 404 }),
  );
  expect((await browser.openFile("data")).read(1, 2)).toEqual(utf8("bc"));
  await expect(browser.readFile("absent")).rejects.toThrow("404");
  await expect(browser.writeFiles([])).rejects.toThrow("cannot write files");
  expect(browser.beside("file:///models/a.onnx?v=1", "w #1.bin")).toBe("file:///models/w%20%231.bin");
});
