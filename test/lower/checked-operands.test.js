/** Ops whose kernels have to refuse some of their data. */
import fc from "fast-check";
import { test } from "vitest";
import { integerRange } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

const between = (min, max) => fc.integer({ min, max });
const list = (item, length) => fc.array(item, { minLength: length, maxLength: length });
const holds = (numRuns, ...terms) => fc.assert(fc.asyncProperty(settings, ...terms), { numRuns, seed: 14 });

test("Div and Mod of integers equal the reference for any divisor, and refuse 0", () => {
  const operands = fc.constantFrom("int64", "int64", "int32", "int8", "uint32").chain((dtype) => {
    const value = fc.constantFrom(...integerRange(dtype), -1, -1, -7, -3, 1, 2, 3, 7, 12, 100, 0);
    const tensor = (shape) => list(value, shape[0] * shape[1]).map((values) => Tensor.from(values, shape, dtype));
    const divisor = fc.constantFrom([1, 1], [1, 3]).chain(tensor);
    return fc.tuple(
      between(0, 3).chain((rows) => tensor([rows, 3])),
      divisor,
    );
  });
  const ops = fc.constantFrom(["Div", {}], ["Mod", { fmod: 0 }], ["Mod", { fmod: 1 }]);
  return holds(40, ops, operands, fc.boolean(), (setting, [type, parameters], [x, by], isFed) =>
    expectOnKernels(setting, type, [fed(x), isFed ? fed(by) : by], parameters),
  );
});

test("ReverseSequence equals the reference, and refuses a length that is out of range", () =>
  holds(
    25,
    between(0, 5),
    fc.array(between(-1, 5), { maxLength: 3 }),
    fc.nat(1),
    fc.nat(2),
    (setting, steps, lengths, time, rank) => {
      // A call whose result is empty at every run is dropped, and its checks with it.
      fc.pre(setting.symbolic || steps > 0);
      const sizes = time === 0 ? [steps, lengths.length] : [lengths.length, steps];
      const inputs = [seededTensor([...sizes, ...[5, 2].slice(0, rank)]), Tensor.from(lengths, undefined, "int64")];
      return expectOnKernels(
        setting,
        "ReverseSequence",
        inputs.map((tensor) => fed(tensor)),
        { time_axis: time, batch_axis: 1 - time },
      );
    },
  ));
