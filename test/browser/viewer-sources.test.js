/** The three ways in which the viewer's page reaches a model, without the page's own controls. */
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { expect, onTestFinished } from "vitest";
import { load, optimize, save } from "../../src/index.ts";
import { serveView, toViewerPage } from "../../src/viewer/index.ts";
import { ROOT, scratch } from "../bin/process.js";
import { savedWithData } from "../viewer/models.js";
import { browserTest, visit } from "./chromium.js";

/** A page at the URL, with src/viewer/connect as the global `connect`. */
async function connected(url) {
  const { page } = await visit();
  await page.goto(url);
  const entryPoints = [join(ROOT, "src/viewer/connect/index.ts")];
  const { outputFiles } = buildSync({ entryPoints, bundle: true, globalName: "bundled", write: false });
  await page.evaluate(`${outputFiles[0].text}; void (globalThis.connect = bundled)`);
  return page;
}

/** Checks what only a source that has the weights can give. The page has it as the global `source`. */
async function expectWeights(page, path) {
  const found = await page.evaluate(async () => {
    const { model } = await source.ask("graph", {});
    const node = model.graph.nodes.find(({ hasWeight }) => hasWeight).id;
    const bytesOf = async (file) => [...new Uint8Array(await file.arrayBuffer())];
    return {
      max: (await source.ask("weight", { side: "first", node })).range.max,
      kernels: (await source.ask("timing", { sizes: { n: 2 } })).kernels.length,
      files: await Promise.all((await source.download()).map(bytesOf)),
    };
  });
  const { files } = await save(optimize(await load(path)).model, join(scratch(), "model.opt.onnx"));
  expect(found).toEqual({ max: 1023, kernels: 1, files: files.map((file) => [...readFileSync(file)]) });
}

browserTest(
  "a served page reads weights, times the model and downloads it, and says when the server is gone",
  async () => {
    const path = await savedWithData();
    const server = await serveView(path);
    onTestFinished(() => server.close());
    const page = await connected(server.url);
    await page.evaluate("globalThis.source = connect.startingSource()");
    await expectWeights(page, path);
    await server.close();
    await expect(page.evaluate('source.ask("graph", {})')).rejects.toThrow("the server does not answer");
  },
);

browserTest("a saved page says what it lacks, and as a file takes a model and then its folder", async () => {
  const path = await savedWithData();
  const file = join(scratch(), "page.html");
  writeFileSync(file, await toViewerPage(path));
  const page = await connected(pathToFileURL(file).href);
  expect(await page.evaluate('connect.startingSource().lacks("optimized")')).toBeUndefined();
  expect(await page.evaluate('connect.startingSource().lacks("weight")')).toContain("saved without weights");

  /** Gives the data files that are still missing. */
  async function give(given, webkitdirectory) {
    const input = await page.evaluateHandle(
      (webkitdirectory) =>
        document.body.appendChild(Object.assign(document.createElement("input"), { type: "file", webkitdirectory })),
      webkitdirectory,
    );
    await input.setInputFiles(given);
    return input.evaluate(async ({ files }) => {
      globalThis.source = await connect.openFiles(connect.filesOfInput(files));
      return (await source.ask("graph", {})).model.missingFiles;
    });
  }
  expect(await give(path, false)).toEqual(["model.onnx.data"]);
  expect(await give(dirname(path), true)).toEqual([]);
  await expect(give(file, false)).rejects.toThrow('"page.html": not a model');
  await expectWeights(page, path);
});
