/** Kernels as the source of a shared library, arranged so that it builds quickly. */
import type { BuildHints } from "../../../host/host.ts";
import type { Kernel } from "../ir/kernel.ts";
import INTRINSICS from "./intrinsics.c";
import { translateToParts } from "./translate.ts";

const GCC_FLAGS = ["-DWITHOUT_IMMINTRIN"];

/** With less source than this, a unit would spend much of its time on starting the compiler and reading the prelude. */
const MIN_UNIT_CHARACTERS = 30_000;
const MAX_UNITS = 8;

/** The source is cut into `UNITS` stretches of equal length, and a function belongs to the one that has its middle. */
const linkageOf = (length: number) => `#ifdef UNITS
#define LINKAGE __attribute__((noinline, visibility("hidden")))
#define IN_UNIT(middle) (middle * UNITS / ${length} == UNIT)
#else
#define LINKAGE static __attribute__((noinline))
#define IN_UNIT(middle) 1
#endif`;

export function librarySource(kernels: readonly Kernel[], lanes: number): { source: string; hints: BuildHints } {
  const { prelude, usesMatrices, functions, table } = translateToParts(kernels, lanes);
  let length = 0;
  const definitions = functions.map(({ head, body }) => {
    const middle = length + (body.length >> 1);
    length += body.length;
    return `LINKAGE ${head};\n#if IN_UNIT(${middle})\nLINKAGE ${head} ${body}#endif`;
  });
  // AMX needs the compiler's own header.
  const intrinsics = usesMatrices ? [] : [INTRINSICS];
  const source = [...intrinsics, prelude, linkageOf(length), ...definitions, `#if IN_UNIT(0)\n${table}#endif\n`].join(
    "\n",
  );
  const maxUnits = Math.max(Math.min(Math.floor(length / MIN_UNIT_CHARACTERS), MAX_UNITS), 1);
  return { source, hints: { maxUnits, gccFlags: GCC_FLAGS } };
}
