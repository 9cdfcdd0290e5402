/** A model with weights that a session needs only later, as they are in the branches of an If. */
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { put, putIf, rawModel } from "./nesting.js";
import { seededTensor } from "./tensors.js";

/** With `byData`, the branch depends on the values of `flag`. As their widths differ, each is then compiled by itself. */
export function branching({ seed = 1, byData = false, weightOf = Weight.of } = {}) {
  const branch = (offset) => (body, x) => {
    const weight = (name, shape) => body.addConstant(name, weightOf(seededTensor(shape, { seed: seed + offset })));
    const width = 300 + offset;
    const product = put(body, "product", "MatMul", x, weight(`w${offset}`, [40, width]));
    return put(body, "sum", "Add", product, weight(`b${offset}`, [width]));
  };
  return rawModel(
    { x: ["n", 40], flag: Fact.tensor("bool", []) },
    (model, x, flag) => {
      const condition = byData ? put(model, "same", "Not", put(model, "not", "IsNaN", ratio(model, flag))) : flag;
      return putIf(model, condition, [x], branch(0), branch(10));
    },
    { opsets: [] },
  );
}

/** NaN if the flag is false. */
function ratio(model, flag) {
  const [one, zero] = [1, 0].map((value) => model.addConstant(`c${value}`, Tensor.scalar(value)));
  const number = put(model, "number", "Where", flag, one, zero);
  return put(model, "ratio", "Div", number, number);
}

export const feedsFor = (flag, rows = 2) => ({ x: seededTensor([rows, 40]), flag: Tensor.scalar(flag) });
