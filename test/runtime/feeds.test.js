/** A run does not change a feed, and its results share no memory with one, whatever class of array holds it. */
import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";

class SharingFloats extends Float32Array {
  slice(...range) {
    return this.subarray(...range);
  }
}

const ints = (values, shape) => Tensor.from(values, shape, "int64");

describe.each(ENGINES)("on the %s engine", (engine) => {
  test.each([
    ["a Buffer", "uint8", () => Buffer.from([1, 2, 3])],
    ["a subclass whose slices share its memory", "float32", () => SharingFloats.of(1, 2, 3)],
  ])("%s stays as it is", async (_, dtype, make) => {
    const model = buildModel({ x: Fact.tensor(dtype, [3, 1]) }, (g, { x }) => [
      g.op("ReverseSequence", [x, ints([3])]),
      g.op("ScatterND", [x, ints([0, 0], [1, 2]), Tensor.from([9], [1], dtype)]),
      g.op("Identity", [x]),
    ]);
    const session = await compile(model, { engine });
    for (const wrap of [(data) => Tensor.from(data, [3, 1]), (data) => new Tensor(dtype, [3, 1], data)]) {
      const data = make();
      const results = await session.run({ x: wrap(data) });
      expect([...data]).toEqual([1, 2, 3]);
      data.fill(0);
      expect(Object.values(results).map((result) => result.data.join())).toEqual(["3,2,1", "9,2,3", "1,2,3"]);
    }
  });
});
