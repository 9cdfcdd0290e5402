/**
 * A command that ends within a second spends more on optimising lukewarm functions, and on collecting a small nursery,
 * than it wins back. Loops over weights are still optimised. Versions after V8 11.3 complain of the first flag.
 */
export function tuneForShortRun(): void {
  if (!process.versions.v8.startsWith("11.3.")) return;
  process.getBuiltinModule("node:v8").setFlagsFromString("--interrupt-budget=1500000 --semi-space-growth-factor=16");
}
