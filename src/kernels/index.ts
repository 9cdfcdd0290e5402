export * from "./contract.ts";
export { copy, pointwise } from "./generators/pointwise.ts";
export { matmul } from "./generators/product.ts";
export type { Kernel } from "./ir/kernel.ts";
export { supportsFormula } from "./loops/formula.ts";
export { Schedule } from "./schedule.ts";
export { createWasmDevice } from "./wasm/device.ts";
