#!/usr/bin/env node
/**
 * Starts `main.ts`, which the build turns into one script and compiles ahead of time. Node cannot start a module from
 * bytecode, and compiling would otherwise take much of a short run.
 */

// Importing these would also load every part of Node that they export lazily.
const { existsSync, readFileSync } = process.getBuiltinModule("node:fs");
const { createRequire } = process.getBuiltinModule("node:module");
const { fileURLToPath } = process.getBuiltinModule("node:url");
const { Script } = process.getBuiltinModule("node:vm");

function startFromBytecode(): void {
  const url = new URL("command/main.js", import.meta.url);
  // Bytecode suits only the Node that made it. Any other compiles the script, as does one with other V8 flags.
  const bytecode = new URL(`${process.version}-${process.platform}-${process.arch}.bytecode`, url);
  const script = new Script(readFileSync(url, "utf8"), {
    filename: fileURLToPath(url),
    cachedData: existsSync(bytecode) ? readFileSync(bytecode) : undefined,
  });
  script.runInThisContext()(createRequire(url), url.href);
}

// A plugin imports the library, and must meet the classes that the command uses. The script has copies of its own, so
// with plugins the command runs on the library's modules instead.
if (process.argv.some((argument) => /^--plugin(=|$)/.test(argument))) await import("./main.ts");
else startFromBytecode();
