/** Seeded random ops inside bodies and functions. */
import { expect, test } from "vitest";
import { compile, load, optimize } from "../../../src/index.ts";
import { body, graph, n, value, weight } from "../../lint/graphs.js";
import { reloaded } from "../../support/saved-models.js";
import { counting } from "../literals.js";

const noise = (name) => ({ ...n("RandomUniform", "", name, { seed: 5, shape: [2] }), inputs: [] });
const call = (name) => ({ ...n("Noise", "", name, {}, { domain: "local" }), inputs: [] });

const loop = (trips, output, inner, slice) => ({
  ...n("Loop", trips, output, {
    body: body(
      [n("Identity", `go_${output}`, `again_${output}`), inner],
      [`again_${output}`, slice],
      [value(`i_${output}`, "int64[]"), value(`go_${output}`, "bool[]")],
    ),
  }),
  inputs: [trips, "yes"],
});

const modelOf = (nodes) =>
  load(
    graph(nodes, {
      opsets: { local: 1 },
      functions: [
        { name: "Noise", domain: "local", inputs: [], outputs: ["b"], opsets: { "ai.onnx": 17 }, nodes: [noise("b")] },
      ],
      initializers: [weight("one", "int64[]", [1]), weight("two", "int64[]", [2]), weight("yes", "bool[]", [true])],
    }),
  );

/** The numbers that a model draws, which must be the same on each engine, on each run, and once it is optimised. */
async function drawn(nodes) {
  const model = await modelOf(nodes);
  const draws = [];
  for (const candidate of [model, await reloaded(optimize(model).model)]) {
    for (const engine of ["reference", "wasm"]) {
      const session = await compile(candidate, { engine, threads: 1 });
      for (let run = 0; run < 2; run++) draws.push([...(await session.run({ x: counting(3, 2) })).y.data]);
      await session.release();
    }
  }
  for (const draw of draws) expect(draw).toEqual(draws[0]);
  return draws[0];
}

const scan = n("Scan", "x", "y", { num_scan_inputs: 1, body: body([noise("r")], ["r"], [value("row", "float32[2]")]) });

test.each([
  ["a Loop", [loop("two", "y", noise("r"), "r")], 4],
  ["a Loop of one turn", [loop("one", "y", noise("r"), "r")], 2],
  ["a Loop in a Loop", [loop("two", "y", loop("two", "z", noise("r"), "r"), "z")], 8],
  ["a function in a Loop", [loop("two", "y", call("r"), "r")], 4],
  ["a Scan", [scan], 6],
])("each turn of %s draws other numbers", async (_, nodes, count) => {
  expect(new Set(await drawn(nodes)).size).toBe(count);
});

test("two calls of a function draw the same numbers, as in onnxruntime", async () => {
  const numbers = await drawn([call("a"), call("b"), n("Concat", "a b", "y", { axis: 0 })]);
  expect(numbers.slice(2)).toEqual(numbers.slice(0, 2));
});
