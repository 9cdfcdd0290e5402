import { describe, expect, test, vi } from "vitest";
import { TgcError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import { formatPlan } from "../../src/plan/print.ts";
import { compile, compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { choose, loop, scan } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";

const int = (value) => Tensor.scalar(value, "int64");
const float = (value) => Tensor.scalar(value, "float32");
const flag = (value) => Tensor.scalar(value, "bool");
const COUNT = Fact.tensor("int64", []);
const FLAG = Fact.tensor("bool", []);

const lengthOf = (g, x) => g.op("Gather", [g.op("Shape", [x]), int(0)]);
const rowOf = (g, x, i) => g.op("Gather", [x, i]);
const isPositive = (g, x) => g.op("Greater", [g.op("ReduceSum", [x], { keepdims: 0 }), float(0)]);
const cell = (g, h, x) =>
  g.op("Tanh", [g.op("Add", [g.op("MatMul", [h, seededTensor([5, 5], { seed: 7, low: -0.4, high: 0.4 })]), x])]);
const rows = (length, batch = 2) => ({ x: seededTensor([length, batch, 5]), h: seededTensor([batch, 5], { seed: 3 }) });
const ROWS = { x: ["length", "batch", 5], h: ["batch", 5] };
const LENGTHS = [3, 0, 1, 40].map((length) => rows(length));

function assertSame(actual, expected) {
  if (expected instanceof Tensor) return assertClose(actual, expected, { atol: 1e-5 });
  expect(actual.items).toHaveLength(expected.items.length);
  for (const [index, item] of expected.items.entries()) assertSame(actual.items[index], item);
}

/**
 * Holds a model against the reference on each set of feeds, with and without a watcher, which makes the host follow the
 * jumps. A run that the reference refuses must be refused. Gives the steps of each run.
 */
async function stepsOfRuns(model, runs, engine = "wasm") {
  const reference = await compile(model, { engine: "reference" });
  const plain = await compile(model, { engine });
  const watched = watchedSession(model, engine);
  const steps = [];
  for (const feeds of runs) {
    const expected = await reference.run(feeds).catch((error) => error);
    for (const session of [plain, watched]) {
      if (expected instanceof Error) await expect(session.run(feeds)).rejects.toBeInstanceOf(TgcError);
      else {
        const actual = await session.run(feeds);
        for (const name of plain.outputNames) assertSame(actual[name], expected[name]);
      }
    }
    steps.push(watched.steps.splice(0));
  }
  plain.release();
  watched.session.release();
  return steps;
}

async function expectOnDevice(model, runs, engine) {
  const steps = await stepsOfRuns(model, runs, engine);
  expect(steps.flat()).not.toContain("interpret");
  return steps;
}

const count = (steps, name) => steps.filter((step) => step === name).length;

describe("a Loop on the device", () => {
  test.each(["wasm", "native"])("carries, stacks and branches in a nested loop, on %s", async (engine) => {
    const model = buildModel({ ...ROWS, times: COUNT }, (g, { x, h, times }) =>
      loop(g, { trips: lengthOf(g, x), state: [h], captures: [x, times] }, (b, [i, on, state], [all, inner]) => {
        const row = rowOf(b, all, i);
        const [next] = loop(b, { trips: inner, state: [state], captures: [row] }, (c, [, going, s], [r]) => [
          going,
          choose(
            c,
            isPositive(c, s),
            [s, r],
            (d, [p, q]) => cell(d, p, q),
            (d, [p, q]) => d.op("Sub", [q, p]),
          ),
        ]);
        return [on, next, state];
      }),
    );
    const runs = LENGTHS.map((feeds, index) => ({ ...feeds, times: int([2, 1, 0, 1][index]) }));
    await expectOnDevice(model, [...runs, { ...rows(2, 0), times: int(-1) }], engine);
  });

  test("heeds a fed trip count, a fed condition and the body's own", async () => {
    const model = buildModel({ trips: COUNT, on: FLAG, last: COUNT }, (g, { trips, on, last }) =>
      loop(g, { trips, condition: on, state: [last], captures: [last] }, (b, [i, , sum], [end]) => [
        b.op("Less", [i, end]),
        b.op("Add", [sum, i]),
        i,
      ]),
    );
    const cases = [
      [5, 1, 9],
      [9, 1, 3],
      [5, 0, 9],
      [0, 1, 9],
      [-3, 1, 9],
      [2n ** 63n - 1n, 1, 2],
      [-(2 ** 32) + 1, 1, 2],
    ];
    await expectOnDevice(
      model,
      cases.map(([trips, on, last]) => ({ trips: int(trips), on: flag(on), last: int(last) })),
    );
  });

  test("runs again with more room where its stacked outputs fill up, and recovers from a lack of memory", async () => {
    const model = buildModel({ x: [1], last: COUNT }, (g, { x, last }) => {
      const [final, stack] = loop(g, { state: [x], captures: [last] }, (b, [i, , state], [end]) => [
        b.op("Less", [i, end]),
        b.op("Add", [state, float(1)]),
        b.op("Expand", [state, [2 ** 21]]),
      ]);
      return [final, g.op("Slice", [stack, [-2], [2 ** 21], [1]])];
    });
    const { engine, ports, runnable } = compileParts(model, { engine: "wasm", threads: 1 });
    const session = new Session(ports, runnable);
    const { device } = engine.backend;
    const { reserve } = device;
    device.reserve = (end) => reserve(end > 2 ** 27 ? 2 ** 33 : end);
    await expect(session.run({ x: Tensor.from([10]), last: int(1000) })).rejects.toThrow("MiB of memory");
    for (const last of [0, 1, 2, 0]) {
      const { y0, y1 } = await session.run({ x: Tensor.from([10]), last: int(last) });
      expect([...y0.data]).toEqual([11 + last]);
      expect([...y1.data]).toEqual([10, 10, 11, 11, 12, 12].slice(0, 2 * last + 2));
    }
    session.release();
  });

  test("sets its states all at once", async () => {
    const model = buildModel({ a: [3, 3], b: [3, 3], c: [3, 3], trips: COUNT }, (g, { a, b, c, trips }) =>
      loop(g, { trips, state: [a, b, c] }, (t, [, on, p, q, r]) => [on, q, p, t.op("Transpose", [r]), p]),
    );
    const [a, b, c] = [1, 2, 3].map((seed) => seededTensor([3, 3], { seed }));
    await expectOnDevice(
      model,
      [0, 1, 2, 3].map((trips) => ({ a, b, c, trips: int(trips) })),
    );
  });

  test("keeps what it computes from the sizes, beside what each turn writes", async () => {
    const model = buildModel({ x: ["n"], trips: COUNT }, (g, { x, trips }) =>
      loop(g, { trips, captures: [x] }, (b, [i, on], [all]) => {
        const joined = b.op("Concat", [b.op("Shape", [all]), b.op("Mul", [b.op("Unsqueeze", [i, [0]]), int(2)])], {
          axis: 0,
        });
        return [on, b.op("Cast", [b.op("Neg", [b.op("CumSum", [joined, int(0)])])], { to: 1 })];
      }),
    );
    await expectOnDevice(
      model,
      [4, 7].map((n) => ({ x: seededTensor([n]), trips: int(3) })),
    );
  });

  test("takes the branch of an If that a constant decides, whatever the other gives", async () => {
    const model = buildModel({ x: [1, "n"], trips: COUNT }, (g, { x, trips }) =>
      loop(g, { trips, state: [x] }, (b, [, on, state]) => {
        const isOneRow = b.op("Equal", [lengthOf(b, state), int(1)]);
        const squeezed = (c, [rows]) => c.op("Squeeze", [rows, [0]]);
        return [on, b.op("Add", [state, choose(b, isOneRow, [state], squeezed, (c, [rows]) => c.op("Neg", [rows]))])];
      }),
    );
    await expectOnDevice(model, [{ x: seededTensor([1, 3]), trips: int(2) }]);
  });

  test("packs a captured matrix once, and only if a turn runs", async () => {
    const model = buildModel({ h: [2, 8], w: [8, 8], trips: COUNT }, (g, { h, w, trips }) =>
      loop(g, { trips, state: [h], captures: [w] }, (b, [, on, state], [matrix]) => [
        on,
        b.op("MatMul", [state, b.op("Softmax", [matrix])]),
      ]),
    );
    const runs = [0, 1, 6].map((trips) => ({ h: seededTensor([2, 8]), w: seededTensor([8, 8]), trips: int(trips) }));
    const steps = await expectOnDevice(model, runs);
    expect(steps.map((run) => [count(run, "softmax"), count(run, "matmul")])).toEqual([
      [0, 0],
      [1, 1],
      [1, 6],
    ]);
  });

  const withRow = (b, table, i, row) =>
    b.op("ScatterND", [table, b.op("Unsqueeze", [i, [0, 1]]), b.op("Unsqueeze", [row, [0]])]);

  test.each(["float32", "float16"])(
    "scatters into a state of %s in place, which is not the first value",
    async (dtype) => {
      const model = buildModel({ x: Fact.tensor(dtype, ["n", 5]) }, (g, { x }) => {
        const [table, sums] = loop(g, { trips: lengthOf(g, x), state: [x] }, (b, [i, on, state]) => {
          const sum = b.op("Add", [rowOf(b, state, i), rowOf(b, state, b.op("Sub", [i, int(1)]))]);
          return [on, withRow(b, state, i, sum), sum];
        });
        return [g.op("Sub", [table, x]), sums];
      });
      const steps = await expectOnDevice(
        model,
        [2, 9].map((n) => ({ x: seededTensor([n, 5], { dtype: "int32", high: 9 }).cast(dtype) })),
      );
      expect(count(steps[1], "copy")).toBe(count(steps[0], "copy"));
    },
  );

  test("does not scatter in place while the old value is still needed", async () => {
    const model = buildModel({ x: ["n", 5] }, (g, { x }) =>
      loop(g, { trips: lengthOf(g, x), state: [x, x] }, (b, [i, on, state]) => {
        const next = withRow(b, state, i, b.op("Neg", [rowOf(b, state, i)]));
        return [on, next, state, b.op("Sub", [next, state])];
      }),
    );
    await expectOnDevice(model, [{ x: seededTensor([3, 5]) }]);
  });

  test("names the node that fails, and the loop around it", async () => {
    const model = buildModel({ x: [3], trips: COUNT }, (g, { x, trips }) =>
      loop(g, { trips, captures: [x] }, (b, [i, on], [all]) => [on, rowOf(b, all, i)]),
    );
    const session = await compile(model);
    const run = (trips) => session.run({ x: seededTensor([3]), trips: int(trips) });
    await expect(run(4)).rejects.toThrow(
      /^node "n_Loop" \(Loop\): node "n_Gather\d*" \(Gather\): index 3 is out of range/,
    );
    expect((await run(3)).y0.shape).toEqual([3]);
  });

  test("gives way to the host at sizes that its body cannot take, or that change its state", async () => {
    const model = buildModel({ x: ["length", "batch", 5], h: ["other", 5] }, (g, { x, h }) =>
      loop(g, { trips: lengthOf(g, x), state: [h], captures: [x] }, (b, [i, on, state], [all]) => [
        on,
        cell(b, state, rowOf(b, all, i)),
      ]),
    );
    const feeds = (length, batch) => ({ ...rows(length), h: seededTensor([batch, 5]) });
    const steps = await stepsOfRuns(model, [feeds(3, 2), feeds(3, 1), feeds(0, 3), feeds(3, 3), feeds(1, 2)]);
    expect([0, 1, 2, 4].map((run) => steps[run].includes("interpret"))).toEqual([false, true, true, false]);
  });

  test("is printed with its calls inside it", () => {
    const model = buildModel({ x: [4], trips: COUNT }, (g, { x, trips }) =>
      loop(g, { trips, state: [x] }, (b, [, on, state]) => [on, b.op("Tanh", [state])]),
    );
    const { variants, runnable } = compileParts(model, { engine: "wasm" });
    expect(formatPlan(variants.declaredPlan())).toMatch(/\n {2}repeat "n_Loop".*\n( {4}.*\n)* {4}pointwise "n_Tanh"/);
    runnable.release();
  });
});

test.each([
  {},
  { scan_input_directions: [1, 0], scan_output_directions: [1] },
  { scan_input_axes: [0, -2], scan_output_axes: [-1], scan_input_directions: [0, 1] },
])("a Scan runs on the device, with %j", async (attributes) => {
  const model = buildModel(ROWS, (g, { x, h }) => {
    const turned = attributes.scan_input_axes ? g.op("Transpose", [x], { perm: [1, 0, 2] }) : g.op("Abs", [x]);
    return scan(g, { state: [h], scanned: [x, turned], ...attributes }, (b, [state, p, q]) => [
      cell(b, state, p),
      b.op("Mul", [state, q]),
    ]);
  });
  await expectOnDevice(model, LENGTHS);
});

test("an If on the device runs only the branch that is taken", async () => {
  const model = buildModel({ x: ["n"], at: COUNT }, (g, { x, at }) =>
    choose(
      g,
      isPositive(g, x),
      [x, at],
      (b, [all, i]) => rowOf(b, all, i),
      (b) => b.constant(float(7)),
    ),
  );
  const runs = [
    [1, 0],
    [-1, 5],
    [1, 5],
  ].map(([value, at]) => ({ x: Tensor.from([value]), at: int(at) }));
  await expectOnDevice(model, runs);
});

describe("an accumulator", () => {
  const overRows = (initial, append, finish) =>
    buildModel(ROWS, (g, { x, h }) => {
      const [, all] = loop(
        g,
        { trips: lengthOf(g, x), state: [h, initial(g, x, h)], captures: [x] },
        (b, inputs, [from]) => {
          const [i, on, state, gathered] = inputs;
          const next = cell(b, state, rowOf(b, from, i));
          return [on, next, append(b, b.op("Identity", [gathered]), next)];
        },
      );
      return finish(g, all);
    });
  const empty = (g) => g.op("SequenceEmpty", []);
  const insert = (b, list, item) => b.op("SequenceInsert", [list, item]);

  test.each([
    [empty, { axis: 1, new_axis: 1 }],
    [empty, { axis: -1 }],
    [(g, _, h) => g.op("SequenceConstruct", [h]), { axis: 0 }],
  ])("that is a list, and is then joined, needs no host, case %#", async (initial, attributes) => {
    const model = overRows(initial, insert, (g, list) => g.op("ConcatFromSequence", [list], attributes));
    const steps = await stepsOfRuns(model, LENGTHS);
    expect(steps.toSpliced(1, 1).flat()).not.toContain("interpret");
  });

  test("that is a list stays one for the caller, and keeps its order if it grows at the front", async () => {
    const [appended] = await stepsOfRuns(
      overRows(empty, insert, (_, list) => list),
      LENGTHS,
    );
    expect(count(appended, "interpret")).toBe(1);
    const prepend = (b, list, item) => b.op("SequenceInsert", [list, item, int(0)]);
    await stepsOfRuns(
      overRows(empty, prepend, (_, list) => list),
      LENGTHS,
    );
  });

  test.each([0, 1])("that is a tensor is joined once, along axis %i", async (axis) => {
    const append = (b, all, part) => b.op("Concat", [all, part], { axis });
    await expectOnDevice(
      overRows(
        (_, __, h) => h,
        append,
        (_, all) => all,
      ),
      LENGTHS,
    );
  });

  test("whose parts differ in size is joined once too", async () => {
    const append = (b, all, part) => b.op("Concat", [all, b.op("Compress", [part, isEach(b, part)])], { axis: 0 });
    const isEach = (b, part) => b.op("Reshape", [b.op("Greater", [part, float(0)]), [-1]]);
    const model = overRows(
      (g, _, h) => g.op("Reshape", [h, [-1]]),
      append,
      (_, all) => all,
    );
    const { variants, runnable } = compileParts(model, { engine: "wasm" });
    expect(formatPlan(variants.declaredPlan())).toContain("(ConcatFromSequence)");
    runnable.release();
    await stepsOfRuns(model, LENGTHS);
  });
});

describe("a Slice at the turn", () => {
  const vector = (b, scalar) => b.op("Unsqueeze", [scalar, [0]]);

  test("has a fixed size where it stays within the axis, and is clamped where it does not", async () => {
    const model = buildModel({ x: ["n", 4], trips: ["trips"] }, (g, { x, trips }) =>
      loop(g, { trips: lengthOf(g, trips), state: [g.constant(float(0))], captures: [x] }, (b, [i, on, sum], [all]) => {
        const start = vector(b, b.op("Mul", [i, int(2)]));
        const [starts, ends] = [
          [[1], start],
          [[3], b.op("Add", [start, int(3)])],
        ].map((parts) => b.op("Concat", parts, { axis: 0 }));
        const part = b.op("Slice", [all, starts, ends, [1, 0]]);
        return [on, b.op("Add", [b.op("Mul", [sum, float(0.5)]), b.op("ReduceSum", [part], { keepdims: 0 })])];
      }),
    );
    const runs = [7, 9, 6, 0].map((n) => ({ x: seededTensor([n, 4]), trips: Tensor.zeros([3]) }));
    const steps = await stepsOfRuns(model, runs);
    expect(steps.map((run) => run.includes("interpret"))).toEqual([false, false, true, true]);
  });

  test.each([
    [-1, true],
    [-2, false],
  ])("follows an int32 counter that starts at the length plus %i and goes down", async (offset, isWithin) => {
    const model = buildModel({ x: ["n", 4] }, (g, { x }) => {
      const first = g.op("Cast", [g.op("Add", [lengthOf(g, x), int(offset)])], { to: 6 });
      const state = [first, g.constant(float(0))];
      return loop(g, { trips: lengthOf(g, x), state, captures: [x] }, (b, [, on, counter, sum], [all]) => {
        const start = b.op("Cast", [vector(b, counter)], { to: 7 });
        const row = b.op("Slice", [all, start, b.op("Add", [start, int(1)])]);
        const total = b.op("Add", [b.op("Mul", [sum, float(0.5)]), b.op("ReduceSum", [row], { keepdims: 0 })]);
        return [on, b.op("Sub", [counter, Tensor.scalar(1, "int32")]), total];
      });
    });
    const [steps] = await stepsOfRuns(model, [{ x: seededTensor([5, 4]) }]);
    expect(steps.includes("interpret")).toBe(!isWithin);
  });
});

describe("a Slice that is squeezed", () => {
  const pair = (values) => Tensor.from(values, [2], "int32");
  const PAIR = Fact.tensor("int32", [2]);
  const vector = (value) => int(value).reshape([1]);
  const MOST = 2 ** 31 - 1;

  test.each([1, 2, MOST])("takes the same entry as a Gather, or fails alike, with a step of %i", async (step) => {
    const model = buildModel({ x: ["n", 3, 4], starts: PAIR, ends: PAIR }, (g, { x, starts, ends }) =>
      g.op("Squeeze", [g.op("Slice", [x, starts, ends, pair([-1, 0]), pair([1, step])]), [0]]),
    );
    const places = [-9, -3, -1, 0, 1, 2, 3, MOST];
    const x = seededTensor([3, 3, 4]);
    const runs = places.flatMap((start) =>
      places.map((end) => ({ x, starts: pair([1, start]), ends: pair([3, end]) })),
    );
    expect((await stepsOfRuns(model, runs)).flat()).toContain("gather");
  });

  test("lets a loop without a trip count run on the device", async () => {
    const model = buildModel(ROWS, (g, { x, h }) => {
      const length = lengthOf(g, x);
      const options = { condition: g.op("Less", [int(0), length]), state: [h], captures: [x, length] };
      return loop(g, options, (b, [i, , state], [all, end]) => {
        const row = b.op("Slice", [all, b.op("Unsqueeze", [i, [0]]), ...[MOST, 0, MOST].map(vector)]);
        return [b.op("Less", [b.op("Add", [i, int(1)]), end]), cell(b, state, b.op("Squeeze", [row, [0]]))];
      });
    });
    await expectOnDevice(model, LENGTHS);
  });
});

describe("a Loop on the host", () => {
  /** The mean of a row's positive elements and of 1, whose sizes depend on data. */
  const positiveMean = (b, row) => {
    const kept = b.op("Compress", [row, b.op("Reshape", [b.op("Greater", [row, float(0)]), [-1]])]);
    return b.op("ReduceMean", [b.op("Concat", [kept, Tensor.from([1])], { axis: 0 })], { keepdims: 0 });
  };

  /** The bytes that go to and from the device in the second of two runs. */
  async function traffic(model, feeds) {
    const { engine, ports, runnable } = compileParts(model, { engine: "wasm", threads: 1 });
    const session = new Session(ports, runnable);
    await session.run(feeds);
    const spies = ["write", "read", "readIntoZeros"].map((name) => vi.spyOn(engine.backend.device, name));
    await session.run(feeds);
    session.release();
    return spies.flatMap(({ mock }) => mock.calls).reduce((sum, [, bytes]) => sum + bytes.length, 0);
  }

  const WIDE = { x: ["n", 512] };
  const overRows = (initial, turn) =>
    buildModel(WIDE, (g, { x }) =>
      loop(g, { trips: lengthOf(g, x), state: [initial(g, x)], captures: [x] }, (b, [i, on, state], [all]) => [
        on,
        turn(b, state, i, all),
      ]),
    );
  const zero = (g) => g.constant(float(0));

  test.each([
    ["reads a row of a capture", zero, (b, sum, i, all) => b.op("Add", [sum, positiveMean(b, rowOf(b, all, i))])],
    [
      "reads it in a branch",
      zero,
      (b, sum, i, all) =>
        choose(
          b,
          b.op("Less", [sum, float(1e9)]),
          [all, i],
          (c, [from, at]) => positiveMean(c, rowOf(c, from, at)),
          zero,
        ),
    ],
    [
      "scatters into its state",
      (_, x) => x,
      (b, table, i, all) => {
        const row = b.op("Expand", [positiveMean(b, rowOf(b, all, i)), b.op("Shape", [table], { start: 1 })]);
        const at = b.op("Unsqueeze", [b.op("Div", [i, int(2)]), [0, 1]]);
        return b.op("ScatterND", [table, at, b.op("Unsqueeze", [row, [0]])]);
      },
    ],
    [
      "reads a state that grows",
      (g, x) => g.op("Slice", [x, [0], [1]]),
      (b, past, i, all) => {
        const row = b.op("Sub", [rowOf(b, all, i), b.op("ReduceMean", [past, [0]])]);
        return b.op("Concat", [past, row], { axis: 0 });
      },
    ],
  ])("moves a linear number of bytes where it %s", async (_, initial, turn) => {
    const model = overRows(initial, turn);
    const [short, long] = [30, 120].map((n) => ({ x: seededTensor([n, 512]) }));
    expect(await traffic(model, long)).toBeLessThan(6 * (await traffic(model, short)));
    await stepsOfRuns(
      model,
      [0, 5].map((n) => ({ x: seededTensor([n, 512]) })),
    );
  });

  test("does once what no turn changes, and not at all if no turn runs", async () => {
    const model = overRows(zero, (b, sum, i, all) => {
      const centred = b.op("Softmax", [b.op("Sub", [all, rowOf(b, all, int(0))])]);
      const shaped = b.op("Reshape", [centred, b.op("Shape", [all])]);
      return b.op("Add", [sum, positiveMean(b, rowOf(b, shaped, i))]);
    });
    const steps = await stepsOfRuns(
      model,
      [4, 0].map((n) => ({ x: seededTensor([n, 512]) })),
    );
    expect(steps.map((run) => count(run, "softmax"))).toEqual([1, 0]);
  });

  test("sees a capture that the caller has changed between two runs", async () => {
    const model = overRows(zero, (b, sum, i, all) => b.op("Add", [sum, positiveMean(b, rowOf(b, all, i))]));
    const session = await compile(model);
    const x = Tensor.zeros([4, 512]);
    expect((await session.run({ x })).y0.get()).toBe(4);
    x.data[1024] = 3;
    expect((await session.run({ x })).y0.get()).toBe(5);
  });

  test("runs kernels on the items of a sequence that it carries", async () => {
    const model = buildModel(ROWS, (g, { x, h }) =>
      loop(g, { trips: lengthOf(g, x), state: [g.op("SequenceConstruct", [h])], captures: [x] }, (b, inputs, [all]) => {
        const [i, on, list] = inputs;
        const next = cell(b, b.op("SequenceAt", [list, int(-1)]), rowOf(b, all, i));
        return [on, b.op("SequenceInsert", [list, next])];
      }),
    );
    const steps = await stepsOfRuns(model, LENGTHS);
    expect(count(steps[0], "matmul")).toBe(3);
  });
});

test.each(["wasm", "reference"])("an empty stack keeps its shape where the body could not run (%s)", async (engine) => {
  const model = buildModel({ x: ["length", "batch", 5] }, (g, { x }) => {
    const turn = (b, [row], [whole]) => [b.op("Add", [row, rowOf(b, whole, int(0))])];
    const [stack] = scan(g, { scanned: [x], captures: [x] }, turn);
    return g.op("ReduceSum", [stack, [0]], { keepdims: 0 });
  });
  const session = await compile(model, { engine });
  const { y0 } = await session.run({ x: seededTensor([0, 2, 5]) });
  assertClose(y0, Tensor.zeros([2, 5]));
  session.release();
});
