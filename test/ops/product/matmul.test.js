import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { forEachIndex, range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { matMulPairs, seededTensor } from "../../support/tensors.js";

const square = Tensor.from([1, 2, 3, 4], [2, 2]);
const vector = Tensor.from([1, 10]);

describe("MatMul", () => {
  test.each(["float32", "int64"])("sums products of %s, over batches that broadcast", (dtype) => {
    fc.assert(
      fc.property(matMulPairs({ dtype }), ([a, b]) => {
        const [y] = runOp("MatMul", [a, b]);
        const [left, right] = [a, b].map((x) => x.broadcastTo([...y.shape.slice(0, -2), ...x.shape.slice(-2)]));
        const sums = [];
        forEachIndex(y.shape, (index) => {
          const term = (p) => left.get(...index.with(-1, p)) * right.get(...index.with(-2, p));
          sums.push(range(a.shape.at(-1)).reduce((sum, p) => sum + Number(term(p)), 0));
        });
        assertClose(y, Tensor.from(sums, y.shape, dtype));
      }),
    );
  });

  test.each([
    [vector, square, [31, 42], [2]],
    [square, vector, [21, 43], [2]],
    [vector, vector, [101], []],
    [vector, square.reshape([2, 2, 1]), [21, 43], [2, 1]],
  ])("drops a vector's axis: %s × %s", (a, b, values, shape) => {
    assertClose(runOp("MatMul", [a, b])[0], Tensor.from(values, shape));
  });

  test.each([
    ["int64", [2n ** 60n + 1n, 1n], [3n, 4n], 3n * 2n ** 60n + 7n],
    ["uint64", [2n ** 63n + 1n, 1n], [1n, 1n], 2n ** 63n + 2n],
    ["int32", [2 ** 31 - 1, 1], [2 ** 31 - 1, 4], 5],
  ])("is exact in %s", (dtype, a, b, sum) => {
    expect(runOp("MatMul", [Tensor.from(a, [2], dtype), Tensor.from(b, [2], dtype)])[0].get()).toBe(sum);
  });

  test("refuses operands that do not fit", () => {
    expect(() => runOp("MatMul", [square, seededTensor([3, 2])])).toThrow("A has 2 columns, but B has 3 rows");
    expect(() => runOp("MatMul", [square, Tensor.scalar(1)])).toThrow("scalar");
  });
});

describe("Gemm", () => {
  test.each([
    [{}, undefined, [7, 10, 15, 22]],
    [{ transA: 1 }, vector, [11, 24, 15, 30]],
    [{ transB: 1, alpha: 2, beta: -1 }, vector.reshape([2, 1]), [9, 21, 12, 40]],
    [{ beta: 0 }, Tensor.scalar(Number.NaN), [7, 10, 15, 22]],
  ])("%j", (parameters, c, values) => {
    assertClose(runOp("Gemm", [square, square, c], parameters)[0], Tensor.from(values, [2, 2]));
  });

  test("is exact in int64", () => {
    const [a, b] = [2n ** 55n + 1n, 3n].map((value) => Tensor.from([value], [1, 1]));
    expect(runOp("Gemm", [a, b, b], { alpha: 2 })[0].get()).toBe(6n * 2n ** 55n + 9n);
  });

  test("C may not grow the result", () => {
    expect(() => runOp("Gemm", [vector.reshape([1, 2]), square, square])).toThrow("does not broadcast to [1, 2]");
  });
});
