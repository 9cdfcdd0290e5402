/**
 * A plan as the CPU backend compiles it. It is plain data, so a stored one runs without the graph, operators or
 * generators.
 */
import type { Accesses } from "../../plan/accesses.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import { fillingOrder, partsOf } from "../../plan/liveness.ts";
import type { ConstantTable, DeviceCall, Outline } from "../../plan/plan.ts";
import { NO_SIZES } from "../../plan/sizes.ts";
import type { Launch, MachineCode } from "./contract.ts";

/** A launch in an executable. `kernel` is the kernel's index in the code. */
export interface LaunchCall<Kernel = number> extends Launch<Kernel>, DeviceCall {
  readonly kind: "launch";
  readonly name: string;
}

/** An outline whose device calls are launches. Among its constants are the packed forms of the weights. */
export interface Executable<Code = MachineCode> extends Outline<LaunchCall> {
  readonly code: Code;
}

export function launchAccesses({ args }: Launch<unknown>): Accesses<PlanBuffer> {
  const buffers = (kind: "read" | "write") => args.flatMap((arg) => (arg.kind === kind ? [arg.buffer] : []));
  return { reads: buffers("read"), writes: buffers("write") };
}

export const partsOfConstant = (table: ConstantTable<LaunchCall<unknown>>, constant: PlanBuffer): PlanBuffer[] =>
  partsOf(constant, (buffer) => table.get(buffer), launchAccesses);

/**
 * The order in which to fill constant buffers. The largest go first, so that later ones can reuse the memory of their
 * temporary inputs.
 */
export function packingOrder(
  table: ConstantTable<LaunchCall<unknown>>,
  wanted: Iterable<PlanBuffer>,
  isFilled?: (constant: PlanBuffer) => boolean,
): PlanBuffer[] {
  const largestFirst = [...wanted].sort((a, b) => NO_SIZES.of(b.bytes) - NO_SIZES.of(a.bytes));
  return fillingOrder(largestFirst, (buffer) => partsOfConstant(table, buffer), isFilled);
}
