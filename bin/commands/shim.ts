import { relative, sep } from "node:path";
import { Command } from "commander";
import { host } from "#host";
import ownManifest from "../../package.json" with { type: "json" };
import { InputError, quote } from "../../src/errors.ts";
import { report } from "../terminal.ts";

const NAME = "onnxruntime-shim";
const REPLACED = ["onnxruntime-node", "onnxruntime-web"];

/** Libraries find tgc as a backend, and its `Tensor` class, only in the copy of this package that tgc uses. */
const COMMON = "onnxruntime-common";

const ENTRY = { types: "./index.d.ts", import: "./index.mjs", default: "./index.js" };
const MANIFEST = {
  name: NAME,
  version: "1.0.0",
  description: "Stands in for onnxruntime-node and onnxruntime-web, and runs models on tgc",
  private: true,
  exports: { ".": ENTRY, "./package.json": "./package.json", "./*": ENTRY },
};
const REEXPORTS = 'export * from "tgc/ort";\nexport { default } from "tgc/ort";\n';

const FILES = new Map([
  ["package.json", `${JSON.stringify(MANIFEST, null, 2)}\n`],
  ["index.js", 'module.exports = require("tgc/ort");\n'],
  ["index.mjs", REEXPORTS],
  ["index.d.ts", REEXPORTS],
]);

/** A folder of the user's own may well have a package.json or an index.js. */
function requireFree(folder: string): void {
  const taken = [...FILES.keys()].find((name) => host.stat(host.join(folder, name)));
  if (!taken) return;
  const manifest = taken === "package.json" ? host.peek(host.join(folder, taken)) : undefined;
  if (new TextDecoder().decode(manifest).includes(MANIFEST.description)) return;
  throw new InputError(`${quote(folder)} already has its own ${taken}: name a new folder for the shim`);
}

export const command = new Command("shim")
  .description("write a package that replaces onnxruntime-node and onnxruntime-web in a project")
  .argument("[folder]", "where to write it, inside the project", NAME)
  .option("--json", "print the result as JSON")
  .addHelpText("after", "\nExamples:\n  tgc shim vendor/onnxruntime")
  .action(async (folder: string, options: { json?: boolean }) => {
    requireFree(folder);
    await host.writeFiles(
      Array.from(FILES, ([name, text]) => ({
        path: host.join(folder, name),
        chunks: [new TextEncoder().encode(text)],
      })),
    );
    const spec = `file:${relative(".", folder).replaceAll(sep, "/")}`;
    const dependencies = {
      [COMMON]: ownManifest.dependencies[COMMON],
      ...Object.fromEntries(REPLACED.map((name) => [name, spec])),
    };
    const overrides = Object.fromEntries(Object.keys(dependencies).map((name) => [name, `$${name}`]));
    const fields = { dependencies, overrides };
    const lines = JSON.stringify(fields, null, 2).slice(2, -2);
    report(
      options,
      () => ({ folder, ...fields }),
      () => `Wrote ${quote(folder)}. Add these lines to package.json, keep tgc there, and run npm install.\n\n${lines}`,
    );
  });
