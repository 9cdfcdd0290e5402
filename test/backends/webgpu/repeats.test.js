/** Loops and branches that the host records, turn by turn, in one submission. */
import { describe, expect, test } from "vitest";
import { DISPATCHES_PER_WAIT } from "../../../src/backends/webgpu/repeats.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { checkPlan } from "../../../src/plan/check.ts";
import { onBackend } from "../../../src/runtime/compile.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { choose, loop, scan } from "../../support/control.js";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { watching } from "../../support/steps.js";
import { seededTensor } from "../../support/tensors.js";
import { backendWith } from "./harness.js";

const int = (value) => Tensor.scalar(value, "int64");
const float = (value) => Tensor.scalar(value, "float32");
const lengthOf = (g, x) => g.op("Gather", [g.op("Shape", [x]), int(0)]);
const sumOf = (g, x) => g.op("ReduceSum", [x], { keepdims: 0 });

async function submissionsOf(work) {
  const queue = Object.getPrototypeOf(gpu.device.queue);
  const { submit } = queue;
  let count = 0;
  queue.submit = function (commands) {
    count++;
    return submit.call(this, commands);
  };
  try {
    await work();
    return count;
  } finally {
    queue.submit = submit;
  }
}

/** Holds each run against the reference, and gives its number of submissions. */
async function submissionsOfRuns(model, runs, limits) {
  const { runnable, variants } = await onBackend(model, () => backendWith(limits));
  const counts = [];
  try {
    // The first run may load constants.
    await runnable.run(runs[0]);
    for (const inputs of runs) {
      let results;
      counts.push(await submissionsOf(async () => (results = await runnable.run(inputs))));
      checkPlan(variants.planFor(inputs));
      for (const [slot, wanted] of interpret(model, inputs).entries())
        assertClose(results[slot], wanted, { atol: 1e-5 });
    }
    return counts;
  } finally {
    runnable.release();
  }
}

/** Adds elements of x until their sum passes `most`. */
const summing = (tripsOf, stacks = false) =>
  buildModel({ x: ["n"], most: [] }, (g, { x, most }) => {
    const options = { trips: tripsOf(g, x), state: [g.constant(float(0))], captures: [x, most] };
    return loop(g, options, (b, [i, , sum], [all, end]) => {
      const next = b.op("Add", [sum, b.op("Gather", [all, i])]);
      return [b.op("Less", [next, end]), next, ...(stacks ? [next] : [])];
    });
  });
const ones = (length, most) => [Tensor.from(new Float32Array(length).fill(1)), float(most)];

describe.skipIf(!gpu)("loops and branches", () => {
  test("a Scan is one submission at any length, with a swapped state and a capture that it prepares once", async () => {
    const model = buildModel({ x: ["length", 2, 4], h: [2, 4], w: [4, 4] }, (g, { x, h, w }) => {
      const options = { state: [h, h], scanned: [x], captures: [w], scan_input_directions: [1] };
      return scan(g, options, (b, [last, before, row], [matrix]) => {
        const next = b.op("Add", [b.op("MatMul", [before, b.op("Softmax", [matrix])]), row]);
        return [next, last, next];
      });
    });
    const runs = [3, 0, 1, 40].map((length) =>
      [
        [length, 2, 4],
        [2, 4],
        [4, 4],
      ].map((shape) => seededTensor(shape)),
    );
    expect(await submissionsOfRuns(model, runs)).toEqual([1, 1, 1, 1]);

    const { session, run, steps } = watching(await onBackend(model, backendWith));
    const [x, h, w] = runs[0];
    await run({ x, h, w });
    session.release();
    const count = (name) => steps.filter((step) => step === name).length;
    expect([count("softmax"), count("gather")]).toEqual([1, 3]);
  });

  test.each([undefined, { maxBindings: 4 }])(
    "a loop in a branch in a loop is one submission, with limits %j",
    async (limits) => {
      const model = buildModel({ x: ["n"], y: ["n"], z: ["n"] }, (g, { x, y, z }) =>
        loop(g, { trips: lengthOf(g, x), state: [y], captures: [x, z] }, (b, [i, on, state], [all, other]) => {
          const repeated = (c, [first, ...captures]) =>
            loop(c, { trips: lengthOf(c, first), state: [first], captures }, (d, [, going, s], [p, q]) => [
              going,
              d.op("Sub", [d.op("Mul", [s, p]), q]),
            ])[0];
          const isPositive = b.op("Greater", [b.op("Gather", [all, i]), float(0)]);
          return [on, choose(b, isPositive, [state, all, other], repeated, (c, [s]) => c.op("Neg", [s]))];
        }),
      );
      const runs = [[0.5, -1, 0.25, -0.5, 1], [-1], []].map((x) => [
        Tensor.from(x, [x.length], "float32"),
        ...[1, 2].map((seed) => seededTensor([x.length], { seed })),
      ]);
      expect(await submissionsOfRuns(model, runs, limits)).toEqual([1, 1, 1]);
    },
  );

  test("the turns after a loop's end fail no check, but those before it do", async () => {
    const model = summing((g) => g.constant(int(500)));
    expect(await submissionsOfRuns(model, [ones(3, 2), ones(3, 3)])).toEqual([1, 1]);
    await expect(submissionsOfRuns(model, [ones(3, 4)])).rejects.toThrow(
      /\(Loop\).*\(Gather\): index 3 is out of range/,
    );
  });

  test("a long loop waits now and then, and is recorded no further once it has ended", async () => {
    const length = 100 * DISPATCHES_PER_WAIT;
    const [early, later] = await submissionsOfRuns(summing(lengthOf), [ones(length, 2), ones(length, 1500)]);
    expect(early).toBe(2);
    expect(later).toBeGreaterThan(2);
    expect(later).toBeLessThan(6);
  });

  test("stacked outputs whose length depends on data cost one more submission", async () => {
    expect(await submissionsOfRuns(summing(lengthOf, true), [ones(9, 2), ones(9, 7), ones(9, 20)])).toEqual([2, 2, 2]);
  });

  test.each([undefined, 2n ** 63n - 1n, 10n ** 6n])(
    "a loop with a trip count of %s stays on the host",
    async (trips) => {
      const model = summing((g) => trips && g.constant(int(trips)), true);
      const [short, long] = await submissionsOfRuns(model, [ones(9, 2), ones(9, 7)]);
      expect(long - short).toBe(5);
    },
  );

  test("a body has tables and values that the host works out from the sizes", async () => {
    const model = buildModel({ x: ["length", 1, 1, "n"] }, (g, { x }) =>
      scan(g, { scanned: [x] }, (b, [row]) => {
        const wide = b.op("Resize", [row, undefined, Tensor.from([1, 1, 2])], { mode: "linear" });
        const size = b.op("Cast", [b.op("Shape", [row])], { to: 1 });
        return [wide, b.op("Concat", [size, b.op("Reshape", [sumOf(b, wide), [1]])], { axis: 0 })];
      }),
    );
    const runs = [3, 5, 5].map((n, seed) => [seededTensor([3, 1, 1, n], { seed })]);
    expect(await submissionsOfRuns(model, runs)).toEqual([1, 1, 1]);
  });
});
