// Compares PaddleOCR's recogniser in int8 and in float32, on lines of text that it renders.
//   node bench/ocr.mjs --peers FOLDER [--lines N] MODEL CHARACTERS
// FOLDER is one in which sharp and onnxruntime-node are installed. CHARACTERS is the model's ppocr_keys_v1.txt. The
// DejaVu fonts must be installed.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { load, quantize, Tensor, toOnnx } from "../dist/index.js";

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { peers: { type: "string", default: "." }, lines: { type: "string", default: "200" } },
});
const [modelPath, charactersPath] = positionals;
const [sharp, ort] = ["sharp", "onnxruntime-node"].map(createRequire(resolve(flags.peers, "package.json")));

const SAMPLES = 20;
const HEIGHT = 48;
const FONTS = ["DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono"];
const WORDS = `The quick brown fox jumps over lazy dogs Total Invoice number Date amount paid Street London Paris order
  shipping weight model graph compiler Receipt thank you account balance Monday March price Phone ticket`.split(/\s+/);
/** Class 0 is CTC's blank, and the last is a space. */
const CHARACTERS = ["", ...readFileSync(charactersPath, "utf8").replace(/\n$/, "").split("\n"), " "];

let seed = 1;
const below = (limit) => {
  seed = (seed * 16807) % 2147483647;
  return seed % limit;
};
const pick = (list) => list[below(list.length)];

/** A line of words and numbers, cut to its text as a detector would cut it, with pixels from -1 to 1. */
async function renderLine() {
  const text = [0, 1, 2].map(() => (below(4) > 0 ? pick(WORDS) : `${below(10000) / 100}`)).join(" ");
  const [paper, ink] = [200 + below(56), below(80)].map((grey) => `rgb(${grey},${grey},${grey})`);
  const style = `font-family="${pick(FONTS)}" font-size="40" font-weight="${below(4) > 0 ? "normal" : "bold"}"`;
  const svg = `<svg width="900" height="80"><text x="20" y="55" ${style} fill="${ink}">${text}</text></svg>`;
  const drawn = await sharp(Buffer.from(svg)).trim().png().toBuffer();
  const margins = { top: 6, bottom: 6, left: 8, right: 8, background: paper };
  const framed = await sharp(drawn).flatten({ background: paper }).extend(margins).png().toBuffer();
  const line = sharp(framed).resize({ height: HEIGHT }).removeAlpha();
  const { data, info } = await line.raw().toBuffer({ resolveWithObject: true });
  const area = HEIGHT * info.width;
  const pixels = Float32Array.from(
    { length: 3 * area },
    (_, i) => data[3 * (i % area) + Math.floor(i / area)] / 127.5 - 1,
  );
  return { text, pixels, shape: [1, 3, HEIGHT, info.width] };
}

async function readAll(bytes, lines) {
  const session = await ort.InferenceSession.create(bytes, { intraOpNumThreads: 1, logSeverityLevel: 3 });
  const texts = [];
  for (const { pixels, shape } of lines) {
    const [{ data, dims }] = Object.values(await session.run({ x: new ort.Tensor(pixels, shape) }));
    const classes = Array.from({ length: dims[1] }, (_, step) => {
      const scores = data.subarray(step * dims[2], (step + 1) * dims[2]);
      return scores.indexOf(Math.max(...scores));
    });
    texts.push(classes.map((index, step) => (index === classes[step - 1] ? "" : CHARACTERS[index])).join(""));
  }
  await session.release();
  return texts;
}

const lines = [];
while (lines.length < SAMPLES + Number(flags.lines)) lines.push(await renderLine());
const samples = lines.splice(0, SAMPLES).map(({ pixels, shape }) => ({ x: Tensor.from(pixels, shape) }));
const original = readFileSync(modelPath);
const quantised = toOnnx((await quantize(await load(original), { to: "int8", samples })).model);
const rendered = lines.map(({ text }) => text);
const inFloats = await readAll(original, lines);
const inBytes = await readAll(quantised, lines);

function compare(title, texts, wanted) {
  const same = texts.filter((text, i) => text === wanted[i]).length;
  const alike = texts.filter((text, i) => text.replaceAll(" ", "") === wanted[i].replaceAll(" ", "")).length;
  console.log(`${title.padEnd(26)} ${same} of ${texts.length} lines are the same, and ${alike} apart from spaces`);
}

console.log(`${original.length} bytes in float32, and ${quantised.length} in int8`);
compare("float32 and what was drawn", inFloats, rendered);
compare("int8 and what was drawn", inBytes, rendered);
compare("int8 and float32", inBytes, inFloats);
for (const [i, text] of inBytes.entries()) {
  if (text !== inFloats[i]) console.log(`  float32 ${JSON.stringify(inFloats[i])}, int8 ${JSON.stringify(text)}`);
}
