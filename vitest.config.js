import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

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
    },
    maxWorkers: "100%",
    include: ["test/**/*.test.js"],
    setupFiles: ["test/support/setup.js"],
    testTimeout: 120_000,
  },
});
