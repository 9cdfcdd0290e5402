/**
 * onnxruntime-common has two builds, with classes of their own: `import` gets one and `require` the other. tgc uses the
 * first. This makes the second use the same `Tensor` and `env.wasm`.
 */
import { env, Tensor } from "onnxruntime-common";
import { requireFrom } from "../host/commonjs.ts";
import type { CommonCopy } from "./backend.ts";

/** Undefined if there is no such build to be found, as in a browser or in an application's bundle. */
function load(): { build: CommonCopy; tensorModule: { Tensor: unknown } } | undefined {
  try {
    const require = requireFrom(import.meta.url);
    if (!require) return undefined;
    const index = require.resolve("onnxruntime-common");
    // The index's exports cannot be assigned, but they forward to those of this file.
    const tensorModule = require(index.replace(/index\.js$/, "tensor.js")) as { Tensor: unknown };
    return { build: require(index) as CommonCopy, tensorModule };
  } catch {
    return undefined;
  }
}

/** For a library that took the class before tgc was loaded: each class then counts the other's tensors as its own. */
function equate(Old: typeof Tensor): void {
  Object.setPrototypeOf(Old.prototype, Tensor.prototype);
  Object.defineProperty(Old, Symbol.hasInstance, {
    value(this: typeof Tensor, value: unknown) {
      return Function.prototype[Symbol.hasInstance].call(this === Old ? Tensor : this, value);
    },
  });
}

/** Returns the CommonJS build, if there is one. */
export function joinCommonJsBuild(): CommonCopy | undefined {
  const loaded = load();
  if (!loaded || loaded.build.Tensor === Tensor) return loaded?.build;
  const { build, tensorModule } = loaded;
  equate(build.Tensor);
  tensorModule.Tensor = Tensor;
  Object.assign(build.env, { wasm: Object.assign(env.wasm, build.env.wasm) });
  return build;
}
