/** Kernels as the source of a shared library, arranged so that it builds quickly. */
import { host } from "#host";
import type { BuildHints } from "../../../host/host.ts";
import type { Kernel } from "../ir/kernel.ts";
import INTRINSICS from "./intrinsics.c";
import { type CFunction, translateToParts } from "./translate.ts";

/**
 * The generators have already unrolled and vectorised the loops, and have shared their common parts, so most of what
 * GCC does at -O2 finds nothing. These flags have been timed only on x86-64.
 */
const GCC_FLAGS = [
  "-DWITHOUT_IMMINTRIN -O1",
  // The passes of -O2 that are quick, and do help. Without the first, GCC leaves out `vzeroupper`.
  "-fexpensive-optimizations -fipa-cp -fipa-sra -fipa-ra -fcaller-saves -fpeephole2",
  "-freorder-blocks-algorithm=stc -falign-functions -falign-loops -falign-jumps",
  // The passes of -O1 that are slow, and do not.
  "-fno-ivopts -fno-tree-dominator-opts -fno-thread-jumps -fno-tree-pta -fno-tree-dse",
  // GCC keeps no trail of macros for its messages, and collects no garbage in its first 200 MB.
  "-ftrack-macro-expansion=0 --param=ggc-min-heapsize=200000",
].flatMap((line) => line.split(" "));

/** With less source than this, a unit would spend much of its time on starting the compiler and reading the prelude. */
const MIN_UNIT_CHARACTERS = 30_000;
const MAX_UNITS = 8;

/** The source is cut into `UNITS` stretches of equal length, and a group belongs to the one that has its middle. */
const linkageOf = (length: number) => `#define PRIVATE static __attribute__((noinline))
#ifdef UNITS
#define SHARED __attribute__((noinline, visibility("hidden")))
#define IN_UNIT(middle) (middle * UNITS / ${length} == UNIT)
#else
#define SHARED PRIVATE
#define IN_UNIT(middle) 1
#endif`;

/** A function, with the routines that nothing outside the group calls. */
interface Group {
  readonly entry: CFunction;
  readonly routines: CFunction[];
}

/** A routine stays in the unit of its callers if it can, so that the compiler drops its constant and unused parameters. */
function groupsOf(functions: readonly CFunction[]): Group[] {
  const groups: Group[] = [];
  const callers = functions.map(() => new Set<Group>());
  for (const [place, entry] of [...functions.entries()].reverse()) {
    const isPrivate = callers[place].size === 1;
    const [group] = isPrivate ? callers[place] : [{ entry, routines: [] } as Group];
    if (isPrivate) group.routines.unshift(entry);
    else groups.unshift(group);
    for (const callee of entry.callees) callers[callee].add(group);
  }
  return groups;
}

export function librarySource(kernels: readonly Kernel[], lanes: number): { source: string; hints: BuildHints } {
  const { prelude, usesMatrices, functions, table } = translateToParts(kernels, lanes);
  let length = 0;
  const definitions = groupsOf(functions).map(({ entry, routines }) => {
    const text = [
      ...routines.map(({ head, body }) => `PRIVATE ${head} ${body}`),
      `SHARED ${entry.head} ${entry.body}`,
    ].join("");
    const middle = length + (text.length >> 1);
    length += text.length;
    return `SHARED ${entry.head};\n#if IN_UNIT(${middle})\n${text}#endif`;
  });
  // AMX needs the compiler's own header.
  const intrinsics = usesMatrices ? [] : [INTRINSICS];
  const source = [...intrinsics, prelude, linkageOf(length), ...definitions, `#if IN_UNIT(0)\n${table}#endif\n`].join(
    "\n",
  );
  const maxUnits = Math.max(Math.min(Math.floor(length / MIN_UNIT_CHARACTERS), MAX_UNITS), 1);
  return { source, hints: { maxUnits, gccFlags: host.compiler.architecture === "x64" ? GCC_FLAGS : [] } };
}
