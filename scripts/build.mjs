/** Builds the command and the library into dist. They share chunks, so there is one copy of each class. */
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));

rmSync(join(root, "dist/chunks"), { recursive: true, force: true });
const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: {
    tgc: "bin/tgc.ts",
    index: "src/index.ts",
    ort: "src/ort/index.ts",
    builder: "src/builder/index.ts",
    register: "bin/register.ts",
    "register-hooks": "bin/register-hooks.ts",
  },
  outdir: "dist",
  chunkNames: "chunks/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  // What every command loads is bundled, which shortens start-up. fflate is loaded on demand, and onnxruntime-common's
  // classes have to be the application's own.
  external: ["@hpcc-js/wasm-graphviz", "fflate", "onnxruntime-common"],
  // The bundled CommonJS packages require Node's own modules.
  banner: { js: "const require = process.getBuiltinModule;" },
  // Less text is parsed sooner. Names stay, for stack traces.
  minifySyntax: true,
  minifyWhitespace: true,
  // Node prints the line of source at which an uncaught error was thrown.
  lineLimit: 120,
  metafile: true,
  logLevel: "warning",
});

// These import nothing from outside, so a page or a worker needs no bundler and no import map.
rmSync(join(root, "dist/browser"), { recursive: true, force: true });
const browser = await build({
  absWorkingDir: root,
  entryPoints: { index: "src/index.ts", ort: "src/ort/index.ts", builder: "src/builder/index.ts" },
  outdir: "dist/browser",
  chunkNames: "chunks/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "browser",
  target: "es2023",
  minify: true,
  metafile: true,
  logLevel: "warning",
});

const inputs = Object.keys({ ...metafile.inputs, ...browser.metafile.inputs });
const bundled = new Set(inputs.flatMap((file) => file.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
const licences = [...bundled].sort().map((folder) => {
  const file = readdirSync(join(root, folder)).find((name) => /^licen[cs]e/i.test(name));
  const read = (name) => readFileSync(join(root, folder, name), "utf8");
  // onnxruntime-common has no licence file, but starts each source file with its notice.
  const text = file ? read(file) : read("lib/index.ts").split("\n\n")[0];
  return `${folder.split("node_modules/").at(-1)}\n\n${text}`;
});
writeFileSync(join(root, "dist/third-party-licences.txt"), licences.join("\n\n"));
