import { spawnSync } from "node:child_process";
import { afterEach, describe, test, vi } from "vitest";
import { compile } from "../../../src/runtime/compile.ts";
import { scratch } from "../../bin/process.js";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor } from "../../support/tensors.js";

vi.mock("../../../src/host/node-cores.ts", async (original) => ({ ...(await original()), cores: () => 3 }));

afterEach(() => vi.unstubAllEnvs());

describe.runIf(hasCompiler)("kernels that share routines run when they are built in several units", () => {
  test.for(["gcc", "clang"])("by %s", async (CC, { skip }) => {
    skip(spawnSync(CC, ["--version"]).status !== 0, `it needs ${CC}`);
    vi.stubEnv("CC", CC).stubEnv("XDG_CACHE_HOME", scratch());
    const model = buildModel({ x: ["n", 40] }, (g, { x }) => {
      const hidden = g.op("Tanh", [g.op("MatMul", [x, seededTensor([40, 70])])]);
      return g.op("Softmax", [g.op("MatMul", [hidden, seededTensor([70, 9])])]);
    });
    const feeds = { x: seededTensor([13, 40]) };
    const [native, reference] = await Promise.all(["native", "reference"].map((engine) => compile(model, { engine })));
    assertClose((await native.run(feeds)).y0, (await reference.run(feeds)).y0, { rtol: 1e-4, atol: 1e-5 });
    native.release();
  });
});
