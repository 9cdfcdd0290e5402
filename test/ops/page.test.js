/** Generates docs/reference/operators.md from the definitions. */
import { expect, test } from "vitest";
import { isPrimitive } from "../../src/ops/apply.ts";
import { DEFINITIONS, signatureRows } from "../../src/ops/registry.ts";

const REGENERATE = "npx vitest run test/ops/page.test.js -u";

const INTRODUCTION = `# Operators

These are the operators that tgc runs. A version is an opset of the domain in which the operator changed, and holds
until the next. [Where the standard is unclear](operator-choices.md) has the choices that tgc makes.

The form says how the operator is defined:

- **elementwise**: a formula, which the kernels fuse with its neighbours.
- **view**: the input's elements under another shape or other strides.
- **composition**: other operators, whose facts and kernels it shares.
- **reference code**: its own evaluation, which runs unless [a kernel](../internals/kernels.md) covers the case.

\`${REGENERATE}\` writes this page from the definitions.
`;

function formOf({ formula, reshape, view, compose }) {
  if (formula) return "elementwise";
  if (reshape || view) return "view";
  return compose ? "composition" : "reference code";
}

function row(definition) {
  const { domain = "", type } = definition;
  const versions = signatureRows({ domain, type }).map(([since]) => since);
  return [type, versions.join(", "), formOf(definition)];
}

/** Padded as the formatter wants it. */
function table(head, rows) {
  const widths = head.map((title, at) => Math.max(title.length, ...rows.map((cells) => cells[at].length)));
  return [head, widths.map((width) => "-".repeat(width)), ...rows]
    .map((cells) => `| ${cells.map((cell, at) => cell.padEnd(widths[at])).join(" | ")} |\n`)
    .join("");
}

function page() {
  const runnable = [...DEFINITIONS.values()].filter((definition) => isPrimitive(definition) || definition.compose);
  const domainOf = ({ domain }) => domain || "ai.onnx";
  const sections = [...new Set(runnable.map(domainOf))].sort().map((domain) => {
    const rows = runnable.filter((definition) => domainOf(definition) === domain).map(row);
    return `## ${domain}\n\n${table(["Operator", "Versions", "Form"], rows.sort())}`;
  });
  return [INTRODUCTION, ...sections].join("\n");
}

test(`docs/reference/operators.md is current (\`${REGENERATE}\` rewrites it)`, () =>
  expect(page()).toMatchFileSnapshot("../../docs/reference/operators.md"));
