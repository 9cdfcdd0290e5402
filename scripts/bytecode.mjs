/**
 * Saves V8's bytecode for the built command. V8 compiles a function when it is first called, so this runs the everyday
 * commands on a few fixtures. Bytecode for every function would be twice as large, and take longer to load.
 */
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import v8 from "node:v8";
import { Script } from "node:vm";

const url = new URL("../dist/command/main.js", import.meta.url);
const fixture = (name) => fileURLToPath(new URL(`../fixtures/${name}/model.onnx`, import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), "tgc-bytecode-"));
const [digits, bert, resnet] = ["digits", "exports/bert_ts14", "exports/resnet_bn_ts11"].map(fixture);

const RUNS = [
  ["analyse", bert, "--facts"],
  ["lint", bert, resnet],
  ["optimize", bert, "-o", join(scratch, "bert.onnx")],
  ["optimize", digits, "-o", join(scratch, "digits.onnx"), "--verify"],
  ["run", bert, "--random"],
  ["run", resnet, "--random"],
];

process.env.TGC_PLAN_CACHE = "off";
process.setMaxListeners(0);
// V8 accepts bytecode only under the flags that saved it, so the runs must not change any.
const { setFlagsFromString } = v8;
v8.setFlagsFromString = () => {};
// V8 would drop the bytecode of functions that have not run for a while.
setFlagsFromString("--no-flush-bytecode");
const script = new Script(readFileSync(url, "utf8"));
for (const args of RUNS) {
  process.argv.splice(2, Number.POSITIVE_INFINITY, ...args);
  script.runInThisContext()(createRequire(url), url.href);
  // The command is done when the event loop runs empty. Node reports that again only if the loop has had new work.
  setImmediate(() => {});
  await once(process, "beforeExit");
  assert.ok(!process.exitCode, `tgc ${args.join(" ")} failed`);
}
rmSync(scratch, { recursive: true });

setFlagsFromString("--flush-bytecode");
writeFileSync(
  new URL(`${process.version}-${process.platform}-${process.arch}.bytecode`, url),
  script.createCachedData(),
);
