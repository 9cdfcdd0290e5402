/** Tells each product where the weights of the next one lie, so that it can prefetch their start. */
import type { HostCall } from "../../plan/plan.ts";
import type { Argument } from "./contract.ts";
import type { Step } from "./repeats.ts";

const isHint = (arg: Argument) => arg.kind === "read" && arg.isHint === true;

/** A generator points its hint at its own weights. Here each launch gets the hint of the next launch that has one. */
export function withHintsAdvanced<Kernel>(calls: readonly (Step<Kernel> | HostCall)[]): (Step<Kernel> | HostCall)[] {
  const hints = calls.flatMap((call) => (call.kind === "launch" ? call.args.filter(isHint) : []));
  let passed = 0;
  const advanced = (arg: Argument) => (isHint(arg) ? hints[++passed % hints.length] : arg);
  return calls.map((call) => (call.kind === "launch" ? { ...call, args: call.args.map(advanced) } : call));
}
