/** The instruction sets for which the native engine builds kernels, and the choice among them. */
import { host } from "#host";
import { InputError, quote } from "../../../errors.ts";
import { choices } from "../../../suggest.ts";
import type { Target } from "../contract.ts";
import { FEATURES, loadAddon } from "./addon.ts";

/**
 * A CPU, as the generators' target and the C compiler's flags. The flags name the CPU, so they are also part of the
 * cache key.
 */
export interface NativeTarget {
  readonly target: Target;
  readonly flags: readonly string[];
  /** Flags that an older compiler may refuse. The kernels give the same results without them, more slowly. */
  readonly newerFlags?: readonly string[];
}

/** `needs` has the bit of each of the `FEATURES` that the CPU must have. */
type InstructionSet = NativeTarget & { readonly needs: number };

const AVX2 = ["-mavx2", "-mfma", "-mf16c"];
const AVX512 = [...AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"];
const VNNI = [...AVX512, "-mavx512vnni"];

const PAIRS = { integerTile: "bytePairs", hasSmallDot: true } as const;
const QUADS = { integerTile: "byteQuads" } as const;

/** From the slowest to the fastest, by the names that `TGC_MAX_ISA` takes. */
export const X86: Readonly<Record<string, InstructionSet>> = {
  sse2: { needs: 0, target: { lanes: 4, accumulators: 12, integerTile: "bytePairs" }, flags: [] },
  avx2: { needs: FEATURES.AVX2, target: { lanes: 8, accumulators: 12, ...PAIRS }, flags: AVX2 },
  avxvnni: {
    needs: FEATURES.AVX2 | FEATURES.AVX_VNNI,
    target: { lanes: 8, accumulators: 12, ...QUADS },
    flags: AVX2,
    newerFlags: ["-mavxvnni"],
  },
  avx512: { needs: FEATURES.AVX512, target: { lanes: 16, accumulators: 24, ...PAIRS }, flags: AVX512 },
  avx512vnni: {
    needs: FEATURES.AVX512 | FEATURES.VNNI,
    target: { lanes: 16, accumulators: 24, ...QUADS },
    flags: VNNI,
  },
  amx: {
    needs: FEATURES.AVX512 | FEATURES.VNNI | FEATURES.AMX,
    target: { lanes: 16, accumulators: 24, ...QUADS, hasMatrices: true },
    flags: VNNI,
    newerFlags: ["-DWITH_AMX"],
  },
};

export const ARM: Readonly<Record<string, InstructionSet>> = {
  neon: { needs: 0, target: { lanes: 4, accumulators: 24, integerTile: "bytePairs" }, flags: [] },
  dotprod: {
    needs: FEATURES.DOTPROD,
    target: { lanes: 4, accumulators: 24, integerTile: "signedQuads" },
    flags: [],
    newerFlags: ["-march=armv8.2-a+dotprod"],
  },
};

/** Those of this kind of CPU. */
export const instructionSets = (): Readonly<Record<string, InstructionSet>> =>
  host.compiler.architecture === "arm64" ? ARM : X86;

/** The names of the instruction sets that this CPU has, the fastest first, up to `limit`. That matters only on x86-64. */
export function supportedSets(limit = globalThis.process?.env?.TGC_MAX_ISA || "amx"): string[] {
  const names = Object.keys(X86);
  if (!names.includes(limit)) throw new InputError(`TGC_MAX_ISA cannot be ${quote(limit)}${choices(limit, names)}`);
  const sets = instructionSets();
  const allowed = sets === ARM ? Object.keys(ARM) : names.slice(0, names.indexOf(limit) + 1);
  const features = loadAddon().features();
  return allowed.filter((name) => (features & sets[name].needs) === sets[name].needs).reverse();
}

/** The fastest of them. */
export const nativeFlavour = (limit?: string): NativeTarget => instructionSets()[supportedSets(limit)[0]];
