/** Ops that look categories up in a table. */

import { quote } from "../../errors.ts";
import { isFloat, type Scalar } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { whenConstantNaN } from "../disputes.ts";
import { checkKeys, oncePerOp, optionalList, positionsOf, requiredList } from "../tables.ts";
import { domain } from "./scores.ts";

function fallbackOf(op: OpContext, { dtype }: Tensor): Scalar {
  const stated = optionalList(op, "default_tensor");
  if (stated) {
    if (stated.size !== 1 || stated.dtype !== dtype) op.fail(`default_tensor must be one ${dtype}, not ${stated}`);
    return stated.get();
  }
  if (dtype === "string") return op.string("default_string");
  return isFloat(dtype) ? (op.attribute("default_float", "float") ?? -0) : (op.attribute("default_int64", "int") ?? -1);
}

function mappingOf(op: OpContext, keys: Tensor, values: Tensor) {
  if (keys.size !== values.size) op.fail(`it has ${keys.size} keys, but ${values.size} values`);
  return { keys, values, positions: positionsOf(keys), fallback: fallbackOf(op, values) };
}

type LabelMapping = ReturnType<typeof mappingOf>;

const bothWays = (op: OpContext, a: Tensor, b: Tensor) => [mappingOf(op, a, b), mappingOf(op, b, a)];

/** Of the op's mappings, it uses the one whose keys have the input's type. */
function mapper(type: string, parse: (op: OpContext) => LabelMapping[]): Definition {
  const mappingsOf = oncePerOp(parse);
  const chosen = (op: OpContext) => {
    const mappings = mappingsOf(op);
    const dtype = op.dtype(0);
    const mapping = mappings.find(({ keys }) => keys.dtype === dtype);
    return mapping ?? op.fail(`its input is ${dtype}, but its keys are ${mappings[0].keys.dtype}`);
  };
  return {
    type,
    domain,
    axes: (op) => axisByAxis(op),
    dtypes: (op) => [chosen(op).values.dtype],
    infer: (op) => [op.shape(0)],
    evaluate(op) {
      const { positions, values, fallback } = chosen(op);
      const results = values.data;
      const lookUp = (key: Scalar) => {
        const position = positions.get(key);
        return position === undefined ? fallback : results[position];
      };
      return [op.result(Array.from<Scalar, Scalar>(op.tensor(0).data, lookUp))];
    },
  };
}

function labelMappings(op: OpContext): LabelMapping[] {
  if (op.version < 2) {
    const classes = requiredList(op, "classes_strings");
    return bothWays(op, classes, Tensor.from(range(classes.size), undefined, "int64"));
  }
  const [keys, values] = ["keys", "values"].map((role) =>
    requiredList(op, ...["floats", "int64s", "strings", "tensor"].map((spelling) => `${role}_${spelling}`)),
  );
  return [mappingOf(op, keys, values)];
}

export const categoriesOf = oncePerOp((op) => {
  const keys = requiredList(op, "cats_int64s", "cats_strings");
  return { keys, positions: positionsOf(keys) };
});

const oneHotEncoder: Definition = {
  type: "OneHotEncoder",
  domain,
  axes: (op) => axisByAxis(op),
  infer(op) {
    const { keys } = categoriesOf(op);
    checkKeys(op, keys);
    return [[...op.shape(0), keys.size]];
  },
  evaluate(op) {
    const { keys, positions } = categoriesOf(op);
    const x = op.tensor(0);
    const y = op.allocate();
    const given = x.data;
    const categories = x.cast(keys.dtype).data;
    const out = y.numbers();
    const mayBeUnknown = op.flag("zeros");
    for (let i = 0; i < x.size; i++) {
      // NaN and the infinities cast to 0, but are no category.
      const position = isFloat(x.dtype) && !Number.isFinite(given[i]) ? undefined : positions.get(categories[i]);
      if (position !== undefined) out[i * keys.size + position] = 1;
      else if (!mayBeUnknown) op.fail(`${quote(String(given[i]))} is not among its categories`);
    }
    return [y];
  },
};

export const encoders: Definition[] = [
  { ...mapper("LabelEncoder", labelMappings), disputed: whenConstantNaN },
  mapper("CategoryMapper", (op) => bothWays(op, requiredList(op, "cats_strings"), requiredList(op, "cats_int64s"))),
  oneHotEncoder,
];
