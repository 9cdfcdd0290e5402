import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join, posix } from "node:path";
import { expect, test } from "vitest";

/** A folder imports only from the rows above its own. */
const ROWS = [
  ["src/errors.ts"],
  ["src/suggest.ts", "src/limits.ts", "src/progress.ts", "src/interruption.ts"],
  ["src/options.ts"],
  ["src/host"],
  ["src/tensor"],
  ["src/dims"],
  ["src/graph"],
  ["src/ops"],
  ["src/analysis"],
  ["src/interpreter"],
  ["src/rewrite"],
  ["passes"],
  ["src/formats"],
  ["src/plan"],
  ["src/lower", "src/backends/cpu", "src/backends/webgpu"],
  ["src/runtime"],
  ["src/verify"],
  ["src/surgery"],
  ["src/lint", "src/grad", "src/standalone", "src/quantize"],
  ["src/tasks"],
  ["src/builder", "src/plugins"],
  ["src/report"],
  ["src/viewer"],
  ["src/index.ts", "src/ort"],
  ["src/worker.ts"],
  ["bin"],
];

const ROOT = join(import.meta.dirname, "..");

const folderOf = (path) => ROWS.flat().find((folder) => path === folder || path.startsWith(`${folder}/`));
const rowOf = (path) => ROWS.findIndex((row) => row.includes(folderOf(path)));

/** Why a file may not import something, if it may not. */
function fault(file, specifier) {
  if (isBuiltin(specifier)) return ["src/host", "bin"].includes(folderOf(file)) ? undefined : "it belongs to Node";
  if (!specifier.startsWith(".")) return undefined;
  const target = posix.join(posix.dirname(file), specifier);
  if (target === "package.json" || folderOf(target) === folderOf(file)) return undefined;
  return rowOf(target) >= 0 && rowOf(target) < rowOf(file) ? undefined : "it is not in a row above";
}

const importsIn = (text) => Array.from(text.matchAll(/(?:\bfrom |^import |\bimport\()"([^"]+)"/gm), ([, name]) => name);

const sources = ["src", "passes", "bin"]
  .filter((top) => readdirSync(ROOT).includes(top))
  .flatMap((top) =>
    readdirSync(join(ROOT, top), { recursive: true }).map((path) => posix.join(top, ...path.split("\\"))),
  )
  .filter((path) => /\.[jt]s$/.test(path));

test("every source file is in a row", () => {
  expect(sources).toContain("src/graph/model.ts");
  expect(sources.filter((file) => rowOf(file) < 0)).toEqual([]);
});

test("imports only run upwards, and only the host and the command use Node", () => {
  const faults = sources.flatMap((file) =>
    importsIn(readFileSync(join(ROOT, file), "utf8"))
      .filter((specifier) => fault(file, specifier))
      .map((specifier) => `${file} imports ${specifier}, but ${fault(file, specifier)}`),
  );
  expect(faults).toEqual([]);
});

/** The files that a file loads when it is loaded: not those of `import type`, nor those that it loads on demand. */
const valueImportsOf = (file, text) =>
  Array.from(text.matchAll(/^(?:import|export) (?!type\b)(?:[^;"]* from )?"(\.[^"]+)"/gm), ([, specifier]) =>
    posix.join(posix.dirname(file), specifier),
  );

/** A cycle for each import that closes one, given the text of each file. */
function cyclesIn(texts) {
  const cycles = [];
  const seen = new Set();
  function visit(file, path) {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(" → "));
    if (seen.has(file)) return;
    seen.add(file);
    for (const next of valueImportsOf(file, texts.get(file) ?? "")) visit(next, [...path, file]);
  }
  for (const file of texts.keys()) visit(file, []);
  return cycles;
}

test("no file imports a value from one that depends on it", () => {
  expect(cyclesIn(new Map(sources.map((file) => [file, readFileSync(join(ROOT, file), "utf8")])))).toEqual([]);
});

test("the check of cycles follows values, and not types", () => {
  const endingIn = (text) =>
    new Map([
      ["x/a.ts", 'import {\n  type B,\n  b,\n} from "./b.ts";'],
      ["x/b.ts", 'export * from "../y/c.ts";'],
      ["y/c.ts", text],
    ]);
  expect(cyclesIn(endingIn('import "../x/a.ts";'))).toEqual(["x/a.ts → x/b.ts → y/c.ts → x/a.ts"]);
  expect(cyclesIn(endingIn('import type { A } from "../x/a.ts";'))).toEqual([]);
});

test("the check sees each way to break the rule", () => {
  const text =
    'import "../ops/a.ts";\nexport { b } from "node:fs";\nawait import("path");\nimport c from "../dims/c.ts";';
  expect(importsIn(text).filter((name) => fault("src/graph/x.ts", name))).toEqual(["../ops/a.ts", "node:fs", "path"]);
  expect(fault("src/lint/x.ts", "../grad/y.ts")).toBeDefined();
});
