import { afterEach, describe, expect, test, vi } from "vitest";
import { cpuCapabilities } from "../../src/backends/cpu/capabilities.ts";
import { WASM_TARGET } from "../../src/backends/cpu/wasm/device.ts";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpretedNodes } from "../../src/lint/interpreted.ts";
import { lower } from "../../src/lower/lower.ts";
import { Variants } from "../../src/lower/variants.ts";
import { newView } from "../../src/plan/buffers.ts";
import { checkPlan } from "../../src/plan/check.ts";
import { encode } from "../../src/plan/codec.ts";
import { callsOf } from "../../src/plan/plan.ts";
import { formatPlan } from "../../src/plan/print.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { branching } from "../support/branches.js";
import { FIXTURES } from "../support/fixtures.js";
import { buildModel } from "../support/graphs.js";

const CPU = cpuCapabilities(WASM_TARGET);
const planOf = (model) => new Variants(model.compact(), CPU).declaredPlan();
const dense = (weight = Tensor.zeros([4, 3], "float32")) =>
  buildModel({ x: ["n", 4] }, (g, { x }) => g.op("Relu", [g.op("MatMul", [x, weight])]));

afterEach(() => vi.unstubAllGlobals());

test("lowering and lint need no device", async () => {
  const model = await load(`${FIXTURES}/digits/model.onnx`);
  const wide = buildModel({ x: Fact.tensor("float64", [2, 2]) }, (g, { x }) => g.op("MatMul", [x, x]));
  vi.stubGlobal("WebAssembly", undefined);
  expect(callsOf(planOf(model)).map(({ kind }) => kind)).toContain("conv");
  expect(interpretedNodes(wide).map(({ op }) => op.type)).toEqual(["MatMul"]);
});

test("lowering reads no weight, and gives the same plan each time", () => {
  const unreadable = Weight.ofBytes("float32", [4, 3000], () => expect.unreachable());
  const model = dense(unreadable);
  const [first, second] = [lower(model, CPU), lower(model, CPU)].map(encode);
  expect(second).toEqual(first);
  expect(first.weights).toEqual([unreadable]);
});

test("a buffer takes the bytes of its storage type", () => {
  const bytes = (dtype, storage) => newView(dtype, [5], { role: "constant", storage }).buffer.bytes;
  expect([bytes("float16", "float32"), bytes("float16", "float16"), bytes("int4", "int4")]).toEqual([20, 10, 3]);
});

test("a branch holds the plan of each of its bodies", () => {
  const [branch] = callsOf(planOf(branching({ byData: true }))).filter(({ kind }) => kind === "branch");
  const kinds = branch.bodies.map(({ plan }) => callsOf(plan).map(({ kind }) => kind));
  expect(kinds).toEqual(new Array(2).fill(["upload", "matmul", "download"]));
});

describe("a printed plan", () => {
  test("shows each call with its nodes, layouts and buffers", () => {
    expect(formatPlan(planOf(dense()))).toMatchInlineSnapshot(`
      "inputs
        %0: float32[n, 4]
      segment 0
        let n = axis 0 of %0
        upload %0 to b0: float32[n, 4]
        matmul "n_MatMul1" (MatMul), "n_Relu2" (Relu)
          a = b0: float32[n, 4]
          b = b1: float32[4, 3]
          output = b2: float32[n, 3]
        download %1 from b2: float32[n, 3]
      outputs %1
      buffers
        b0: input, 16*n bytes of float32
        b1: weight, 48 bytes of float32
        b2: output, 12*n bytes of float32"
    `);
  });

  test.each([
    ["MatMul", Fact.tensor("float64", [2, 2]), 2, "its kernel does not take float64"],
    ["Unique", [3], 1, "the shape of its result is not known until it has run"],
    ["Det", [2, 2], 1, "no kernel has been written for this operator"],
    ["Exp", Fact.tensor("float64", [2]), 1, "no kernel computes its formula in float64"],
  ])("says why %s is interpreted", (type, x, count, reason) => {
    const model = buildModel({ x }, (g, inputs) => g.op(type, new Array(count).fill(inputs.x)));
    expect(formatPlan(planOf(model))).toContain(`because ${reason}`);
  });
});

describe("the checker refuses", () => {
  const changed = (change) => {
    const plan = planOf(dense());
    return () => checkPlan({ ...plan, segments: [{ ...plan.segments[0], ...change(plan.segments[0]) }] });
  };

  test("a call that reads what nothing wrote", () => {
    expect(changed(({ calls }) => ({ calls: calls.slice(1) }))).toThrow(/\(matmul\) .* reads what nothing has written/);
  });

  test("a size that nothing binds", () => {
    expect(changed(() => ({ binds: [] }))).toThrow(/has a size that is not known by then/);
  });

  test("a view that leaves its buffer", () => {
    const shifted = (call) => (call.b ? { ...call, b: { ...call.b, offset: 1 } } : call);
    expect(changed(({ calls }) => ({ calls: calls.map(shifted) }))).toThrow(/leaves its buffer/);
  });
});
