/** Writes src/builder/operators.ts from the signature table. With `--print` it prints the file instead. */
import { readFileSync, writeFileSync } from "node:fs";

const path = (name) => new URL(`../src/${name}`, import.meta.url);
const { operators } = JSON.parse(readFileSync(path("ops/signatures.json"), "utf8"));
const baseOpsets = JSON.parse(readFileSync(path("builder/base-opsets.json"), "utf8"));

/** `constant` stands for the first, and ONNX has replaced the others by Resize and ScatterElements. */
const LEFT_OUT = ["Constant", "Upsample", "Scatter"];

const ATTRIBUTE_TYPES = {
  int: "Int | boolean",
  float: "number",
  string: "string",
  tensor: "Tensor",
  graph: "Model",
  type_proto: "DeclaredType",
  ints: "readonly Int[]",
  floats: "readonly number[]",
  strings: "readonly string[]",
};

/** MatMul is matMul, LSTM is lstm, and RMSNormalization is rmsNormalization. */
function functionName(type) {
  const name = type.replace(/^[A-Z]+(?![a-z])|^[A-Z]/, (start) => start.toLowerCase());
  return name === "if" ? "if_" : name;
}

const slotsOf = (list) => Array.from(list.matchAll(/(\S+?):[^\s?*]+([?*]?)/g), ([, name, mark]) => ({ name, mark }));

function attribute([name, spec]) {
  const [kind] = [spec].flat();
  const type =
    /^to$|dtype$/.test(name) && kind.startsWith("int") ? "DType | number" : ATTRIBUTE_TYPES[kind.replace("!", "")];
  return `${name}${kind.endsWith("!") ? "" : "?"}: ${type}`;
}

function input({ name, mark }) {
  return mark === "*" ? `...${name}: Operand[]` : `${name}: Operand${mark ? " | undefined" : ""}`;
}

function result(outputs) {
  const count = outputs.filter(({ mark }) => !mark).length || outputs.length;
  if (outputs[0].mark === "*") return "Expression[]";
  return count === 1
    ? "Expression"
    : `[${outputs
        .slice(0, count)
        .map(({ name }) => `${name}: Expression`)
        .join(", ")}]`;
}

function declaration([name, rows]) {
  const [, domain = "", type] = name.match(/^(?:(.*)\.)?(.*)$/);
  if (!(domain in baseOpsets) || LEFT_OUT.includes(type)) return [];
  const version = Math.max(baseOpsets[domain], rows[0][0]);
  const [, inputList, outputList, attributes] = rows.findLast(([since]) => since <= version);
  const inputs = slotsOf(inputList);
  const needed = inputs.findLastIndex(({ mark }) => mark !== "?") + 1;
  const byName = inputs.slice(needed).map(({ name }) => `${name}?: Operand`);
  const options = [...Object.entries(attributes).map(attribute), ...byName];
  const types = [
    `[${inputs.slice(0, needed).map(input).join(", ")}]`,
    `[${inputs.slice(needed).map(input).join(", ")}]`,
    options.length > 0 ? `{ ${options.join("; ")} }` : "{ outputs?: number }",
    result(slotsOf(outputList)),
  ];
  return `export const ${functionName(type)}: Operator<${types.join(", ")}> = operator("${name}", ${version});`;
}

const file = `// biome-ignore-all format: one operator a line
// biome-ignore-all lint/suspicious/noShadowRestrictedNames: the names are ONNX's
/** Every operator as a function. \`node scripts/operators.mjs\` writes this file from the signature table. */
import type { DeclaredType } from "../graph/declared.ts";
import type { Model } from "../graph/model.ts";
import type { Int } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Expression } from "./expression.ts";
import { type Operand, type Operator, operator } from "./operator.ts";

${Object.entries(operators).flatMap(declaration).join("\n")}
`;

if (process.argv.includes("--print")) process.stdout.write(file);
else writeFileSync(path("builder/operators.ts"), file);
