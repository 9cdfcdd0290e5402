/** Builds the library, the command, the library for browsers and the viewer into dist. */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));

const loader = { ".c": "text" };

/**
 * Packages that are loaded on demand. The library and the command share one bundled copy of each, in dist/vendor. As
 * dependencies they would take 2 MB more, in source maps and in builds for other platforms.
 */
const VENDORED = { graphviz: "@hpcc-js/wasm-graphviz", fflate: "fflate" };

const vendoredCopies = {
  name: "vendored-copies",
  setup(bundler) {
    for (const [file, name] of Object.entries(VENDORED)) {
      bundler.onResolve({ filter: new RegExp(`^${name}$`) }, () => ({ path: `#vendor/${file}`, external: true }));
    }
  },
};

/** Stored executables serve only a tgc with the same sources, as any change may alter what they mean. */
function sourceDigest() {
  const hash = createHash("sha256");
  const paths = ["src", "passes"].flatMap((top) =>
    readdirSync(join(root, top), { recursive: true }).map((path) => `${top}/${path.replaceAll("\\", "/")}`),
  );
  for (const path of paths.filter((name) => /\.(ts|c)$/.test(name)).sort()) {
    hash.update(`${path}\n`).update(readFileSync(join(root, path)));
  }
  return hash.digest("hex").slice(0, 32);
}

const forNode = {
  loader,
  absWorkingDir: root,
  bundle: true,
  platform: "node",
  target: "node20.19",
  // What every command loads is bundled, which shortens start-up. onnxruntime-common's classes have to be the
  // application's own.
  external: ["onnxruntime-common"],
  plugins: [vendoredCopies],
  define: {
    BUNDLED_RE2: '"../re2.cjs"',
    BUNDLED_WORKER: '"../worker.js"',
    BUNDLED_DIST: '"../"',
    BUNDLED_COMMAND: '"../tgc.js"',
    SOURCE_DIGEST: `"${sourceDigest()}"`,
  },
  // Less text is parsed sooner. Names stay, for stack traces.
  minifySyntax: true,
  minifyWhitespace: true,
  // Node prints the line of source at which an uncaught error was thrown.
  lineLimit: 120,
  metafile: true,
  logLevel: "warning",
};

for (const folder of ["chunks", "command", "vendor", "browser", "viewer"])
  rmSync(join(root, "dist", folder), { recursive: true, force: true });

/**
 * Makes each `import("./module.ts")` of the command a static import. Every module that is loaded on demand splits the
 * shared chunks further, and with the command's too the library would take 40% longer to load.
 */
const commandInOnePiece = {
  name: "command-in-one-piece",
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      if (!path.startsWith(join(root, "bin")) || path === join(root, "bin/tgc.ts")) return undefined;
      const imports = [];
      const text = readFileSync(path, "utf8").replace(/\bimport\(("\.[^"]+")\)/g, (_, module) => {
        const name = `hoisted${imports.length}`;
        imports.push(`import * as ${name} from ${module};`);
        return `Promise.resolve(${name})`;
      });
      return { contents: [text, ...imports].join("\n"), loader: "ts" };
    });
  },
};

/** An `import` of one of Node's modules loads all that it exports lazily, such as the streams of `node:fs`. */
const lazyBuiltins = {
  name: "lazy-builtins",
  setup(bundler) {
    bundler.onResolve({ filter: /^node:(fs|path|url)$/ }, ({ path, kind }) =>
      kind === "import-statement" ? { path, namespace: "builtin" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => {
      // The bundler drops the exports that nothing imports.
      const named = Object.keys(process.getBuiltinModule(path)).map(
        (name) => `export const ${name} = /* @__PURE__ */ (() => builtin.${name})();`,
      );
      return {
        contents: `const builtin = process.getBuiltinModule("${path}"); export default builtin; ${named.join("")}`,
      };
    });
  },
};

// The library's entry points share chunks, so there is one copy of each class. With --plugin, so does the command.
const library = await build({
  ...forNode,
  plugins: [vendoredCopies, commandInOnePiece, lazyBuiltins],
  entryPoints: {
    tgc: "bin/tgc.ts",
    index: "src/index.ts",
    ort: "src/ort/index.ts",
    builder: "src/builder/index.ts",
    worker: "src/worker.ts",
    view: "src/viewer/index.ts",
    register: "bin/register.ts",
    "register-hooks": "bin/register-hooks.ts",
    "plugin-hooks": "bin/plugin-hooks.ts",
  },
  outdir: "dist",
  chunkNames: "chunks/[name]-[hash]",
  splitting: true,
  format: "esm",
  // The bundled CommonJS packages require Node's own modules.
  banner: { js: "const require = process.getBuiltinModule;" },
});

// The entry point for `require`. It loads the ES module, and holds none of the library.
await build({
  ...forNode,
  entryPoints: ["bin/ort.cts"],
  outfile: "dist/ort.cjs",
  format: "cjs",
  external: [...forNode.external, "./ort.js"],
});

// The script that bin/tgc.ts starts. Its value is a function, which is handed what a script lacks.
const command = await build({
  ...forNode,
  entryPoints: ["bin/main.ts"],
  outfile: "dist/command/main.js",
  format: "cjs",
  banner: { js: '(function (require, scriptUrl) { "use strict";' },
  footer: { js: "})" },
  define: { ...forNode.define, "import.meta.url": "scriptUrl" },
  supported: { "dynamic-import": false },
  // This keeps the package small. A run with --plugin uses the library, whose names stay.
  minifyIdentifiers: true,
});

const vendor = await build({ ...forNode, plugins: [], entryPoints: VENDORED, outdir: "dist/vendor", format: "esm" });

// The library and the command share one copy of RE2, and load it on demand. As a dependency it would take 0.9 MB.
const re2 = await build({ ...forNode, entryPoints: ["re2js"], outfile: "dist/re2.cjs", format: "cjs" });

execFileSync(process.execPath, [join(root, "scripts/bytecode.mjs")], { stdio: ["ignore", "ignore", "pipe"] });

const forBrowsers = {
  loader,
  absWorkingDir: root,
  bundle: true,
  platform: "browser",
  target: "es2023",
  minify: true,
  metafile: true,
  logLevel: "warning",
};

// These import nothing from outside, so a page or a worker needs no bundler and no import map.
const browser = await build({
  ...forBrowsers,
  entryPoints: {
    index: "src/index.ts",
    ort: "src/ort/index.ts",
    builder: "src/builder/index.ts",
    worker: "src/worker.ts",
  },
  outdir: "dist/browser",
  chunkNames: "chunks/[name]-[hash]",
  splitting: true,
  format: "esm",
});

/** src/viewer/html.ts puts the copy in dist/vendor before the layout worker's script, as the constant `graphviz`. */
const graphvizFromPage = {
  name: "graphviz-from-page",
  setup(bundler) {
    bundler.onResolve({ filter: new RegExp(`^${VENDORED.graphviz}$`) }, ({ path }) => ({ path, namespace: "page" }));
    bundler.onLoad({ filter: /./, namespace: "page" }, () => ({ contents: "export const { Graphviz } = graphviz;" }));
  },
};

// The parts of the viewer's page. They are plain scripts, as a page that is opened as a file cannot start a module worker.
const viewer = await build({
  ...forBrowsers,
  plugins: [graphvizFromPage],
  entryPoints: {
    page: "src/viewer/page/main.ts",
    style: "src/viewer/page/style.css",
    layout: "src/viewer/page/layout-worker.ts",
    inspector: "src/viewer/dropped/worker.ts",
  },
  outdir: "dist/viewer",
  format: "iife",
  banner: { js: '"use strict";' },
  define: { "import.meta.url": "location.href" },
});

// This one holds most of the library, and every page carries it.
const inspector = join(root, "dist/viewer/inspector.js");
writeFileSync(`${inspector}.gz`, gzipSync(readFileSync(inspector)));
rmSync(inspector);

const inputs = [library, command, vendor, re2, browser, viewer].flatMap(({ metafile }) => Object.keys(metafile.inputs));
const bundled = new Set(inputs.flatMap((file) => file.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
const licences = [...bundled].sort().map((folder) => {
  const file = readdirSync(join(root, folder)).find((name) => /^licen[cs]e/i.test(name));
  const read = (name) => readFileSync(join(root, folder, name), "utf8");
  // onnxruntime-common has no licence file, but starts each source file with its notice.
  const text = file ? read(file) : read("lib/index.ts").split("\n\n")[0];
  return `${folder.split("node_modules/").at(-1)}\n\n${text}`;
});
writeFileSync(join(root, "dist/third-party-licences.txt"), licences.join("\n\n"));
