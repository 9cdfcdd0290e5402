/**
 * Has independent calls that read the same large buffer take turns, each running a few of its tasks at a time. Tasks
 * mostly go through memory in order, so what the first call brings into the L2 cache is still there for the others. The
 * gradients of a convolution's weights, bias and input are such calls. No task changes, so no result does.
 */
import * as D from "../../dims/index.ts";
import { accessesOf, type Location } from "../../plan/accesses.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import type { HostCall } from "../../plan/plan.ts";
import { range } from "../../tensor/shape.ts";
import type { Target } from "./contract.ts";
import { type LaunchCall, launchAccesses } from "./executable.ts";
import { withFirstTask } from "./ir/builder.ts";
import type { Kernel } from "./ir/kernel.ts";
import type { Step } from "./repeats.ts";

/** A buffer with fewer bytes than this stays in the L2 cache as it is. */
const LARGE = 2 ** 20;
/** How many bytes of large buffers the calls touch in one round, together. */
const ROUND_BYTES = 384 * 1024;
/** Each round reads a call's weights again. */
const MAX_WEIGHT_BYTES = 64 * 1024;
/** Each round adds launches to the executable. */
const MAX_ROUNDS = 256;
/** How many calls to search for the next reader of a buffer. Few, as one that is moved up takes its memory earlier. */
const REACH = 12;

type Launch = LaunchCall<Kernel>;

/** What one call of a plan has become. */
type Steps = readonly (Step<Kernel> | HostCall)[];

const isLarge = ({ role, bytes }: PlanBuffer) => role !== "constant" && typeof bytes === "number" && bytes >= LARGE;
const bytesOf = (buffers: Iterable<PlanBuffer>) => D.sum(Array.from(new Set(buffers), ({ bytes }) => bytes));
const readsOf = (launches: readonly Launch[]) => launches.flatMap((launch) => launchAccesses(launch).reads);

/** Whether a step cannot fail, and hides no accesses. Only such steps may change their order. */
const isPlain = (step: Steps[number]): step is Launch | HostCall =>
  step.kind === "download" || (step.kind === "launch" && !step.checks?.length);

function canTakeTurns(steps: Steps): steps is readonly Launch[] {
  const isFixed = (step: Steps[number]): step is Launch =>
    step.kind === "launch" && isPlain(step) && typeof step.tasks === "number";
  if (!steps.every(isFixed)) return false;
  const reads = readsOf(steps);
  const weights = reads.filter(({ role }) => role === "constant");
  return reads.some(isLarge) && D.knownAtMost(bytesOf(weights), MAX_WEIGHT_BYTES);
}

/** The call at `first`, and the later ones that share a large operand with it and depend on nothing from there on. */
function findGroup(calls: readonly Steps[], first: number): (readonly Launch[])[] {
  const group: (readonly Launch[])[] = [];
  const operands = new Set<PlanBuffer>();
  const read = new Set<Location>();
  const written = new Set<Location>();
  for (const steps of calls.slice(first, first + REACH)) {
    if (!steps.every(isPlain)) break;
    const accesses = steps.map((step) => accessesOf<Launch>(step, launchAccesses));
    const reads = accesses.flatMap((own) => own.reads);
    const writes = accesses.flatMap((own) => own.writes);
    const isIndependent =
      !reads.some((place) => written.has(place)) && !writes.some((place) => read.has(place) || written.has(place));
    for (const place of reads) read.add(place);
    for (const place of writes) written.add(place);
    if (!isIndependent || !canTakeTurns(steps)) continue;
    const large = readsOf(steps).filter(isLarge);
    if (steps !== calls[first] && !large.some((buffer) => operands.has(buffer))) continue;
    group.push(steps);
    for (const buffer of large) operands.add(buffer);
  }
  return group;
}

const kernelsWithFirstTask = new WeakMap<Kernel, Kernel>();

/** A launch of the tasks from `first` up to `end`. */
function someTasks(launch: Launch, first: number, end: number): Launch {
  const kernel = kernelsWithFirstTask.get(launch.kernel) ?? withFirstTask(launch.kernel, launch.args.length);
  kernelsWithFirstTask.set(launch.kernel, kernel);
  const flopsBefore = (task: number) => D.floorDiv(D.mul(launch.flops, task), launch.tasks);
  return {
    ...launch,
    kernel,
    args: [...launch.args, { kind: "size", value: first }],
    tasks: end - first,
    flops: D.sub(flopsBefore(end), flopsBefore(first)),
  };
}

/**
 * The launches that one call has in each round. If just one of them reads large buffers, its tasks are shared out. If
 * several do, as the strips of an image, they stay whole.
 */
function inRounds(launches: readonly Launch[], rounds: number): Launch[][] {
  const readsLarge = (launch: Launch) => readsOf([launch]).some(isLarge);
  const start = launches.findIndex(readsLarge);
  const end = launches.findLastIndex(readsLarge) + 1;
  const count = end - start === 1 ? Number(launches[start].tasks) : end - start;
  return range(rounds).map((round) => {
    const [from, to] = [round, round + 1].map((done) => Math.ceil((count * done) / rounds));
    const before = round === 0 ? launches.slice(0, start) : [];
    const after = round === rounds - 1 ? launches.slice(end) : [];
    const isCut = end - start === 1 && from < to;
    const own = isCut ? [someTasks(launches[start], from, to)] : launches.slice(start + from, start + to);
    return [...before, ...own, ...after];
  });
}

function interleaved(group: readonly (readonly Launch[])[]): Launch[] | undefined {
  const touched = group.flat().flatMap((launch) => Object.values(launchAccesses(launch)).flat());
  const rounds = Math.ceil(Number(bytesOf(touched.filter(isLarge))) / ROUND_BYTES);
  if (group.length < 2 || rounds > MAX_ROUNDS) return undefined;
  const byCall = group.map((launches) => inRounds(launches, rounds));
  return range(rounds).flatMap((round) => byCall.flatMap((own) => own[round]));
}

/** The steps of a segment's calls. Several threads have a cache each, and would wait for each other in every round. */
export function withReadersInterleaved(calls: readonly Steps[], { hasOneThread }: Target): Steps {
  if (!hasOneThread) return calls.flat();
  const rest = [...calls];
  return range(rest.length).flatMap((place): Steps => {
    const steps = rest[place];
    const group = canTakeTurns(steps) ? findGroup(rest, place) : [];
    const launches = interleaved(group);
    if (!launches) return steps;
    for (const member of group) rest[rest.indexOf(member, place)] = [];
    return launches;
  });
}
