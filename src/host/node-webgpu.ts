/** WebGPU outside a browser: the platform's own, as in Deno, or else Dawn from the user's `webgpu` package. */
import { join } from "node:path";
import { UnsupportedError } from "../errors.ts";

const PACKAGE = "webgpu";

/** Dawn keeps `shader-f16` from NVIDIA's Vulkan drivers unless it is asked for. */
const DAWN_OPTIONS = ["enable-dawn-features=vulkan_enable_f16_on_nvidia"];

let dawn: GPU | undefined;

/** The package may lie beside tgc, or in the project of a user who has installed tgc globally. */
function loadDawn(): GPU {
  const { createRequire } = process.getBuiltinModule("node:module");
  for (const from of [import.meta.url, join(process.cwd(), "/")]) {
    try {
      return createRequire(from)(PACKAGE).create(DAWN_OPTIONS);
    } catch (cause) {
      const { code, message } = cause as NodeJS.ErrnoException;
      if (code !== "MODULE_NOT_FOUND")
        throw new UnsupportedError(`the ${PACKAGE} package does not load: ${message}`, { cause });
    }
  }
  throw new UnsupportedError(`Node has no WebGPU of its own: run npm install ${PACKAGE}, or use another engine`);
}

export function webGpu(): GPU {
  if (globalThis.navigator?.gpu) return navigator.gpu;
  dawn ??= loadDawn();
  return dawn;
}
