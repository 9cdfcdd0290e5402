import { beforeEach, expect, test, vi } from "vitest";
import * as g from "../../src/builder/index.ts";
import { Tensor } from "../../src/index.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";

vi.mock("../../src/runtime/compile.ts", { spy: true });
beforeEach(() => {
  g.releaseSessions();
  vi.clearAllMocks();
});

const x = g.placeholder("x", "float32", ["n"]);
const y = g.placeholder("y", "float32", ["n"]);
const fed = (...values) => new g.Feed().add(x, values);
const list = (tensor) => [...tensor.data];

test.each(["wasm", "reference"])("results on %s are independent of each other and of the sources", async (engine) => {
  const [v, c, sum, input] = [g.variable("x", [1]), g.constant([2]), g.add(x, 1), Tensor.from([3])];
  const run = () => g.evaluate([sum, sum, x, v, c], new g.Feed().add(x, input), { engine });
  for (const results of [await run(), await run(), await run()]) {
    for (const [index, expected] of [4, 4, 3, 1, 2].entries()) expect(results[index].data[0]++).toBe(expected);
  }
  expect([input.get(), v.contents.get()]).toEqual([3, 1]);
});

test("only what is needed is computed, and shared work once", async () => {
  g.add(x, y);
  const noise = g.randomUniformLike(x);
  const [a, b] = await g.evaluate([noise, g.neg(noise)], fed(0, 0, 0));
  expect(list(b)).toEqual(list(a).map((value) => -value));
  const [[model]] = compileParts.mock.calls;
  expect(model.nodes.map(({ op }) => op.type)).toEqual(["Input", "RandomUniformLike", "Neg"]);
});

test("neither an assignment nor a new feed compiles again", async () => {
  const total = g.variable("total", 0);
  const next = g.add(total, g.reduceSum(x, { keepdims: false }));
  for (const feed of [fed(1), fed(2, 3), fed(4, 5, 6)]) total.assign(await next.eval(feed));
  expect(total.contents.get()).toBe(21);
  expect(compileParts).toHaveBeenCalledTimes(1);
});

test("sources take copies", async () => {
  const tensor = Tensor.from([1]);
  const [c, v] = [g.constant(tensor), g.variable("v", [0])];
  v.assign(tensor);
  tensor.data[0] = 9;
  expect((await g.add(c, v).eval()).get()).toBe(2);
});

test("every session is released in the end, and none while it is needed", async () => {
  const release = vi.spyOn(Session.prototype, "release");
  const addends = Array.from({ length: 40 }, (_, index) => index);
  const results = await Promise.all(addends.map((n) => g.add(x, n).eval(fed(0), { engine: "reference" })));
  expect(results.map((result) => result.get())).toEqual(addends);
  expect(release).toHaveBeenCalledTimes(8);
  g.releaseSessions();
  expect(new Set(release.mock.contexts).size).toBe(40);
});

test("a fault in a feed or an assignment names the value", async () => {
  const [sum, v] = [g.add(x, y), g.variable("v", [1, 2])];
  expect(() => fed().add(sum, [1])).toThrow(`"${sum.name}" is not a placeholder`);
  expect(() => fed().add(v, [1, 2])).toThrow('"v" is a variable');
  expect(() => fed([1])).toThrow('"x" is float32[n], but was given float32[1, 1]');
  expect(() => fed().add(y, Tensor.from([1n]))).toThrow('"y" is float32[n], but was given int64[1]');
  expect(() => v.assign([1])).toThrow('"v" is float32[2], but was given float32[1]');
  await expect(sum.eval(fed(1))).rejects.toThrow('"y" (float32[n]) is needed, but not fed');
  await expect(sum.eval(fed(1).add(y, [1, 2]))).rejects.toThrow('"n" is 1 in "x", but 2 in "y"');
  await expect(sum.eval({ x: [1] })).rejects.toThrow("expected a Feed");
});
