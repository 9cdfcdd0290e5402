import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { DIGITS, scratch, tgcJson } from "../bin/process.js";
import { browserTest, visit } from "./chromium.js";

function measure() {
  const lineCount = (cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return range.getClientRects().length;
  };
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    pageWidth: document.documentElement.scrollWidth,
    opLines: lineCount(all("td").find((cell) => cell.textContent === "BatchNormalization")),
    narrowestProse: Math.min(...all("td.l").map((cell) => cell.clientWidth)),
    smallestText: Math.min(...all("svg text").map((text) => text.getScreenCTM().a * text.getAttribute("font-size"))),
    pictureScrolls: all(".picture").map((picture) => picture.scrollHeight > picture.clientHeight),
  };
}

browserTest("the report fits a desktop and a phone, and its graphs scroll at their own size", async () => {
  const path = join(scratch(), "report.html");
  tgcJson("optimize", DIGITS, "-o", join(scratch(), "out.onnx"), "--report", path);
  const { page } = await visit("/report.html", { files: { "/report.html": readFileSync(path) } });
  for (const width of [1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    const { narrowestProse, smallestText, ...rest } = await page.evaluate(measure);
    expect(rest).toEqual({ pageWidth: width, opLines: 1, pictureScrolls: [true, true] });
    expect(narrowestProse).toBeGreaterThan(140);
    expect(smallestText).toBeGreaterThan(11.5);
  }
});
