import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compile, load, Tensor } from "../../src/index.ts";
import { node, ROOT, scratch, tgc } from "../bin/process.js";

function output({ status, stdout, stderr }) {
  expect(status, stderr).toBe(0);
  return stdout;
}

const script = (path, ...args) => output(node([join(ROOT, path), ...args]));

test("the operators' functions are up to date: run `node scripts/operators.mjs`", () => {
  expect(readFileSync(join(ROOT, "src/builder/operators.ts"), "utf8")).toBe(script("scripts/operators.mjs", "--print"));
});

test("the classifier learns, and the saved model runs", async () => {
  const path = join(scratch(), "spirals.onnx");
  const [, accuracy] = script("examples/train.mjs", path).match(/accuracy on new points: (.*)/);
  expect(Number(accuracy)).toBeGreaterThan(0.95);
  expect(output(tgc("run", path, "--random"))).toMatch(/probabilities: float32\[\d+, 3\]/);

  const angles = [0, 1, 2].map((arm) => (2 * Math.PI * arm) / 3 + 1.5);
  const points = Tensor.from(
    angles.flatMap((angle) => [Math.cos(angle) / 2, Math.sin(angle) / 2]),
    [3, 2],
  );
  const { arm } = await (await compile(await load(path), { engine: "reference" })).run({ points });
  expect([...arm.data]).toEqual([0n, 1n, 2n]);
});

test("the saliency map is drawn beside the digit", () => {
  const [title, ...rows] = script("examples/saliency.mjs").trimEnd().split("\n");
  expect(title).toContain("read as 7");
  const map = rows.map((row) => row.split("|")[3]).join("");
  expect(map).toHaveLength(8 * 16);
  expect(map).toContain("@");
  expect(new Set(map).size).toBeGreaterThan(4);
});
