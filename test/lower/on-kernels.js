/** Runs one op on kernels and on the reference, and compares. */
import fc from "fast-check";
import { expect } from "vitest";
import { TgcError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { compileOnGpu } from "../../src/runtime/on-gpu.ts";
import { range } from "../../src/tensor/shape.ts";
import { assertClose } from "../support/close.js";
import { GPU_PERCENT } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";
import { NATIVE_PERCENT } from "../support/native.js";
import { watchedSession, watching } from "../support/steps.js";

export const settings = fc.record({
  engine: fc.oneof(
    { arbitrary: fc.constant("wasm"), weight: Math.max(100 - NATIVE_PERCENT - GPU_PERCENT, 0) },
    { arbitrary: fc.constant("webgpu"), weight: GPU_PERCENT },
    { arbitrary: fc.constant("native"), weight: NATIVE_PERCENT },
  ),
  symbolic: fc.boolean(),
  channelsLast: fc.boolean(),
});

/** Marks an input that is fed. The sizes of its `fixed` axes are never symbolic. */
export const fed = (tensor, fixed = []) => ({ tensor, fixed });

/** A fed input reaches the op through a Transpose, which gives it other strides. */
function modelOf({ symbolic, channelsLast }, type, inputs, parameters, { outputs = 1, opset, opsets }) {
  const [facts, feeds, orders] = [{}, {}, []];
  for (const [slot, input] of inputs.entries()) {
    if (!input?.fixed) continue;
    const { tensor, fixed } = input;
    const axes = range(tensor.rank);
    const order = !channelsLast ? axes : tensor.rank > 2 ? [0, ...axes.slice(2), 1] : axes.reverse();
    const dim = (axis) => (symbolic && !fixed.includes(axis) ? `n${slot}_${axis}` : tensor.shape[axis]);
    facts[`x${slot}`] = Fact.tensor(tensor.dtype, order.map(dim));
    feeds[`x${slot}`] = tensor.transpose(order).copy();
    orders[slot] = order.map((_, axis) => order.indexOf(axis));
  }
  const build = (g, x) => {
    const turned = (slot, perm) => (perm.length > 1 ? g.op("Transpose", [x[`x${slot}`]], { perm }) : x[`x${slot}`]);
    const terms = inputs.map((input, slot) => (orders[slot] ? turned(slot, orders[slot]) : input));
    return typeof type === "function" ? type(g, ...terms) : g.ops(type, terms, parameters, outputs);
  };
  return { model: buildModel(facts, build, { opset, opsets }), feeds };
}

/**
 * `type` is an op, or a function that builds several. Kernels must give the reference's results, or refuse what it
 * refuses, and nothing may fall back unless `mayFallBack` says so. A model that is invalid is skipped. The kernel
 * named `without` must not run.
 */
export async function expectOnKernels(setting, type, inputs, parameters = {}, options = {}) {
  let built;
  try {
    built = modelOf(setting, type, inputs, parameters, options);
  } catch (error) {
    if (!(error instanceof TgcError)) throw error;
    fc.pre(false);
  }
  const { model, feeds } = built;
  const expected = await (await compile(model, { engine: "reference" })).run(feeds).catch((error) => error);
  const { session, run, steps } =
    setting.engine === "webgpu"
      ? watching(await compileOnGpu(async () => model))
      : watchedSession(model, setting.engine);
  if (expected instanceof Error) await expect(run(feeds)).rejects.toBeInstanceOf(TgcError);
  else {
    const actual = await run(feeds);
    const { tolerance = 0 } = options;
    for (const name of session.outputNames)
      assertClose(actual[name], expected[name], { rtol: tolerance, atol: tolerance });
  }
  if (!options.mayFallBack) expect(steps).not.toContain("interpret");
  expect(steps).not.toContain(options.without);
  session.release();
}
