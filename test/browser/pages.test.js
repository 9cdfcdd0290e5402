import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { Fact, load, toSvg } from "../../src/index.ts";
import { DIGITS, ROOT, saved, scratch, tgcJson } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { browserTest, visit } from "./chromium.js";

const LOUD = '"><img src=x></svg>';
const loudModel = () => buildModel({ [LOUD]: Fact.tensor("float32", [2]) }, (g, x) => g.op("Relu", [x[LOUD]]));

browserTest("the manual's program runs, and reports its progress", async () => {
  const [, program] = readFileSync(join(ROOT, "docs/guides/browser.md"), "utf8").match(/^```js\n(.*?)^```/ms);
  const html = `<!doctype html><script type="importmap">{"imports": {"tgc": "/dist/browser/index.js"}}</script>`;
  const files = {
    "/app.html": html,
    "/app.js": `${program}\nexport const { shape } = probabilities;`,
    "/models/digits.onnx": readFileSync(DIGITS),
  };
  const { page } = await visit("/app.html", { files });
  const logged = page.waitForEvent("console", (message) => message.text().startsWith("analysing"));
  expect(await page.evaluate('import("/app.js").then(({ shape }) => shape)')).toEqual([1, 10]);
  await logged;
});

browserTest("a picture's text stays inside its boxes, in the fonts at hand", async () => {
  const { page } = await visit("/digits.svg", { files: { "/digits.svg": await toSvg(await load(DIGITS)) } });
  const overhangs = await page.evaluate(() =>
    Array.from(document.querySelectorAll(".node text"), (text) => {
      const [inner, outer] = [text, text.closest(".node").querySelector("path")].map((part) => part.getBBox());
      return inner.x + inner.width - outer.x - outer.width;
    }),
  );
  expect(overhangs.length).toBeGreaterThan(100);
  expect(Math.max(...overhangs)).toBeLessThan(0);
});

browserTest("the report and the picture show names as text, and the report fetches nothing", async () => {
  const [model, report, picture] = [await saved(loudModel()), join(scratch(), "r.html"), join(scratch(), "p.svg")];
  tgcJson("optimize", model, "--report", report);
  tgcJson("analyse", model, "--graph", picture);
  const files = { "/r.html": readFileSync(report), "/p.svg": readFileSync(picture) };
  const { page } = await visit("/r.html", { files });
  expect(await page.evaluate(() => performance.getEntriesByType("resource").length)).toBe(0);
  for (const path of ["/r.html", "/p.svg"]) {
    await page.goto(new URL(path, page.url()).href);
    expect(await page.locator("svg text").allTextContents()).toContain(LOUD);
    expect(await page.locator("img, script, parsererror").count()).toBe(0);
  }
});
