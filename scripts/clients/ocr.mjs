/** Reads three lines of text from a picture. */
import assert from "node:assert/strict";
import Ocr from "@gutenye/ocr-node";
import sharp from "sharp";
import measure from "./measure.cjs";

const LINES = ["The quick brown fox", "jumps over 13 lazy dogs", "Total 42.50"];

const text = LINES.map((line, i) => `<text x="30" y="${70 + 80 * i}">${line}</text>`).join("");
const svg = `<svg width="640" height="288" font-family="sans-serif" font-size="40">${text}</svg>`;
await sharp(Buffer.from(svg)).flatten({ background: "white" }).ensureAlpha().toFile("page.png");

await measure(async () => {
  const ocr = await Ocr.create();
  return async () => {
    const lines = await ocr.detect("page.png");
    assert.equal(lines.length, LINES.length);
    return { exact: lines.map(({ text, box }) => [text, ...box.flat()]), close: lines.map(({ mean }) => mean) };
  };
});
