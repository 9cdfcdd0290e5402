/** The examples in the README and the manual, as a user of the built package runs them. */
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BIN, fixture, node, ROOT, scratch } from "./process.js";

const textOf = (file) => readFileSync(join(ROOT, file), "utf8");
const blocks = (page, language) =>
  [...textOf(page).matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(([, code]) => code);

/** A project that has tgc installed. */
function project() {
  const cwd = scratch();
  cpSync(fixture("digits"), join(cwd, "fixtures/digits"), { recursive: true });
  cpSync(join(ROOT, "examples/plugin"), join(cwd, "examples/plugin"), { recursive: true });
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/tgc"), "junction");
  return (...args) => {
    const { status, stdout, stderr } = node(args, { cwd });
    expect(status, `${args.join(" ")}\n${stderr}`).toBe(0);
    return stdout;
  };
}

test("the demo analyses, optimises and runs", () => {
  const { demo } = JSON.parse(textOf("package.json")).scripts;
  const commands = [...demo.matchAll(/node dist\/tgc\.js ([^&]+)/g)].map(([, line]) => line.trim().split(" "));
  expect(commands.map(([name]) => name)).toEqual(["analyse", "optimize", "run"]);
  const run = project();
  expect(commands.map((args) => run(BIN, ...args)).at(-1)).toContain("probabilities: float32[1, 10]");
});

test.each([
  "README.md",
  "docs/reference/command.md",
  "docs/guides/gradients.md",
  "docs/guides/lint.md",
  "docs/guides/optimizing.md",
  "docs/guides/pictures.md",
])("the commands in %s succeed", (page) => {
  const lines = blocks(page, "sh").flatMap((code) => code.match(/(?<=^tgc ).*/gm) ?? []);
  expect(lines).not.toEqual([]);
  const run = project();
  for (const line of lines) run(BIN, ...line.split(" "));
});

test.each([
  "README.md",
  "docs/guides/builder.md",
  "docs/guides/gradients.md",
  "docs/reference/library.md",
  "docs/guides/onnxruntime.md",
  "docs/guides/lint.md",
  "docs/guides/optimizing.md",
  "docs/guides/plugins.md",
])("the programs in %s print what their comments say", (page) => {
  const programs = blocks(page, "js");
  expect(programs).not.toEqual([]);
  const run = project();
  for (const code of programs) {
    const printed = run("--input-type=module", "--eval", code).trimEnd().split("\n");
    expect(printed).toEqual(code.match(/(?<=console\.log.*; \/\/ ).*/g));
  }
});

test("tgc/ort loads with require, and throws the library's errors", () => {
  const code = `require("tgc/ort").InferenceSession.create("absent.onnx")
    .catch((error) => console.log(error instanceof require("tgc").InputError))`;
  expect(project()("--eval", code)).toBe("true\n");
});
