/** Writes docs/reference/rules.md from the rules' definitions. With `--print` it prints the page instead. Build first. */
import { writeFileSync } from "node:fs";
import { listRules } from "../dist/index.js";

const code = (text) => `\`${text.replaceAll("|", "\\|")}\``;

const rows = [
  ["Rule", "Kind", "Equation"],
  ...listRules().map(({ name, exact, equation }) => [
    code(name),
    exact ? "exact" : "rounding",
    equation ? code(equation) : "",
  ]),
];
const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
const line = (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`;
const [head, ...body] = rows.map(line);

const page = `# Rules

These are the rules of \`tgc optimize\`, in the order in which they first run. See [optimising](../guides/optimizing.md) for how to
choose among them. \`npm run docs:rules\` writes this page from their definitions.

${[head, line(widths.map((width) => "-".repeat(width))), ...body].join("\n")}
`;

if (process.argv.includes("--print")) process.stdout.write(page);
else writeFileSync(new URL("../docs/reference/rules.md", import.meta.url), page);
