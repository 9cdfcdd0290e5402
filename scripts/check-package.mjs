/** Installs the package from its tarball and from the last commit's git URL, in new projects, and uses all of it. */
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), "tgc-package-"));

const MAX_BYTES = 15e6;
const TSC = join(root, "node_modules/.bin/tsc");

const run = (cwd, program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8" }).trim();
const NPM_FLAGS = ["--prefer-offline", "--no-audit", "--loglevel=error", "--allow-git=all"];
const npm = (cwd, ...args) => run(cwd, "npm", ...args, ...NPM_FLAGS);
const writeManifest = (folder, manifest) => writeFileSync(join(folder, "package.json"), JSON.stringify(manifest));

const bytesIn = (folder) =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .reduce((sum, { parentPath, name }) => sum + statSync(join(parentPath, name)).size, 0);

/** A project for Node may have no types of the DOM or of WebGPU. Only onnxruntime-common's declarations may need those. */
function checkTypesWithoutDom(cwd) {
  const forNode = ["--lib", "es2023", "--types", "node", "--typeRoots", join(root, "node_modules/@types")];
  const args = ["--noEmit", "--strict", "--module", "nodenext", ...forNode, "all.mts"];
  const lines = spawnSync(TSC, args, { cwd, encoding: "utf8" }).stdout.split("\n");
  const errors = lines.filter((line) => line.includes("error TS") && !line.includes("onnxruntime-common/"));
  assert.deepEqual(errors, []);
}

function checkInstall(name, spec) {
  const cwd = join(scratch, name);
  cpSync(join(root, "scripts/consumer"), cwd, { recursive: true });
  cpSync(join(root, "fixtures/digits"), cwd, { recursive: true });
  writeManifest(cwd, { dependencies: { tgc: spec } });
  npm(cwd, "install");
  const bytes = bytesIn(join(cwd, "node_modules"));
  assert.ok(bytes < MAX_BYTES, `the install takes ${bytes} bytes`);

  const { exports } = JSON.parse(readFileSync(join(cwd, "node_modules/tgc/package.json"), "utf8"));
  for (const file of JSON.stringify(exports).match(/(?<=:")\.\/[^"]+/g)) statSync(join(cwd, "node_modules/tgc", file));

  const tgc = (...args) => run(cwd, join(cwd, "node_modules/.bin/tgc"), ...args);
  assert.match(tgc("--help"), /Examples:/);
  tgc("optimize", "model.onnx");
  assert.match(tgc("run", "model.opt.onnx", "--input", "seven.npy", "--output", "out.npz"), /float32\[1, 10\]/);
  statSync(join(cwd, "node_modules/tgc/LICENSE"));

  cpSync(join(root, "examples/plugin"), cwd, { recursive: true });
  assert.match(tgc("run", "model.json", "--random", "--plugin", "acme.mjs"), /smooth: float32/);

  // The compiler checks tgc's declarations too, with none of the packages that tgc was built with.
  const entries = Object.keys(exports).filter((path) => !path.endsWith(".json"));
  writeFileSync(join(cwd, "all.mts"), entries.map((path) => `import "tgc${path.slice(1)}";`).join("\n"));
  const sources = ["all.mts", "import.mts", "require.cts"];
  run(cwd, TSC, "--strict", "--module", "nodenext", ...sources);
  checkTypesWithoutDom(cwd);
  // Only a worker may import tgc/worker, which then waits for messages.
  const importAll = JSON.stringify('import("./all.mjs").then(() => process.exit())');
  run(cwd, "node", "--eval", `new worker_threads.Worker(${importAll}, { eval: true, execArgv: [] })`);
  for (const program of ["import.mjs", "require.cjs"]) assert.equal(run(cwd, "node", program), "1,10");
  assert.equal(run(cwd, "node", "--import", "tgc/register", "client/index.cjs"), "1,10");

  // The client asks for versions that do not exist, so the install works only if the overrides do.
  const { dependencies, overrides } = JSON.parse(tgc("shim", "--json"));
  mkdirSync(join(cwd, "vendor"));
  const needs = { "onnxruntime-node": "0.0.0-absent", "onnxruntime-web": "0.0.0-absent" };
  writeManifest(join(cwd, "client"), { name: "client", version: "1.0.0", main: "index.cjs", dependencies: needs });
  const client = `file:vendor/${npm(join(cwd, "vendor"), "pack", "../client")}`;
  writeManifest(cwd, { dependencies: { tgc: spec, client, ...dependencies }, overrides });
  npm(cwd, "install");
  assert.equal(run(cwd, "node", "--require", "client", "--eval", ";"), "1,10");
  console.log(`from ${name}: everything works, in ${(bytes / 1e6).toFixed(1)} MB`);
}

/** As pre-commit installs a hook. */
function checkGlobalInstall(spec) {
  const prefix = join(scratch, "global");
  npm(scratch, "install", "--global", "--install-links", "--prefix", prefix, spec);
  assert.match(run(scratch, join(prefix, "bin/tgc"), "lint", join(root, "fixtures/digits")), /0 errors/);
}

try {
  const tarball = npm(root, "pack", "--pack-destination", scratch).split("\n").at(-1);
  checkInstall("tarball", `file:${join(scratch, tarball)}`);
  const url = `git+${pathToFileURL(root)}#${run(root, "git", "rev-parse", "HEAD")}`;
  checkInstall("git", url);
  checkGlobalInstall(url);
} finally {
  rmSync(scratch, { recursive: true });
}
