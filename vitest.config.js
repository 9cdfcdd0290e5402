import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const files = readdirSync(new URL("test", import.meta.url), { recursive: true })
  .filter((path) => path.endsWith(".test.js"))
  .map((path) => `test/${path.replaceAll("\\", "/")}`);

/**
 * Loading the sources takes longer than most files' tests, so files share a process. A file gets one of its own if it
 * mocks, adds a plugin, or tests what belongs to the whole process, such as its threads and its onnxruntime backends.
 */
const needsOwnProcess = (path) =>
  /^test\/(host|ort|plugins|runtime)\//.test(path) ||
  /\bvi\.|addPlugin|onProgress/.test(readFileSync(new URL(path, import.meta.url), "utf8"));

export default defineConfig({
  plugins: [
    {
      name: "c-as-text",
      transform: (text, path) => (path.endsWith(".c") ? `export default ${JSON.stringify(text)};` : undefined),
    },
  ],
  test: {
    env: {
      XDG_CACHE_HOME: fileURLToPath(new URL("node_modules/.cache", import.meta.url)),
      // A test must meet the compiler as it is now, and start no background build. Those of stored plans turn this on.
      TGC_PLAN_CACHE: "off",
      // Mesa's software adapter then compiles a kernel in a fraction of the time.
      GALLIVM_PERF: "nopt",
    },
    maxWorkers: "100%",
    projects: [
      {
        extends: true,
        test: { name: "shared", isolate: false, include: files.filter((path) => !needsOwnProcess(path)) },
      },
      { extends: true, test: { name: "alone", include: files.filter(needsOwnProcess) } },
    ],
    setupFiles: ["test/support/setup.js"],
    testTimeout: 120_000,
  },
});
