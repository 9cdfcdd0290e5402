/** Prints the C compiler for .ci/run. Kernels no longer need a precompiled header to build quickly. */
console.log(process.env.CC?.trim() || "cc");
