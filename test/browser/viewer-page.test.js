import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { serveView } from "../../dist/view.js";
import { Fact, load, optimize, toOnnx } from "../../src/index.ts";
import { DIGITS, fixture, saved, scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { browserTest, visit } from "./chromium.js";

const BERT = fixture("exports/bert_ts14/model.onnx");
const BODIES = fixture("exports/script_if_loop_ts13/model.onnx");
const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 780 };

const drawn = (page) => page.waitForSelector('.canvas[aria-busy="false"]');
const shows = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const box = (page, name) => page.locator(".graph").getByRole("button", { name, exact: true });

async function view(model, size, options) {
  const server = await serveView(model, options);
  onTestFinished(() => server.close());
  const { page } = await visit();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  onTestFinished(() => expect(errors).toEqual([]));
  await page.setViewportSize(size);
  await page.goto(server.url);
  if (model) await drawn(page);
  return page;
}

async function find(page, query) {
  await page.fill(".search input", query);
  await page.keyboard.press("Enter");
  await drawn(page);
}

/** The size of the smallest text on the screen, in pixels. */
const smallestText = (page) =>
  page.evaluate(() =>
    Math.min(
      ...Array.from(
        document.querySelectorAll(".graph text"),
        (text) => Number.parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a,
      ),
    ),
  );

async function expectReadableHit(page, name) {
  const hit = page.locator(".box.selected");
  expect(await hit.getAttribute("aria-label")).toContain(name);
  expect(await smallestText(page)).toBeGreaterThanOrEqual(10);
  const isUncovered = (element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const at = (x, y) => element.contains(document.elementFromPoint(x, y));
    return at(left + 6, top + 6) && at(right - 6, bottom - 6);
  };
  expect(await hit.evaluate(isUncovered)).toBe(true);
}

const cameraOf = (page) =>
  page.locator(".graph > g").evaluate((layer) => {
    const { a, e, f } = layer.getCTM();
    return { scale: a, x: e, y: f };
  });

browserTest("a transformer opens as an overview, and search brings a hit into view at both widths", async () => {
  const page = await view(BERT, DESKTOP);
  expect(await page.locator(".box").count()).toBeLessThan(30);
  expect(await smallestText(page)).toBeGreaterThanOrEqual(10);

  const layer = box(page, "layer.1");
  const before = await layer.boundingBox();
  await layer.click();
  await drawn(page);
  expect(await layer.getAttribute("aria-expanded")).toBe("true");
  const after = await layer.boundingBox();
  expect(Math.abs(after.y - before.y)).toBeLessThan(3);
  expect(Math.abs(after.x + after.width / 2 - before.x - before.width / 2)).toBeLessThan(4);

  await page.keyboard.press("0");
  expect(await smallestText(page)).toBeLessThan(10);
  await find(page, "2/attention/self/soft");
  await expectReadableHit(page, "/model/encoder/layer.2/attention/self/Softmax");
  await shows(page, "aside", "float32[batch, 4, sequence, sequence]");

  await page.click(".sizes summary");
  await page.fill("input[name=sequence]", "7");
  await shows(page, "aside", "float32[batch, 4, 7, 7]");
  await shows(page, ".labels", "batch×4×7×7");
  await shows(page, "aside dl", "784 B");

  await page.setViewportSize(PHONE);
  await page.reload();
  await drawn(page);
  await expectReadableHit(page, "layer.2/attention/self/Softmax");
  await shows(page, "aside", "float32[batch, 4, 7, 7]");
  await page.selectOption("select", "memory");
  await find(page, "Tanh");
  await expectReadableHit(page, "/model/pooler/activation/Tanh");
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(PHONE.width);
  await page.goBack();
  await shows(page, "aside h2", "Softmax");
});

browserTest("the demo has details, colours, a before and an after, and a download", async () => {
  const page = await view(DIGITS, DESKTOP);
  await find(page, "stem.0/conv");
  expect(new URL(page.url()).hash).toBe("#node=/0/stem/stem.0/Conv");
  await shows(page, "aside dl", /kernel_shape\s*\[3, 3\]/);
  await page.selectOption("select", "flops");
  await shows(page, ".box.selected", "18.4 kFLOP");
  await page.selectOption("select", "kernel");
  await shows(page, ".box.selected", /#\d/);
  await shows(page, "aside section", /fused with.*Relu/);
  await page.selectOption("select", "time");
  await shows(page, ".box.selected", /\d [µm]s/);

  await page.locator("aside").getByRole("button", { name: "BatchNormalization" }).first().click();
  await shows(page, "aside section", /Removed by the rule fold-affine-up/);
  await page.goBack();
  await page.getByRole("button", { name: "Range and histogram" }).first().click();
  await shows(page, "aside dl", /Elements\s*144/);
  expect(await page.locator(".histogram rect").count()).toBeGreaterThan(10);

  await page.getByRole("button", { name: "Optimised", exact: true }).click();
  await shows(page, "aside", /93 ops before, and \d+ after/);
  expect(await page.locator(".box", { hasText: "BatchNormalization" }).count()).toBe(0);
  await find(page, "batchnormalization");
  await expectReadableHit(page, "BatchNormalization");

  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download" }).click(),
  ]);
  expect(readFileSync(await download.path()).equals(toOnnx(optimize(await load(DIGITS)).model))).toBe(true);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByRole("button", { name: "light and dark" }).click();
  expect(await background()).not.toBe(light);
});

browserTest("bodies open in place on a phone, and the view moves by mouse, touch and keys", async () => {
  const page = await view(BODIES, PHONE);
  await find(page, "high/Gemm");
  await expectReadableHit(page, "/high/Gemm");
  await shows(page, "aside nav", "Loop › If › then_branch");

  let last = await cameraOf(page);
  async function change() {
    const before = last;
    last = await cameraOf(page);
    return { zoom: last.scale / before.scale, dy: Math.round(last.y - before.y) };
  }
  await page.mouse.move(200, 250);
  await page.mouse.down();
  await page.mouse.move(200, 300);
  await page.mouse.up();
  expect(await change()).toEqual({ zoom: 1, dy: 50 });
  await page.keyboard.press("ArrowDown");
  expect(await change()).toEqual({ zoom: 1, dy: -80 });
  await page.keyboard.press("-");
  expect((await change()).zoom).toBeCloseTo(0.8);
  await page.mouse.wheel(0, 450);
  await expect.poll(async () => (await cameraOf(page)).scale / last.scale, { timeout: 30_000 }).toBeCloseTo(0.5);
  await change();

  const devtools = await page.context().newCDPSession(page);
  const touch = (type, ...xs) =>
    devtools.send("Input.dispatchTouchEvent", { type, touchPoints: xs.map((x, id) => ({ x, y: 250, id })) });
  await touch("touchStart", 150, 250);
  await touch("touchMove", 100, 300);
  await touch("touchEnd");
  await expect.poll(async () => (await cameraOf(page)).scale / last.scale, { timeout: 30_000 }).toBeCloseTo(2);

  await page.keyboard.press("k");
  await page.keyboard.press("k");
  await page.keyboard.press("Enter");
  await drawn(page);
  expect(await box(page, "then_branch").getAttribute("aria-expanded")).toBe("false");
});

browserTest("a function opens in place, and its nodes name the call that has their kernels", async () => {
  const page = await view(fixture("exports/local_functions_ts17/model.onnx"), DESKTOP);
  await find(page, "Softmax_80");
  await expectReadableHit(page, "Softmax_80");
  await shows(page, "aside section", /credited to its call, .*Block/);
});

browserTest("chosen files may be faulty, lack their data, be chosen again, or be compared", async () => {
  const page = await view(undefined, DESKTOP);
  const choose = (path, field = "files") => page.setInputFiles(`input[name=${field}]`, path);
  await choose(fixture("faulty/pointer_file.onnx"));
  await shows(page, ".notice.error", /Git LFS/);

  function drop(bytes) {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(bytes)], "dropped.onnx"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
  }
  await page.evaluate(drop, [...readFileSync(fixture("faulty/conv_channels.onnx"))]);
  await page.locator("aside .fault").getByRole("button", { name: "stem_conv" }).click();
  await shows(page, ".box.faulty.selected", "Conv");
  expect(await page.locator(".notice.error").count()).toBe(0);

  await choose(fixture("faulty/external_data_missing.onnx"));
  await shows(page, ".notice.warning", "model.onnx.data");
  await page.keyboard.press("Escape");
  await shows(page, ".tiles", "unknown parameters");
  const folder = join(scratch(), "export");
  mkdirSync(join(folder, "weights"), { recursive: true });
  writeFileSync(join(folder, "weights", "model.onnx.data"), new Float32Array(12).fill(0.25));
  await choose(folder, "folder");
  await page.locator(".notice.warning").waitFor({ state: "detached" });
  await drawn(page);
  await find(page, "fc_weight");
  await shows(page, "aside dl", "0.25 to 0.25");

  const loud = '"><img src=x></svg>';
  const modelWith = (op, size = 2) =>
    buildModel({ [loud]: Fact.tensor("float32", [size]) }, (g, x) => g.op(op, [x[loud]]));
  const path = await saved(modelWith("Relu"));
  await choose(path);
  await shows(page, ".box", "Relu");
  writeFileSync(path, toOnnx(modelWith("Tanh")));
  await choose(path);
  await shows(page, ".box", "Tanh");
  await page.fill(".search input", "img");
  await shows(page, "#hits", loud);
  await shows(page, ".box", loud);
  expect(await page.locator("img").count()).toBe(0);

  await choose(await saved(modelWith("Erf", "length")), "second");
  await shows(page, ".box", /Tanh.*(removed|changed)/);
  await page.getByRole("button", { name: "Second", exact: true }).click();
  await shows(page, ".box", /Erf.*(added|changed)/);
  await page.click(".sizes summary");
  await page.fill("input[name=length]", "5");
  await shows(page, ".box.output", "[5]");
});
