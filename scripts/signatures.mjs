// Writes src/ops/signatures.json from a dump of ONNX's operator schemas, which has one JSON object a line.
//   node scripts/signatures.mjs operator-signatures.jsonl
import { readFileSync, writeFileSync } from "node:fs";

const RENAMED = { float: "float32", double: "float64" };
const typeName = (text) =>
  text
    .replace(/\s/g, "")
    .replace(/\b(float|double)\b/g, (name) => RENAMED[name])
    .replace(/\bfloat([48])e/g, "float$1_e")
    .replace("float4_e2m1", "float4_e2m1fn")
    .replace("float8_e8m0", "float8_e8m0fnu")
    .replace(/\btensor\((\w+)\)/, "$1");

const typeSets = [];
function typeSet(types) {
  const text = types.map(typeName).join(" ");
  return typeSets.includes(text) ? typeSets.indexOf(text) : typeSets.push(text) - 1;
}

const MARKS = { single: "", optional: "?", variadic: "*" };
const slots = (list) => list.map(({ name, type, option }) => `${name}:${typeName(type)}${MARKS[option]}`).join(" ");
const attribute = (spec) =>
  spec.default === null ? spec.type + (spec.required ? "!" : "") : [spec.type, spec.default];
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v)]));

const operators = new Map();
for (const line of readFileSync(process.argv[2], "utf8").trim().split("\n")) {
  const { domain, op, since, inputs, outputs, attributes, types } = JSON.parse(line);
  const name = domain ? `${domain}.${op}` : op;
  const row = [since, slots(inputs), slots(outputs), mapValues(attributes, attribute), mapValues(types, typeSet)];
  operators.set(name, [...(operators.get(name) ?? []), row]);
}

const lines = [...operators].map(([name, rows]) => `"${name}":${JSON.stringify(rows.sort((a, b) => a[0] - b[0]))}`);
const sets = typeSets.map((set) => JSON.stringify(set));
writeFileSync(
  new URL("../src/ops/signatures.json", import.meta.url),
  `{"typeSets":[\n${sets.join(",\n")}\n],"operators":{\n${lines.join(",\n")}\n}}\n`,
);
