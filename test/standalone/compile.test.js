import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { load } from "../../src/formats/load.ts";
import { readInputs } from "../../src/formats/values/inputs.ts";
import { readPb } from "../../src/formats/values/pb.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { fixture, refusal, saved, scratch, tgcJson } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { choose, loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";
import { cDriver, wasmDriver } from "./drivers.js";

const ODD = '*/ "\n`$& \u2028__proto__';

function switched() {
  const branch = (type) => {
    const body = new Model();
    body.addOutput(type, body.addNode(type, makeOp(type, {}, 21), [body.addNode("x", captureOp(0)).output()]).output());
    return body;
  };
  const op = makeOp("If", { then_branch: branch("Relu"), else_branch: branch("Neg") }, 21);
  const inputs = { x: ["n"], rate: Fact.tensor("int64", []) };
  return saved(buildModel(inputs, (g, { x, rate }) => g.add(op, [g.op("Equal", [rate, 8000])], 1, [x])));
}

for (const [target, driver] of [
  ["wasm", wasmDriver],
  ["c", cDriver],
]) {
  describe.skipIf(target === "c" && !hasCompiler)(`compile --target ${target}`, () => {
    async function built(path, ...options) {
      const [folder, fixed] = [scratch(), join(scratch(), "model.onnx")];
      tgcJson("compile", path, "--target", target, "-o", folder, ...options);
      if (options.length > 0) tgcJson("convert", path, "-o", fixed, ...options);
      return driver(folder, await compile(await load(options.length > 0 ? fixed : path), { engine: "reference" }));
    }

    test.each(["digits", "exports/resnet_bn_ts11", "exports/bert_ts14", "exports/gpt2_kv_ts17"])(
      "gives the recorded results of %s",
      async (name) => {
        const path = fixture(`${name}/model.onnx`);
        const [run, model] = [await built(path), await load(path)];
        for (const set of readdirSync(fixture(name)).filter((file) => file.startsWith("test_data_set"))) {
          const { feeds } = await readInputs(model, [fixture(`${name}/${set}`)]);
          for (const [k, actual] of run(Object.fromEntries(feeds)).entries()) {
            assertClose(actual, readPb(readFileSync(fixture(`${name}/${set}/output_${k}.pb`))), {
              rtol: 1e-3,
              atol: 1e-4,
            });
          }
        }
      },
    );

    test("gives outputs that no kernel writes, under any name, at any size", async () => {
      const model = buildModel({ [ODD]: [ODD, 3] }, (g, { [ODD]: x }) => {
        const doubled = g.op("Mul", [x, 2]);
        return [x, doubled, doubled, g.op("Shape", [x]), g.constant(Tensor.from([7n, 8n]))];
      });
      const run = await built(await saved(model));
      for (const rows of [2, 0]) {
        const x = Tensor.from([1, 2, 3, 4, 5, 6].slice(0, 3 * rows), [rows, 3]);
        const twice = [...x.data].map((value) => 2 * value);
        expect(run({ [ODD]: x }).map(({ data }) => Array.from(data, Number))).toEqual([
          [...x.data],
          twice,
          twice,
          [rows, 3],
          [7, 8],
        ]);
      }
    });

    test("refuses sizes that the model cannot take, and an index out of range", async () => {
      const inputs = { x: ["m", "k"], i: Fact.tensor("int64", [1]) };
      const model = buildModel(inputs, (g, { x, i }) => g.op("Gather", [g.op("MatMul", [x, seededTensor([4, 2])]), i]));
      const run = await built(await saved(model));
      expect(() => run({ x: seededTensor([2, 5]), i: Tensor.from([0n]) })).toThrow("cannot take these");
      expect(() => run({ x: seededTensor([2, 4]), i: Tensor.from([2n]) })).toThrow("out of range");
      expect(run({ x: seededTensor([3, 4]), i: Tensor.from([2n]) })[0].shape).toEqual([1, 2]);
    });

    test("gives exact powers of whole numbers", async () => {
      const run = await built(await saved(buildModel({ x: [4], y: [4] }, (g, { x, y }) => g.op("Pow", [x, y]))));
      const [powers] = run({ x: Tensor.from([3, -7, 10, 81]), y: Tensor.from([2, 5, 7, 0.25]) });
      expect([...powers.data]).toEqual([9, -16807, 1e7, 3]);
    });

    test("runs a Loop with an If inside it", async () => {
      const model = buildModel({ x: ["n"], times: Fact.tensor("int64", []) }, (g, { x, times }) =>
        loop(g, { trips: times, state: [x], captures: [x] }, (b, [i, on, state], [first]) => {
          const isFirst = b.op("Equal", [i, Tensor.scalar(0, "int64")]);
          const steps = ["Mul", "Add"].map((type) => (c, operands) => c.op(type, operands));
          return [on, choose(b, isFirst, [state, b.op("Neg", [first])], ...steps)];
        }),
      );
      const run = await built(await saved(model));
      const after = (times) => [...run({ x: Tensor.from([2, 3]), times: Tensor.scalar(times, "int64") })[0].data];
      expect([0, 1, 3].flatMap(after)).toEqual([2, 3, -4, -9, -8, -15]);
    });

    test("takes the branch that --set chooses", async () => {
      const run = await built(await switched(), "--set", "rate=16000");
      expect([...run({ x: Tensor.from([1, -2]) })[0].data]).toEqual([-1, 2]);
    });
  });
}

test("a size that depends on data is refused, with its node", async () => {
  const build = (g, { x }) => g.op("ReduceSum", [g.op("NonZero", [x])], { keepdims: 0 });
  const model = await saved(buildModel({ x: Fact.tensor("float32", [3]) }, build));
  expect(refusal("compile", model)).toMatch(/a size depends on data .*\(NonZero\)/);
});

test("what has no kernel is refused by name", async () => {
  const determinant = await saved(buildModel({ x: [2, 2] }, (g, { x }) => g.op("Det", [x])));
  expect(refusal("compile", determinant)).toContain('Det has no kernel (node "n_Det")');
  expect(refusal("compile", await switched())).toMatch(/If has no kernel .* --set/);
  const half = await saved(buildModel({ x: Fact.tensor("float16", [2]) }, (g, { x }) => g.op("Neg", [x])));
  expect(refusal("compile", half)).toContain('"x" is float16[2]');
});
