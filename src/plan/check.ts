/** Checks that a plan is whole: that each call finds what it reads, and that no view leaves its buffer. */
import * as D from "../dims/index.ts";
import { DTYPES, isFloat } from "../tensor/dtype.ts";
import { accessesOf, kernelAccesses, type Location, operandsOf } from "./accesses.ts";
import type { View } from "./buffers.ts";
import { isBoundBy } from "./guards.ts";
import { makersOf } from "./liveness.ts";
import { type HostCall, isHostCall, isMeasured, type KernelCall, type Plan } from "./plan.ts";

function fail(where: string, fault: string): never {
  throw new Error(`the plan is broken: ${where} ${fault}`);
}

function viewsOf(call: KernelCall | HostCall): View[] {
  if (isHostCall(call)) return "view" in call ? [call.view] : [];
  return operandsOf(call).map(({ view }) => view);
}

/** Only a view whose sizes are all numbers can be judged. */
function leavesBuffer({ buffer, dtype, shape, strides, offset }: View): boolean {
  const { bytes } = buffer;
  if (!D.isStatic(shape) || !D.isStatic(strides) || typeof offset !== "number" || typeof bytes !== "number")
    return false;
  if (shape.includes(0)) return false;
  const spans = shape.map((extent, axis) => (extent - 1) * strides[axis]);
  const first = spans.reduce((sum, span) => sum + Math.min(span, 0), offset);
  const last = spans.reduce((sum, span) => sum + Math.max(span, 0), offset);
  // A view of integers may read several stored elements as one, as packed weights are read by the word.
  const bits = Math.max(isFloat(dtype) ? 0 : DTYPES[dtype].bits, DTYPES[buffer.storage].bits);
  return first < 0 || (last + 1) * bits > 8 * bytes;
}

function checkViews(call: KernelCall | HostCall, where: string, bound: ReadonlySet<string>): void {
  for (const view of viewsOf(call)) {
    const dims = [...view.shape, ...view.strides, view.offset, view.buffer.bytes];
    if (!dims.every((dim) => isBoundBy(bound, dim))) fail(where, "has a size that is not known by then");
    if (leavesBuffer(view)) fail(where, "has a view that leaves its buffer");
  }
}

/** Throws at the first fault, which is a bug in whatever made the plan. Bodies are checked too. */
export function checkPlan(plan: Plan): void {
  const bound = new Set(plan.capacities?.flatMap(({ symbol }) => D.symbolsOf(symbol).map(({ key }) => key)));
  const written = new Set<Location>([...plan.constants.keys(), ...plan.inputs.flatMap((input) => input?.value ?? [])]);
  const requireWritten = (where: string, locations: readonly Location[]) => {
    const hasContents = (location: Location) =>
      written.has(location) || (typeof location !== "number" && (location.role === "state" || location.bytes === 0));
    if (!locations.every(hasContents)) fail(where, "reads what nothing has written");
  };
  function checkCalls(calls: readonly (KernelCall | HostCall)[], owner: string): void {
    for (const [index, call] of calls.entries()) {
      const where = `call ${index} (${call.kind}) of ${owner}`;
      const { reads, writes } = accessesOf(call, kernelAccesses);
      requireWritten(where, call.kind === "repeat" ? [call.limit.buffer, call.condition.buffer] : reads);
      checkViews(call, where, bound);
      if (writes.some((location) => typeof location !== "number" && location.role === "constant")) {
        fail(where, "writes a constant");
      }
      if (call.kind === "repeat") {
        written.add(call.turn.buffer);
        checkCalls(call.calls, where);
      }
      for (const location of writes) written.add(location);
      for (const body of "bodies" in call ? call.bodies : []) if (body) checkPlan(body.plan);
    }
  }
  for (const call of [...plan.constants.values()].flatMap(makersOf)) {
    requireWritten(`a ${call.kind} at load`, kernelAccesses(call).reads);
    checkViews(call, `a ${call.kind} at load`, bound);
  }
  for (const [segment, { binds, guards, calls, room }] of plan.segments.entries()) {
    requireWritten(
      `segment ${segment}`,
      binds.filter(isMeasured).map(({ value }) => value),
    );
    for (const { key } of [...binds.map(({ symbol }) => symbol), room?.scale ?? 0].flatMap(D.symbolsOf)) bound.add(key);
    if (!guards.every(({ left, right }) => isBoundBy(bound, left) && isBoundBy(bound, right))) {
      fail(`segment ${segment}`, "has a guard on a size that is not known by then");
    }
    checkCalls(calls, `segment ${segment}`);
  }
  requireWritten("an output", plan.outputs);
}
