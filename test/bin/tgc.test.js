import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BIN, DIGITS, fixture, node, ROOT, refusal, tgc } from "./process.js";

/** Runs the command after some code that changes its surroundings. */
const after = (code, args, env) =>
  node(["--import", `data:text/javascript,${code}`, BIN, ...args], { env: { TERM: "xterm", ...env } });

test("--version prints the package's version", () => {
  const { version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  expect(tgc("--version")).toMatchObject({ status: 0, stdout: `${version}\n`, stderr: "" });
});

test.each([
  ["the Node that built it starts the command from bytecode", "", {}, "false"],
  ["other V8 flags refuse the bytecode", "", { NODE_OPTIONS: "--stack-trace-limit=7" }, "true"],
  [
    "another Node leaves the bytecode unread",
    'Object.defineProperty(process, "version", { value: "v1" })',
    {},
    "undefined",
  ],
])("%s", (_, change, env, isRejected) => {
  const spy = `const vm = process.getBuiltinModule("vm");
    vm.Script = class extends vm.Script {
      constructor(...args) { process.stderr.write(String(super(...args).cachedDataRejected)); }
    };`;
  const { stdout } = tgc("analyse", DIGITS);
  expect(after(spy + change, ["analyse", DIGITS], env)).toMatchObject({ status: 0, stdout, stderr: isRejected });
});

test("each command is listed once, and its help has an example", () => {
  const names = [...tgc("--help").stdout.matchAll(/^ {2}(\w+)\S* \[options\]/gm)].map(([, name]) => name);
  expect(names).toEqual([
    "analyse",
    "view",
    "optimize",
    "quantize",
    "lint",
    "verify",
    "diff",
    "reduce",
    "run",
    "test",
    "bench",
    "prepare",
    "compile",
    "grad",
    "convert",
    "merge",
    "stream",
    "shim",
  ]);
  for (const name of names) expect(tgc(name, "--help").stdout).toContain(`Examples:\n  tgc ${name} `);
});

test.each([
  [[], "Usage: tgc"],
  [["optimise", DIGITS], "Did you mean optimize?"],
  [["analyse", DIGITS, "--fact"], "Did you mean --facts?"],
  [["analyse"], "missing required argument"],
  [["analyse", DIGITS, DIGITS], "too many arguments"],
  [["convert", DIGITS], "--output"],
  [["analyse", "absent.onnx"], "absent.onnx"],
  [["run", fixture("faulty/matmul_inner_dim.onnx"), "--json"], "(MatMul)"],
])("exits with 2 and says why: %#", (args, message) => {
  expect(refusal(...args)).toContain(message);
});

test("a bug exits with 3 and shows its stack", () => {
  const { status, stderr } = after("process.stdout.write = () => null.boom", ["analyse", DIGITS]);
  expect(status).toBe(3);
  expect(stderr).toMatch(/bug in tgc.*\nTypeError.*\n\s+at /);
});

test("colour appears only on a terminal, and not with NO_COLOR or in JSON", () => {
  const coloured = (...args) => after(...args).stdout.includes("\x1b[");
  const terminal = "process.stdout.isTTY = true";
  expect(coloured(terminal, ["analyse", DIGITS])).toBe(true);
  expect(coloured(terminal, ["analyse", DIGITS], { NO_COLOR: "1" })).toBe(false);
  expect(coloured(terminal, ["analyse", DIGITS, "--json"])).toBe(false);
  expect(coloured("", ["analyse", DIGITS])).toBe(false);
});

test("a closed pipe ends quietly", async () => {
  const child = spawn(process.execPath, [BIN, "analyse", DIGITS, "--facts"]);
  child.stdout.destroy();
  const [errors, [status]] = await Promise.all([child.stderr.toArray(), once(child, "close")]);
  expect({ status, errors }).toEqual({ status: 0, errors: [] });
});
