/** Random nests of Loop, Scan and If over tensors of one shape, whose states swap, alias and are scattered into. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { choose, loop, scan } from "../support/control.js";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";

const int = (value) => Tensor.scalar(value, "int64");
const lengthOf = (g, x) => g.op("Gather", [g.op("Shape", [x]), int(0)]);
const SMALL = seededTensor([3, 3], { low: -0.3, high: 0.3 });

/** Each takes two values of shape [n, 3] and an index below n, and gives another such value. */
const STEPS = [
  (g, a, b) => g.op("Sin", [g.op("Sub", [a, b])]),
  (g, a) => g.op("MatMul", [a, SMALL]),
  (g, a, b) => g.op("MatMul", [g.op("Softmax", [g.op("MatMul", [a, g.op("Transpose", [b])])]), b]),
  (g, a) => g.op("Slice", [a, [-1], [-4], [1], [-1]]),
  (g, a, b) =>
    g.op("Concat", [g.op("Slice", [a, [1], [3], [1]]), g.op("Neg", [g.op("Slice", [b, [0], [1], [1]])])], { axis: 1 }),
  (g, a, b, i) => g.op("Expand", [g.op("Gather", [a, i]), g.op("Shape", [b])]),
  (g, a, b) => g.op("Div", [a, g.op("Cast", [lengthOf(g, b)], { to: 1 })]),
  ...[0, -1].map(
    (row) => (g, a, b, i) => g.op("ScatterND", [a, g.op("Unsqueeze", [i, [0, 1]]), g.op("Gather", [b, [row]])]),
  ),
];

/** Adds some steps to a graph that has these values, and gives `count` of the values that it then has. */
function grow(g, random, { values, index, depth }, count) {
  const pool = [...values];
  const pick = () => pool.at(-1 - Math.min(random(pool.length), random(pool.length)));
  for (const _ of range(1 + random(4))) {
    const captures = [index, pick(), pick()];
    const inside = (inner, own, [outerIndex, ...outer], outputs, turn = outerIndex) =>
      grow(inner, random, { values: [...outer, ...own], index: turn, depth: depth - 1 }, outputs);
    const kind = depth > 0 ? random(6) : -1;
    const state = range(1 + random(3)).map(pick);
    if (kind === 0 || kind === 1) {
      const last = int(random(5));
      const turn = (b, [i, on, ...own], outer) => [
        kind === 0 ? on : b.op("Less", [i, last]),
        ...inside(b, own, outer, state.length, i),
      ];
      pool.push(...loop(g, { trips: kind === 0 ? index : lengthOf(g, pick()), state, captures }, turn));
    } else if (kind === 2) {
      const turn = (b, [own, row], outer) => {
        const [next, other] = inside(b, [b.op("Add", [own, row]), own], outer, 2);
        return [next, b.op("Gather", [other, int(0)])];
      };
      const directions = { scan_input_directions: [random(2)], scan_output_directions: [random(2)] };
      pool.push(...scan(g, { state: [pick()], scanned: [pick()], captures, ...directions }, turn));
    } else if (kind === 3) {
      const branch = (b, outer) => inside(b, [], outer, 1)[0];
      pool.push(choose(g, g.op("Equal", [g.op("Mod", [index, int(2)]), int(1)]), captures, branch, branch));
    } else pool.push(STEPS[random(STEPS.length)](g, pick(), pick(), index));
  }
  return range(count).map(pick);
}

test("random nests of bodies give the reference's results, mostly on the device", async () => {
  const onDevice = [];
  const property = fc.asyncProperty(fc.infiniteStream(fc.noBias(fc.nat(999))), async (numbers) => {
    const random = (below) => numbers.next().value % below;
    const inputs = { a: ["n", 3], b: ["n", 3], index: Fact.tensor("int64", []) };
    const model = buildModel(inputs, (g, { a, b, index }) =>
      loop(
        g,
        { trips: lengthOf(g, a), state: [a, b], captures: [index, a] },
        (inner, [i, on, ...own], [last, outer]) => [
          inner.op("And", [on, inner.op("Less", [i, last])]),
          ...grow(inner, random, { values: [outer, ...own], index: i, depth: 2 }, 3),
        ],
      ),
    );
    const reference = await compile(model, { engine: "reference" });
    const plain = await compile(model, { threads: 1 });
    const watched = watchedSession(model);
    const sessions = gpu ? [plain, await compile(model, { engine: "webgpu" })] : [plain];
    for (const [n, index] of [
      [4, 3],
      [2, 0],
      [3, 1],
    ]) {
      const feeds = { a: seededTensor([n, 3]), b: seededTensor([n, 3], { seed: 2 }), index: int(index) };
      const expected = await reference.run(feeds);
      for (const session of [...sessions, watched]) {
        const actual = await session.run(feeds);
        for (const name of reference.outputNames) assertClose(actual[name], expected[name], { rtol: 1e-3, atol: 1e-3 });
      }
    }
    onDevice.push(!watched.steps.includes("interpret"));
    for (const session of [...sessions, watched.session]) session.release();
  });
  await fc.assert(property, { numRuns: 6, seed: 1, endOnFailure: true });
  expect(onDevice.filter(Boolean).length).toBeGreaterThan(onDevice.length / 2);
});
