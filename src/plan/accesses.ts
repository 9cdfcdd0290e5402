/** What each call reads and writes. */
import * as D from "../dims/index.ts";
import type { PlanBuffer, View } from "./buffers.ts";
import type { KernelWork } from "./kernel-calls.ts";
import { type DeviceCall, type HostCall, isHostCall, type ValueId } from "./plan.ts";
import type { Repetition } from "./repeat.ts";

/** Where data lies: in a buffer, or in a host value. */
export type Location = PlanBuffer | ValueId;

export interface Accesses<Where = Location> {
  readonly reads: readonly Where[];
  readonly writes: readonly Where[];
}

/** Tells the accesses of one kind of device call. */
export type AccessesOf<Call> = (call: Call) => Accesses<PlanBuffer>;

/** One view of a call, under its path in the spec, such as `epilogue.inputs.0`. */
export interface NamedView {
  readonly name: string;
  readonly view: View;
  readonly isWritten: boolean;
}

function writtenViews(work: KernelWork): (View | undefined)[] {
  switch (work.kind) {
    case "rank":
      return [work.values, work.positions];
    case "byteRange":
      return [work.scale, work.zero];
    case "scatter":
      return [work.output.base];
    case "suppress":
      return [work.selected, work.count];
    case "samples":
      return [work.indices, work.weights, work.outside];
    case "recurrence":
      return [work.output, ...work.states.map(({ final }) => final)];
    case "trees":
      return [work.output, work.reached];
    case "repeat":
      return [work.turn, ...work.carried];
    default:
      return [work.output];
  }
}

/** Fields that hold no view, and that may be large. */
const WITHOUT_VIEWS = ["formula", "combine", "nodes"];

/** Every view in a spec, apart from those of the calls that it holds. */
export function operandsOf(work: KernelWork): NamedView[] {
  const written = writtenViews(work);
  const operands: NamedView[] = [];
  function visit(value: unknown, name: string): void {
    if (typeof value !== "object" || value === null || value instanceof D.SymbolicDim) return;
    if ("buffer" in value) {
      operands.push({ name, view: value as View, isWritten: written.includes(value as View) });
      return;
    }
    for (const [key, field] of Object.entries(value)) {
      if (typeof field === "object" && !WITHOUT_VIEWS.includes(key) && key !== "calls")
        visit(field, name ? `${name}.${key}` : key);
    }
  }
  visit(work, "");
  return operands;
}

/** The same spec, with `change` applied to every view in it and in the calls that it holds. */
export function withViews<Work extends KernelWork>(work: Work, change: (view: View) => View): Work {
  function visit(value: unknown): unknown {
    if (Array.isArray(value)) return value.map(visit);
    if (typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype) return value;
    if ("buffer" in value) return change(value as View);
    const fields = Object.entries(value).map(([key, field]) => [
      key,
      WITHOUT_VIEWS.includes(key) ? field : visit(field),
    ]);
    return Object.fromEntries(fields);
  }
  return visit(work) as Work;
}

/** A `repeat` as seen from outside. The buffers that its calls write afresh on each turn are its own, and are left out. */
export function repeatAccesses<Call>(repeat: Repetition<Call>, ofCall: AccessesOf<Call>): Accesses<PlanBuffer> {
  const inner = repeat.calls.map(ofCall);
  const carried = new Set(repeat.carried.map(({ buffer }) => buffer));
  const written = new Set([repeat.turn.buffer, ...inner.flatMap(({ writes }) => writes)]);
  const reads = inner.flatMap(({ reads }) => reads).filter((buffer) => carried.has(buffer) || !written.has(buffer));
  return {
    reads: [...new Set([repeat.limit.buffer, repeat.condition.buffer, ...reads])],
    writes: [repeat.turn.buffer, ...carried],
  };
}

export function kernelAccesses(work: KernelWork): Accesses<PlanBuffer> {
  if (work.kind === "repeat") return repeatAccesses(work, kernelAccesses);
  const operands = operandsOf(work);
  const buffers = (isWritten: boolean) =>
    operands.filter((operand) => operand.isWritten === isWritten).map(({ view }) => view.buffer);
  return { reads: buffers(false), writes: buffers(true) };
}

export function hostAccesses(call: HostCall): Accesses {
  switch (call.kind) {
    case "upload":
      return { reads: [call.value], writes: [call.view.buffer] };
    case "download":
      return { reads: [call.view.buffer], writes: [call.value] };
    case "known":
    case "key":
      return { reads: [], writes: [call.value] };
    default:
      return { reads: call.inputs.filter((input) => input !== undefined), writes: call.outputs };
  }
}

/** The accesses of a call of either sort. */
export const accessesOf = <Call extends DeviceCall>(call: Call | HostCall, ofDevice: AccessesOf<Call>): Accesses =>
  isHostCall(call) ? hostAccesses(call) : ofDevice(call);
