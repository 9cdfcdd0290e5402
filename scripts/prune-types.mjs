/** Deletes the declarations in dist/types that none of the package's entry points reaches, which keeps it small. */
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

const entries = JSON.stringify(exports).match(/dist\/types\/[^"]+/g);
const reached = new Set(entries.map((entry) => join(root, entry)));
for (const file of reached) {
  for (const [, module] of readFileSync(file, "utf8").matchAll(/(?:from |import ?\(?)"(\.[^"]+)\.ts"/g)) {
    reached.add(resolve(dirname(file), `${module}.d.ts`));
  }
}

const folder = join(root, "dist/types");
for (const name of readdirSync(folder, { recursive: true })) {
  if (name.endsWith(".d.ts") && !reached.has(join(folder, name))) rmSync(join(folder, name));
}
