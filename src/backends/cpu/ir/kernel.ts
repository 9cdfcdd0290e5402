import type { IrValue, MemoryType, Type } from "./value.ts";

export type Builtin = "multiply_matrices";

export type Statement =
  | { readonly kind: "set"; readonly slot: number; readonly value: IrValue }
  | Store
  | { readonly kind: "if"; readonly condition: IrValue; readonly body: Block; readonly otherwise: Block }
  /** Runs its body, and again for as long as the condition holds. */
  | { readonly kind: "repeat"; readonly body: Block; readonly condition: IrValue }
  | { readonly kind: "call"; readonly callee: Routine; readonly args: readonly IrValue[] }
  /** Calls a function that is written in C. If the target lacks it, or it declines the work, `otherwise` runs. */
  | { readonly kind: "builtin"; readonly name: Builtin; readonly args: readonly IrValue[]; readonly otherwise: Block }
  /** A hint that an address will be read. It need not be a valid one. `level` is that of the cache to bring it to. */
  | { readonly kind: "prefetch"; readonly address: IrValue; readonly level: 1 | 2 }
  /** Ends the task, and reports that the kernel has failed. */
  | { readonly kind: "fail" };

export interface Store {
  readonly kind: "store";
  readonly cell: MemoryType;
  readonly address: IrValue;
  readonly offset: number;
  readonly value: IrValue;
  /** Stores only this many of a vector's lanes: at least one, and not all. */
  readonly count?: IrValue;
}

export type Block = readonly Statement[];

/** A function of a launch's arguments, a task number and the address of the task's scratch memory. */
export interface Kernel {
  readonly name: string;
  readonly locals: readonly Type[];
  readonly body: Block;
  readonly callees: readonly Routine[];
}

/** A function that kernels call, whose parameters are indices. It cannot fail. */
export interface Routine extends Kernel {
  readonly parameters: number;
}
