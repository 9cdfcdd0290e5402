/**
 * Prints a value for CC that builds small kernels several times as fast, for tests that build thousands. GCC spends most
 * of such a build reading <immintrin.h>, so that is precompiled, once for each instruction set.
 */
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** GCC uses a precompiled header only in a build with the same flags. These are those of src/backends/cpu/native/flavours.ts. */
const FLAGS = "-fPIC -w -O2 -fwrapv -ffp-contract=off -fno-math-errno -fno-tree-vectorize -mavx2 -mfma -mf16c";
const AVX512 = `${FLAGS} -mavx512f -mavx512vl -mavx512bw -mavx512dq`;
const VARIANTS = { "avx2-f16c": FLAGS, "avx512-f16c": AVX512, "vnni-f16c": `${AVX512} -mavx512vnni` };

export function quickCompiler() {
  const plain = process.env.CC?.trim() || "cc";
  const [program, ...args] = plain.split(/\s+/);
  const run = (...more) => spawnSync(program, [...args, ...more], { encoding: "utf8" });
  const folder = fileURLToPath(new URL("../node_modules/.cache/quick-cc", import.meta.url));
  const isGcc = run("--version").stdout?.includes("Free Software Foundation");
  if (!isGcc || process.arch !== "x64" || /\s/.test(folder)) return plain;
  const header = join(folder, "intrinsics.h");
  mkdirSync(`${header}.gch`, { recursive: true });
  if (!existsSync(header)) writeFileSync(header, "#ifdef __AVX2__\n#include <immintrin.h>\n#endif\n");
  for (const [name, flags] of Object.entries(VARIANTS)) {
    const target = join(`${header}.gch`, name);
    const temporary = join(folder, `${name}.${process.pid}`);
    if (existsSync(target)) continue;
    if (run(...flags.split(" "), "-x", "c-header", header, "-o", temporary).status !== 0) return plain;
    renameSync(temporary, target);
  }
  return `${plain} -include ${header}`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(quickCompiler());
