import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { writeNpy } from "../../src/formats/values/npy.ts";
import { readNpz, writeNpz } from "../../src/formats/values/npz.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { refusal, saved, scratch, tgc, tgcJson } from "./process.js";

async function archive(arrays) {
  const path = join(scratch(), "arrays.npz");
  writeFileSync(path, await writeNpz(new Map(Object.entries(arrays))));
  return path;
}

/** y0 = -relu(x), where the inner tensor is n_Relu. */
async function run(...more) {
  const model = await saved(buildModel({ x: [2] }, (g, { x }) => g.op("Neg", [g.op("Relu", [x])])));
  return ["run", model, "--input", await archive({ x: Tensor.from([-1, 2]) }), ...more];
}

test.each(["wasm", "reference"])("--dump-all on %s saves the inputs and every computed tensor", async (engine) => {
  const path = join(scratch(), "all.npz");
  const { outputs } = tgcJson(...(await run("--engine", engine, "--dump-all", path)));
  expect(Object.keys(outputs)).toEqual(["y0"]);
  const arrays = [...(await readNpz(new Uint8Array(readFileSync(path))))].map(([name, read]) => [
    name,
    [...read().data],
  ]);
  expect(arrays).toEqual([
    ["x", [-1, 2]],
    ["n_Relu", [0, 2]],
    ["y0", [-0, -2]],
  ]);
  expect(tgcJson(...(await run("--expect", path))).compared.map(({ name }) => name)).toEqual(["n_Relu", "y0"]);
});

test("--expect takes outputs by name or position, and of another float type", async () => {
  const y = Tensor.from([0, -2], [2], "float64");
  const lone = join(scratch(), "y.npy");
  writeFileSync(lone, writeNpy(y));
  for (const path of [lone, await archive({ y0: y }), await archive({ arr_0: y })]) {
    expect(tgcJson(...(await run("--expect", path)))).toMatchObject({ same: true, compared: [{ maxError: 0 }] });
  }
});

test("a difference is exit 1, unless the tolerance allows it", async () => {
  const args = await run("--expect", await archive({ y0: Tensor.from([0, -2.25]) }));
  expect(tgc(...args)).toMatchObject({ status: 1, stdout: expect.stringMatching(/y0 +2\.5e-1 .*different/) });
  expect(tgc(...args, "--atol", "0.3").status).toBe(0);
  const misshapen = tgc(...(await run("--expect", await archive({ y0: Tensor.from([0, -2], [1, 2]) }))));
  expect(misshapen).toMatchObject({ status: 1, stdout: expect.stringContaining("in place of float32[1, 2]") });
});

test("an output without an array fails, as does an array without a tensor, and comparing nothing is refused", async () => {
  const [inner, other] = [Tensor.from([0, 2]), Tensor.from([1])];
  const partial = tgc(...(await run("--expect", await archive({ n_Relu: inner }))));
  expect(partial).toMatchObject({ status: 1, stdout: expect.stringMatching(/^y0 .*no array is expected/m) });
  const cutAway = await archive({ n_Relu: inner, y0: other });
  expect(tgcJson(...(await run("--expect", cutAway, "--outputs", "n_Relu"))).same).toBe(true);
  const stray = tgc(...(await run("--expect", await archive({ y0: Tensor.from([0, -2]), other }))));
  expect(stray).toMatchObject({ status: 1, stdout: expect.stringMatching(/^other .*computes no such tensor$/m) });
  expect(refusal(...(await run("--expect", await archive({ other }))))).toContain('the outputs are "y0"');
  expect(refusal(...(await run("--atol", "1")))).toContain("without --expect");
  expect(refusal(...(await run("--dump-all", "all.npy")))).toContain(".npz");
});
