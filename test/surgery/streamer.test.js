import { expect, onTestFinished, test } from "vitest";
import { openStream, rename, stream, Tensor } from "../../src/index.ts";
import { buildModel } from "../support/graphs.js";

const signal = (...values) => Tensor.from(values, [1, 1, values.length], "float32");

/** Adds up each frame and its two neighbours, in the sum of `x` and `z`, times `gain`. */
const sums = buildModel({ x: [1, 1, "T"], z: [1, 1, "T"], gain: [] }, (g, { x, z, gain }) =>
  g.op("Conv", [g.op("Mul", [g.op("Add", [x, z]), gain]), signal(1, 1, 1)], { pads: [1, 1] }),
);
const feeds = (...values) => ({ x: signal(...values), z: Tensor.zeros([1, 1, values.length]) });
const gain = Tensor.scalar(10);
const framesOf = async (result) => [...(await result).y0.data];

async function open(model, chunk) {
  const streamer = await openStream(stream(model, { along: "T", chunk }).model);
  onTestFinished(() => streamer.release());
  return streamer;
}

test("it gives frames as soon as their chunk is full, the rest at the end, and then starts afresh", async () => {
  const streamer = await open(sums, 2);
  expect((await streamer.push({ ...feeds(1), gain })).y0.shape).toEqual([1, 1, 0]);
  expect(await framesOf(streamer.push(feeds(2, 3, 4, 5)))).toEqual([30, 60, 90]);
  expect(await framesOf(streamer.flush())).toEqual([120, 90]);
  expect(await framesOf(streamer.flush())).toEqual([]);
  await streamer.push(feeds(7, 7, 7));
  await streamer.reset();
  await streamer.push(feeds(1));
  expect(await framesOf(streamer.flush())).toEqual([10]);
});

test("calls that overlap take effect in order, and the caller may reuse its arrays", async () => {
  const streamer = await open(sums, 2);
  const reused = feeds(1, 2);
  const first = streamer.push({ ...reused, gain });
  reused.x.data.set([3, 4]);
  const results = await Promise.all([first, streamer.push(reused), streamer.flush()].map(framesOf));
  expect(results).toEqual([[30], [60, 90], [70]]);
});

test("a call that fails changes nothing", async () => {
  const streamer = await open(sums, 2);
  await expect(streamer.push(feeds(9, 9))).rejects.toThrow('no value was given for the input "gain"');
  await expect(streamer.push({ x: signal(1), z: signal(1, 2) })).rejects.toThrow('"x" has 1, and "z" has 2');
  await expect(streamer.push({ ...feeds(1), x: Tensor.zeros([1, 2, 1]) })).rejects.toThrow("float32[1, 1, time]");
  await expect(streamer.push({ ...feeds(1), state_0: gain })).rejects.toThrow('no input "state_0"');
  expect(await framesOf(streamer.push({ ...feeds(1, 2), gain }))).toEqual([30]);
});

test("a signal may not end at a length that the original does not take", async () => {
  const streamer = await open(
    buildModel({ x: [1, 1, "T"] }, (g, { x }) => g.op("Reshape", [x, [-1, 4]])),
    4,
  );
  await streamer.push({ x: signal(1, 2, 3, 4, 5) });
  await expect(streamer.flush()).rejects.toThrow(/cannot end after 5 frames.*push 3 more/);
  expect(await framesOf(streamer.push({ x: signal(6, 7, 8) }))).toEqual([5, 6, 7, 8]);
  expect(await framesOf(streamer.flush())).toEqual([]);
});

test("it refuses a model that has not been streamed, or whose metadata no longer fits", async () => {
  await expect(openStream(sums)).rejects.toThrow("convert it with `stream`");
  const { model } = stream(sums, { along: "T", chunk: 2 });
  model.outputs = model.outputs.slice(1);
  await expect(openStream(model)).rejects.toThrow('it names "y0", which the model does not have');
});

test("each output keeps its own delay when two swap their names", async () => {
  const whole = buildModel({ x: ["T"] }, (g, { x }) => [
    g.op("Neg", [x]),
    g.op("Slice", [x, [1], [Number.MAX_SAFE_INTEGER]]),
  ]);
  const { model } = stream(whole, { along: "T", chunk: 2 });
  const swapped = await openStream(rename(model, { x: "signal", y0: "y1", y1: "y0" }), { engine: "reference" });
  const { y0, y1 } = await swapped.push({ signal: Tensor.from([1, 2, 3, 4]) });
  swapped.release();
  expect([y0.data.join(), y1.data.join()]).toEqual(["2,3,4", "-1,-2,-3,-4"]);
});
