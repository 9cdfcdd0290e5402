import { compile, load, Tensor, toOnnx } from "../../src/index.ts";

export const reloaded = (model) => load(toOnnx(model));
export const run = async (model, feeds) => (await compile(model, { engine: "reference" })).run(feeds);
export const wave = (...shape) =>
  Tensor.from(
    Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => Math.sin(i)),
    shape,
  );
