/** Code that kernels share. A module holds each routine once, however many kernels call it. */
import { KernelBuilder } from "./builder.ts";
import type { Kernel, Routine } from "./kernel.ts";
import { type IrOperand, IrValue } from "./value.ts";

/**
 * Defines a routine for each `variant`, which is plain data, and gives the function that emits a call to one. Its
 * parameters are indices. It sees nothing else of its caller, so `emit` must use no task, scratch or symbolic size.
 */
export function routine<Name extends string, Variant = void>(
  names: readonly Name[],
  emit: (k: KernelBuilder, parameters: Record<Name, IrValue>, variant: Variant) => void,
): (caller: KernelBuilder, args: Record<Name, IrOperand>, variant: Variant) => void {
  const written = new Map<string, Routine>();
  const parameters = Object.fromEntries(
    names.map((name, slot) => [name, new IrValue("index", { op: "parameter", slot })]),
  ) as Record<Name, IrValue>;
  function write(k: KernelBuilder, variant: Variant): Routine {
    emit(k, parameters, variant);
    return { ...k.finish("routine"), parameters: names.length };
  }
  return (caller, args, variant) => {
    const key = JSON.stringify([caller.target, variant]);
    const callee = written.get(key) ?? write(new KernelBuilder(caller.target), variant);
    written.set(key, callee);
    caller.call(
      callee,
      names.map((name) => args[name]),
    );
  };
}

/** The routines that some kernels reach, each after those that it calls. */
export const routinesOf = (kernels: readonly Kernel[]): Routine[] => [
  ...new Set(kernels.flatMap(({ callees }) => [...routinesOf(callees), ...callees])),
];
