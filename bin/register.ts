/** `node --import tgc/register app.js` sends each import and require of onnxruntime-node and -web to `tgc/ort`. */
import Module from "node:module";
import { isOnnxruntime, ORT, resolve } from "./register-hooks.ts";

const loader = Module as typeof Module & {
  registerHooks?(hooks: { resolve: typeof resolve }): void;
  _resolveFilename(request: string, ...rest: unknown[]): string;
};

if (loader.registerHooks) loader.registerHooks({ resolve });
else loader.register("./register-hooks.js", import.meta.url);

// The older hooks do not reach `require`, nor do the newer reach `require.resolve` in every version.
const resolveFilename = loader._resolveFilename.bind(loader);
loader._resolveFilename = (request, ...rest) => (isOnnxruntime(request) ? ORT : resolveFilename(request, ...rest));
