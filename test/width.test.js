/** Nodes and models with very many inputs or outputs work as narrow ones do. */
import { describe, expect, test } from "vitest";
import { optimize } from "../passes/optimize.ts";
import { grad } from "../src/grad/grad.ts";
import { Fact } from "../src/graph/fact.ts";
import { lint } from "../src/lint/lint.ts";
import { formulaOf } from "../src/ops/apply.ts";
import { OpContext } from "../src/ops/context.ts";
import { definitionOf } from "../src/ops/registry.ts";
import { makeOp } from "../src/ops/spell.ts";
import { compile } from "../src/runtime/compile.ts";
import { buildStandalone } from "../src/standalone/build.ts";
import { partsOf } from "../src/tensor/formula.ts";
import { range } from "../src/tensor/shape.ts";
import { Tensor } from "../src/tensor/tensor.ts";
import { randomInputs } from "../src/verify/inputs.ts";
import { loadGraph } from "./formats/files.js";

const namesOf = (count) => range(count).map((index) => `x${index}`);

const wide = (op, count, type, attributes) =>
  loadGraph({
    inputs: namesOf(count).map((name) => ({ name, type })),
    nodes: [{ op, inputs: namesOf(count), outputs: ["y"], attributes }],
    outputs: ["y"],
  });

/** Input K is [K, -K]. */
const feedsOf = (count, dtype) =>
  new Map(namesOf(count).map((name, index) => [name, Tensor.from([index, 0 - index], [2], dtype)]));

async function run(model, feeds, engine, output = "y") {
  const session = await compile(model, { engine, threads: 1 });
  return [...(await session.run(feeds))[output].numbers()];
}

describe.each(["reference", "wasm"])("on the %s engine", (engine) => {
  test.each([
    ["Sum", 1500, "float32", [1124250, -1124250]],
    ["Max", 40, "int64", [39, 0]],
    ["Min", 17, "float32", [0, -16]],
    // The sum is beyond float16, so it must not be rounded on the way.
    ["Mean", 501, "float16", [250, -250]],
  ])("a %s of %i inputs of %s runs", async (op, count, dtype, expected) => {
    expect(await run(await wide(op, count, `${dtype}[2]`), feedsOf(count, dtype), engine)).toEqual(expected);
  });

  test("inputs with sizes of their own broadcast", async () => {
    const feeds = feedsOf(100, "float32").set("x70", Tensor.from([70]));
    const model = await wide("Sum", 100, "float32[?]");
    expect(await run(model, feeds, engine)).toEqual([4950, -4810]);
    await expect(run(model, feeds.set("x70", Tensor.from([1, 2, 3])), engine)).rejects.toThrow("do not broadcast");
  });
});

test("a wide node needs no interpreter, so it can be built standalone", async () => {
  expect(buildStandalone(await wide("Sum", 100, "float32[2]"), "c", "model")).toHaveLength(3);
});

test("a formula that is deeper than the stack is optimised, linted, run and differentiated", async () => {
  const count = 20_000;
  const model = await loadGraph({
    inputs: ["x0", "x1"].map((name) => ({ name, type: "float32[2]" })),
    nodes: [{ op: "Sum", inputs: ["x0", ...Array(count).fill("x1")], outputs: ["y"] }],
    outputs: [{ name: "y", type: "float32[2]" }],
  });
  expect((await lint(model)).filter(({ severity }) => severity === "error")).toEqual([]);
  const feeds = feedsOf(2, "float32");
  expect(await run(optimize(model).model, feeds, "reference")).toEqual([count, -count]);
  const backward = grad(model, { wrt: ["x0"] }).model;
  feeds.set(backward.inputs[2].name, Tensor.from([3, 4]));
  expect(await run(backward, feeds, "reference", backward.outputs[1].name)).toEqual([3, 4]);
});

test("a formula has room for more inputs than a call has for arguments", () => {
  const inputs = Array(200_000).fill(Fact.tensor("float32", [2]));
  const op = makeOp("Sum", {}, 17);
  const formula = formulaOf(definitionOf(op), new OpContext({ op, inputs, outputs: [true] }));
  expect(partsOf(formula)).toHaveLength(2 * inputs.length - 1);
});

test("inputs are made up for more symbols than the stack has room", async () => {
  const model = await wide("Concat", 12_000, "float32[?]", { axis: 0 });
  expect(randomInputs(model.analyse(), new Map()).size).toBe(12_000);
});
