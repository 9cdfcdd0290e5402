/** Puts a kernel's body and all that it needs together as a WGSL module. */
import * as D from "../../../dims/index.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { INTEGERS } from "../formulas/integers.ts";
import { MATH } from "../formulas/math.ts";
import { arraysOf, declareBuffer, declareBundled, needsHalves } from "./bindings.ts";
import { FLOATS } from "./floats.ts";
import { calledBy, libraryOf } from "./library.ts";
import type { Shader } from "./shader.ts";

const LIBRARY = libraryOf(FLOATS, INTEGERS, MATH);

/** The first invocation that fails leaves the number of its check, and the value. `submission.ts` reads them. */
const failureCode = (binding: number) => /* wgsl */ `
struct Status { failures: atomic<u32>, check: i32, value: vec2u }
@group(0) @binding(${binding}) var<storage, read_write> status: Status;
fn fail(check: i32, value: vec2u) {
  if (atomicExchange(&status.failures, 1u) == 0u) { status.check = check; status.value = value; }
}`;

export interface EntryPoint {
  readonly workgroupSize: number;
  readonly workgroups: D.Dim;
  readonly body: string;
}

/** One buffer that holds copies of others, each from a word of its own on. */
export interface Bundle {
  readonly buffer: PlanBuffer;
  readonly starts: ReadonlyMap<PlanBuffer, D.Dim>;
}

/** Binding 0 has the arguments. The pages of `bound` come next, and last the status, if the kernel has checks. */
export function moduleOf(k: Shader, entry: EntryPoint, bundle?: Bundle): { code: string; bound: PlanBuffer[] } {
  const { target } = k;
  const bundleUse = bundle && k.use(bundle.buffer, "isRead");
  const lines: string[] = [];
  const arrays: string[] = [];
  const bound: PlanBuffer[] = [];
  for (const use of k.uses.values()) {
    const start = bundle?.starts.get(use.buffer);
    if (bundleUse && start !== undefined) lines.push(...declareBundled(use, bundleUse, k.size(start)));
    else {
      lines.push(...declareBuffer(use, 1 + arrays.length, target));
      arrays.push(...arraysOf(use, target));
      bound.push(use.buffer);
    }
  }
  if (k.checks.length > 0) lines.push(failureCode(1 + arrays.length));
  // The layout is taken from the code, and leaves out a binding that the entry point never mentions.
  const mentions = [...arrays, ...(k.checks.length > 0 ? ["status"] : [])].map((name) => `_ = &${name};`);
  const main = /* wgsl */ `
@compute @workgroup_size(${entry.workgroupSize})
fn main(@builtin(workgroup_id) place: vec3u, @builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) local: u32) {
  ${mentions.join(" ")}
  let group = i32(place.y * grid.x + place.x);
  let thread = i32(local);
  if (group >= ${k.argument(entry.workgroups)}) { return; }
  ${entry.body}
}`;
  const args = `@group(0) @binding(0) var<uniform> args: array<vec4i, ${D.ceilDiv(k.args.length, 4)}>;`;
  const text = [args, ...lines, ...k.declarations, main].join("\n");
  const directives = [
    ...([...k.uses.values()].some((use) => needsHalves(use, target)) ? ["enable f16;"] : []),
    ...(/\bsubgroup[A-Z]\w*\(/.test(text) ? ["enable subgroups;"] : []),
  ];
  return { code: [...directives, ...calledBy(text, LIBRARY), text].join("\n"), bound };
}
