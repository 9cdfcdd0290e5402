/** `node --import tgc/register app.js` sends each import and require of onnxruntime-node and -web to `tgc/ort`. */
import { installHooks } from "./module-hooks.ts";
import { redirect, resolve } from "./register-hooks.ts";

installHooks(new URL("register-hooks.js", import.meta.url), resolve, redirect);
