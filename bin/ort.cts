/** What `require("tgc/ort")` loads. It gives the ES module itself, except in a sandbox that cannot load one. */
import vm = require("node:vm");

function loadFromOutside(): object {
  const realProcess: NodeJS.Process = vm.runInThisContext("process");
  const realRequire = realProcess.getBuiltinModule("node:module").createRequire(__filename);
  const { insideSandbox }: typeof import("../src/ort/sandbox.ts") = require("../src/ort/sandbox.ts");
  return insideSandbox(realRequire("./ort.js"));
}

// `runInThisContext` runs code with Node's own globals, wherever it is called from.
const isInSandbox = vm.runInThisContext("Object") !== Object;

const ort: object = isInSandbox ? loadFromOutside() : require("./ort.js");

export = ort;
