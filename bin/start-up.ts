/**
 * A command that ends within a second spends more on optimising lukewarm functions than it wins back. Loops over weights
 * are still optimised. Versions after V8 11.3 complain of the flag.
 */
export function tuneForShortRun(): void {
  if (!process.versions.v8.startsWith("11.3.")) return;
  process.getBuiltinModule("node:v8").setFlagsFromString("--interrupt-budget=500000");
}
