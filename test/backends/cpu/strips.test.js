/** Chains of cheap convolutions on large images run a strip of rows at a time, and give the same results. */
import { expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { hasCompiler } from "../../support/native.js";
import { watchedSession } from "../../support/steps.js";
import { seededTensor } from "../../support/tensors.js";

const NARROW = 8;
const WIDE = 32;
const IMAGE = [NARROW, 151, 56];

const layer = (g, x, shape, attributes) => {
  const weights = [shape, shape.slice(0, 1)].map((own, seed) => seededTensor(own, { seed }));
  return g.op("Conv", [x, ...weights], attributes);
};
const expand = (g, x, attributes) => g.op("Relu", [layer(g, x, [WIDE, NARROW, 1, 1], attributes)]);
const filter = (g, x, attributes) => layer(g, x, [WIDE, 1, 3, 3], { group: WIDE, ...attributes });
const project = (g, x) => layer(g, x, [NARROW, WIDE, 1, 1]);

function stridedLessMeans(g, x, pads) {
  const wide = expand(g, x);
  const filtered = filter(g, wide, { strides: [2, 2], pads });
  return [filtered, wide].reduce((rest, image) => g.op("Sub", [rest, g.op("GlobalAveragePool", [image])]), filtered);
}

const SAME = { pads: [1, 1, 1, 1] };

const COLOURS = [3, 301, 111];
const afterColours = (attributes) => (g, x) => filter(g, layer(g, x, [WIDE, 3, 3, 3], attributes), SAME);

/** Each case has its graph, whether that runs in strips, and the shape of its image if that is not `IMAGE`. */
const CASES = {
  "a first convolution with a stride": [afterColours({ strides: [2, 2], ...SAME }), true, COLOURS],
  "a first convolution that keeps the size": [afterColours(SAME), true, IMAGE.with(0, 3)],
  "a first convolution with whole strips of padding": [afterColours({ pads: [90, 0, 90, 2] }), true, IMAGE.with(0, 3)],
  "a block with a residual": [(g, x) => g.op("Add", [project(g, filter(g, expand(g, x), SAME)), x]), true],
  "a stride, with uneven padding": [(g, x) => filter(g, expand(g, x), { strides: [2, 2], pads: [0, 1, 1, 0] }), true],
  "two windows, of which one is dilated": [
    (g, x) => filter(g, filter(g, expand(g, x), SAME), { dilations: [2, 1] }),
    true,
  ],
  "whole strips of padding": [
    (g, x) => project(g, filter(g, expand(g, x, { pads: [0, 0, 1, 0] }), { pads: [90, 1, 90, 1] })),
    true,
  ],
  "an image that is read twice": [
    (g, x) => {
      const wide = expand(g, x);
      return g.op("Mul", [filter(g, wide, SAME), wide]);
    },
    false,
  ],
  "images that a later call reads too": [
    (g, x) => {
      const wide = expand(g, x);
      const filtered = filter(g, wide, SAME);
      return g.op("Sum", [expand(g, project(g, filtered)), filtered, wide]);
    },
    true,
  ],
  "such an image before a stride": [(g, x) => stridedLessMeans(g, x, [1, 0, 1, 0]), true],
  "such an image, whose last row the next window never reaches": [
    (g, x) => stridedLessMeans(g, x, [1, 0, 0, 0]),
    false,
  ],
  "the phases of a ConvTranspose, which differ in their heights": [
    (g, x) => {
      const wide = expand(g, x);
      const weights = seededTensor([WIDE, 1, 3, 3]);
      const spread = g.op("ConvTranspose", [wide, weights], { group: WIDE, strides: [2, 2], pads: [1, 0, 1, 1] });
      return [project(g, g.op("Relu", [spread])), g.op("ReduceMax", [wide])];
    },
    true,
  ],
};

test.each(Object.keys(CASES))("%s", async (name) => {
  const [graph, isCut, image = IMAGE] = CASES[name];
  const model = buildModel({ x: Fact.tensor("float32", ["batch", ...image]) }, (g, { x }) => graph(g, x));
  const feeds = { x: seededTensor([2, ...image]) };
  const windowsOf = ({ steps }) => steps.filter((step) => step === "depthwise").length;
  // Several threads never use strips.
  const whole = watchedSession(model, "wasm", 2);
  const expected = await whole.run(feeds);
  whole.session.release();
  for (const engine of hasCompiler ? ["wasm", "native"] : ["wasm"]) {
    const cut = watchedSession(model, engine);
    const actual = await cut.run(feeds);
    for (const output of cut.session.outputNames)
      assertClose(actual[output], expected[output], { rtol: 1e-4, atol: 1e-4 });
    expect(windowsOf(cut) > windowsOf(whole)).toBe(isCut);
    cut.session.release();
  }
});
