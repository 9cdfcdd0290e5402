/**
 * onnxruntime-common has two builds, with classes of their own: `import` gets one and `require` the other. tgc uses the
 * first. This makes the second use the same `Tensor`, `env.wasm` and `env.webgpu`.
 */
import { env, Tensor } from "onnxruntime-common";
import { whenRequired } from "../host/commonjs.ts";
import type { CommonCopy } from "./backend.ts";

/** For a library that took the class before tgc was loaded: each class then counts the other's tensors as its own. */
function equate(Old: typeof Tensor): void {
  Object.setPrototypeOf(Old.prototype, Tensor.prototype);
  Object.defineProperty(Old, Symbol.hasInstance, {
    value(this: typeof Tensor, value: unknown) {
      return Function.prototype[Symbol.hasInstance].call(this === Old ? Tensor : this, value);
    },
  });
}

/** `onJoined` is given the CommonJS build, once something has loaded it. */
export function joinCommonJsBuild(onJoined: (build: CommonCopy) => void): void {
  whenRequired("onnxruntime-common", import.meta.url, (exports, requireBeside) => {
    const build = exports as CommonCopy;
    if (build.Tensor === Tensor) return;
    equate(build.Tensor);
    // The entry point's exports cannot be assigned, but they forward to those of this file.
    Object.assign(requireBeside("tensor.js") as object, { Tensor });
    for (const flags of ["wasm", "webgpu"] as const)
      Object.assign(build.env, { [flags]: Object.assign(env[flags], build.env[flags]) });
    onJoined(build);
  });
}
