/** Attributes and small weights as text. A saved page must not give away the values that a model has learnt. */
import { type Attribute, isOp, isStructural, type Op } from "../../graph/op.ts";
import { TYPE_ATTRIBUTES } from "../../ops/signature.ts";
import { plural } from "../../report/text.ts";
import { describeAttribute, describeWeight } from "../../surgery/diff/describe.ts";
import { dtypeOfCode } from "../../tensor/dtype.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { AttributeData } from "../protocol.ts";

const MAX_CHARACTERS = 300;

/** Longer text may be data, such as a vocabulary or a compiled graph. */
const MAX_SETTING_CHARACTERS = 64;

/** The most integers that are taken for a setting, such as the pads of a Pad. */
const MAX_SETTING_INTEGERS = 16;

export const shortened = (text: string): string =>
  text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}… (${plural(text.length, "character")})` : text;

export const typeOfWeight = ({ dtype, shape }: Weight): string => `${dtype}[${shape.join(", ")}]`;

/** The values of a weight, if they are few. */
export function previewOf(weight: Weight): string | undefined {
  return shortened(describeWeight(weight).slice(`${typeOfWeight(weight)} = `.length)) || undefined;
}

/** Whether an attribute only says how its op is to work. Any other may hold weights. */
function isSetting(op: Op, { kind, value }: Attribute): boolean {
  if (isOp(op, "Constant")) return false;
  if (kind === "int") return true;
  if (kind === "string") return value.length <= MAX_SETTING_CHARACTERS;
  // The ops of classical machine learning keep all that they have learnt in attributes.
  if (op.domain === "ai.onnx.ml") return false;
  return kind === "float" || (kind === "ints" && value.length <= MAX_SETTING_INTEGERS);
}

function textOf(op: Op, name: string, attribute: Attribute, showsWeights: boolean): string | undefined {
  const { kind, value } = attribute;
  const showsValue = showsWeights || isSetting(op, attribute);
  switch (kind) {
    case "graph":
    case "graphs":
      return undefined;
    case "reference":
      return `the caller's ${value.name}`;
    case "bytes":
      return plural(
        value.items.reduce((sum, { length }) => sum + length, 0),
        "byte",
      );
    case "type_proto":
      return [value.kind, value.dtype ?? value.element?.dtype].filter(Boolean).join(" of ") || "a type";
    case "type_protos":
      return plural(value.length, "type");
    case "tensor":
    case "sparse_tensor":
      return showsValue ? describeWeight(value.weight) : typeOfWeight(value.weight);
    case "tensors":
    case "sparse_tensors":
      return plural(value.length, "tensor");
    case "ints":
    case "floats":
    case "strings":
      return showsValue ? describeAttribute(value) : `${plural(value.length, kind.slice(0, -1))}, not saved`;
    default: {
      if (!showsValue) return "not saved";
      const type = kind === "int" && TYPE_ATTRIBUTES.includes(name) && dtypeOfCode(Number(value));
      return type ? `${value} (${type})` : describeAttribute(value);
    }
  }
}

export function attributesOf(op: Op, showsWeights: boolean): AttributeData[] {
  if (isStructural(op)) return [];
  return [...op.attributes].flatMap(([name, attribute]) => {
    const text = textOf(op, name, attribute, showsWeights);
    return text === undefined ? [] : [{ name, text: shortened(text) }];
  });
}
