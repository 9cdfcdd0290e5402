/** The examples in the README and the manual, as a user of the built package runs them. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { loadNpy } from "../../src/index.ts";
import { BIN, fixture, node, ROOT, scratch } from "./process.js";

const textOf = (file) => readFileSync(join(ROOT, file), "utf8");
const blocks = (page, language) =>
  [...textOf(page).matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(([, code]) => code);
const commandsOf = (page) => blocks(page, "sh").flatMap((code) => code.match(/(?<=^tgc ).*/gm) ?? []);

/** A project that has tgc installed. */
function project(cwd = scratch()) {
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
  "docs/guides/editing.md",
  "docs/guides/gradients.md",
  "docs/guides/lint.md",
  "docs/guides/optimizing.md",
  "docs/guides/pictures.md",
])("the commands in %s succeed", (page) => {
  const lines = commandsOf(page);
  expect(lines).not.toEqual([]);
  const run = project();
  for (const line of lines) run(BIN, ...line.split(" "));
});

test.each([
  "README.md",
  "docs/guides/builder.md",
  "docs/guides/comparing.md",
  "docs/guides/editing.md",
  "docs/guides/gradients.md",
  "docs/reference/library.md",
  "docs/guides/onnxruntime.md",
  "docs/guides/lint.md",
  "docs/guides/optimizing.md",
  "docs/guides/plugins.md",
  "docs/guides/quantizing.md",
  "docs/guides/servers.md",
  "docs/guides/viewing.md",
])("the programs in %s print what their comments say", (page) => {
  const programs = blocks(page, "js");
  expect(programs).not.toEqual([]);
  const run = project();
  for (const code of programs) {
    const printed = run("--input-type=module", "--eval", code).trimEnd().split("\n");
    expect(printed).toEqual(code.match(/(?<=console\.log.*; \/\/ ).*/g));
  }
});

test("the first guide leads from an export to a server that reads a digit", async () => {
  const page = "docs/guides/getting-started.md";
  const cwd = scratch();
  const run = project(cwd);
  mkdirSync(join(cwd, "models"));
  writeFileSync(join(cwd, "models/tgc.config.json"), blocks(page, "json")[0]);
  writeFileSync(join(cwd, "server.mjs"), blocks(page, "js")[0]);
  const [analysis] = commandsOf(page).map((line) => run(BIN, ...line.split(" ")));
  for (const part of blocks(page, "text")[0].split("\n\n")) expect(analysis).toContain(part);

  const env = { ...process.env, PORT: "0" };
  const server = spawn(process.execPath, ["server.mjs"], { cwd, env, stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => server.kill());
  const [greeting] = await once(server.stdout, "data");
  const url = `http://127.0.0.1:${/\d+/.exec(greeting)[0]}`;
  const post = (pixels) => fetch(url, { method: "POST", body: JSON.stringify(pixels) });

  expect((await post([1, 2, 3])).status).toBe(400);
  const seven = await loadNpy(join(cwd, "fixtures/digits/seven.npy"));
  const probabilities = await (await post([...seven.data])).json();
  expect(probabilities[7]).toBeGreaterThan(0.9);
});

test("tgc/ort loads with require, and throws the library's errors", () => {
  const code = `require("tgc/ort").InferenceSession.create("absent.onnx")
    .catch((error) => console.log(error instanceof require("tgc").InputError))`;
  expect(project()("--eval", code)).toBe("true\n");
});
