/** Which calls are needed, and from when to when each buffer and host value is. */
import { Weight } from "../tensor/weight.ts";
import { type AccessesOf, accessesOf, hostAccesses, type Location } from "./accesses.ts";
import { outlivesRun, type PlanBuffer } from "./buffers.ts";
import { callsOf, type DeviceCall, type HostCall, isHostCall, isMeasured, type Outline, type ValueId } from "./plan.ts";

/** Where a constant buffer's contents come from. */
export type SourceOf<Call> = (constant: PlanBuffer) => Weight | readonly Call[] | undefined;

/** The calls that write a constant buffer. One that holds a weight has none. */
export const makersOf = <Call>(source: Weight | readonly Call[] | undefined): readonly Call[] =>
  source === undefined || source instanceof Weight ? [] : source;

/** The calls that lead to the `needed` locations, to which it adds what they read. */
export function neededCalls<Call extends DeviceCall>(
  calls: readonly (Call | HostCall)[],
  needed: Set<Location>,
  ofDevice: AccessesOf<Call>,
): (Call | HostCall)[] {
  const isNeeded = (written: Location) => needed.has(written) || (typeof written !== "number" && outlivesRun(written));
  const kept = calls.toReversed().filter((call) => {
    const { reads, writes } = accessesOf(call, ofDevice);
    if (!writes.some(isNeeded)) return false;
    for (const location of reads) needed.add(location);
    return true;
  });
  return kept.reverse();
}

/**
 * Drops the calls whose results nothing reads, such as those of a tensor of which only the shape matters, and lists the
 * constants that the others need.
 */
export function withoutDeadCalls<Call extends DeviceCall>(
  outline: Omit<Outline<Call>, "constants">,
  ofDevice: AccessesOf<Call>,
  sourceOf: SourceOf<Call>,
): Outline<Call> {
  const needed = new Set<Location>(outline.outputs);
  const segments = outline.segments.toReversed().map((segment) => {
    const calls = neededCalls(segment.calls, needed, ofDevice);
    for (const { value } of segment.binds.filter(isMeasured)) needed.add(value);
    return { ...segment, calls };
  });
  const constants = new Map<PlanBuffer, Weight | readonly Call[]>();
  for (const buffer of needed) {
    if (typeof buffer === "number" || buffer.role !== "constant") continue;
    const source = sourceOf(buffer) ?? [];
    constants.set(buffer, source);
    for (const call of makersOf(source)) for (const part of ofDevice(call).reads) needed.add(part);
  }
  return { ...outline, constants, segments: segments.reverse() };
}

export interface Lifetimes {
  /** The constant and state buffers that a run touches. */
  readonly lasting: ReadonlySet<PlanBuffer>;
  /** For each segment, in order of time: a buffer's first mention takes memory, and its second gives it back. */
  readonly events: readonly (readonly PlanBuffer[])[];
}

/** A buffer that a later segment reads keeps its memory to the end of the run. */
export function lifetimesOf<Call extends DeviceCall>(outline: Outline<Call>, ofDevice: AccessesOf<Call>): Lifetimes {
  const touched = outline.segments.map(({ calls }) =>
    calls.map((call) => {
      const { reads, writes } = accessesOf(call, ofDevice);
      return [...new Set([...reads, ...writes])].filter((location) => typeof location !== "number");
    }),
  );
  const lastUse = new Map<PlanBuffer, readonly PlanBuffer[]>();
  for (const buffers of touched.flat()) for (const buffer of buffers) lastUse.set(buffer, buffers);
  const lasting = new Set([...lastUse.keys()].filter(outlivesRun));
  const firstSegment = new Map<PlanBuffer, number>();
  const events = touched.map((calls, segment) =>
    calls.flatMap((buffers) => {
      const own = buffers.filter((buffer) => !lasting.has(buffer));
      const born = own.filter((buffer) => !firstSegment.has(buffer));
      for (const buffer of born) firstSegment.set(buffer, segment);
      const dead = own.filter((buffer) => lastUse.get(buffer) === buffers && firstSegment.get(buffer) === segment);
      return [...born, ...dead];
    }),
  );
  return { lasting, events };
}

/** The host values that are no longer needed after each call. */
export function expiringValues(outline: Outline): Map<HostCall, ValueId[]> {
  const lastUse = new Map<ValueId, HostCall>();
  for (const call of callsOf(outline).filter(isHostCall)) {
    const { reads, writes } = hostAccesses(call);
    for (const location of [...reads, ...writes]) if (typeof location === "number") lastUse.set(location, call);
  }
  for (const value of outline.outputs) lastUse.delete(value);
  for (const { value } of outline.segments.flatMap(({ binds }) => binds).filter(isMeasured)) lastUse.delete(value);
  const expiring = new Map<HostCall, ValueId[]>();
  for (const [value, call] of lastUse) {
    const values = expiring.get(call) ?? [];
    values.push(value);
    expiring.set(call, values);
  }
  return expiring;
}

/** For each host value whose elements are read: the position, among all calls, of the last that may. An output has no last. */
export function lastReadsOf(outline: Outline): Map<ValueId, number> {
  const positions = new Map<ValueId, number>();
  for (const [position, call] of callsOf(outline).entries()) {
    for (const read of isHostCall(call) ? hostAccesses(call).reads : [])
      if (typeof read === "number") positions.set(read, position);
  }
  const operands = outline.segments.flatMap(({ binds }) =>
    binds.flatMap((source) => ("element" in source ? source.value : [])),
  );
  for (const value of [...operands, ...outline.outputs]) positions.set(value, Number.POSITIVE_INFINITY);
  return positions;
}

/** The constant buffers that have to be filled for `wanted`, each after those that it is made from. */
export function fillingOrder(
  wanted: readonly PlanBuffer[],
  partsOf: (constant: PlanBuffer) => readonly PlanBuffer[],
  isFilled: (constant: PlanBuffer) => boolean = () => false,
): PlanBuffer[] {
  const order = new Set<PlanBuffer>();
  const isMissing = (buffer: PlanBuffer) => !isFilled(buffer) && !order.has(buffer);
  const pending = wanted.toReversed();
  for (let buffer = pending.pop(); buffer; buffer = pending.pop()) {
    if (!isMissing(buffer)) continue;
    const parts = partsOf(buffer).filter(isMissing);
    if (parts.length === 0) order.add(buffer);
    else for (const next of [buffer, ...parts]) pending.push(next);
  }
  return [...order];
}

/** The other buffers that a constant one is made from. */
export function partsOf<Call>(
  constant: PlanBuffer,
  sourceOf: SourceOf<Call>,
  ofDevice: AccessesOf<Call>,
): PlanBuffer[] {
  const parts = makersOf(sourceOf(constant)).flatMap((call) => ofDevice(call).reads);
  return [...new Set(parts)].filter((part) => part !== constant);
}
