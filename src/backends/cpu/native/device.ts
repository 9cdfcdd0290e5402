import { host } from "#host";
import { InputError, quote, UnsupportedError } from "../../../errors.ts";
import { choices } from "../../../suggest.ts";
import { C_FLAGS, translateToC } from "../c/translate.ts";
import type { Device, Target } from "../contract.ts";
import { loadAddon, MAX_THREADS, STATE_BYTES } from "./addon.ts";

/**
 * A CPU, as the generators' target and the C compiler's flags. The flags name the CPU, so they are also part of the
 * cache key.
 */
export interface NativeTarget {
  readonly target: Target;
  readonly flags: readonly string[];
}

const AVX2 = ["-mavx2", "-mfma", "-mf16c"];
const AVX512 = [...AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"];

/** The x86-64 instruction sets, indexed by `Addon.level`. */
const X86: readonly NativeTarget[] = [
  { target: { lanes: 4, accumulators: 12, integerTile: "bytePairs" }, flags: [] },
  { target: { lanes: 8, accumulators: 12, integerTile: "bytePairs", hasSmallDot: true }, flags: AVX2 },
  { target: { lanes: 16, accumulators: 24, integerTile: "bytePairs", hasSmallDot: true }, flags: AVX512 },
  { target: { lanes: 16, accumulators: 24, integerTile: "byteQuads" }, flags: [...AVX512, "-mavx512vnni"] },
];

const NEON: NativeTarget = { target: { lanes: 4, accumulators: 24, integerTile: "bytePairs" }, flags: [] };

/** The names of `X86`'s instruction sets. */
const INSTRUCTION_SETS = ["sse2", "avx2", "avx512", "avx512vnni"];

/** The widest instruction set that this CPU has, up to `limit`. The limit matters only on x86-64. */
export function nativeFlavour(limit = globalThis.process?.env?.TGC_MAX_ISA || "avx512vnni"): NativeTarget {
  const level = INSTRUCTION_SETS.indexOf(limit);
  if (level < 0) throw new InputError(`TGC_MAX_ISA cannot be ${quote(limit)}${choices(limit, INSTRUCTION_SETS)}`);
  return host.compiler.architecture === "arm64" ? NEON : X86[Math.min(level, loadAddon().level())];
}

export interface NativeOptions {
  readonly threads?: number;
  readonly flavour?: NativeTarget;
  /** Whether kernels take subnormal operands and results for 0. It is a mode of the CPU, so their code is the same. */
  readonly flushSubnormals?: boolean;
}

/** Kernels in C, built by the user's compiler and cached. */
export function createNativeDevice({ threads: wanted = 1, flavour, flushSubnormals }: NativeOptions = {}): Device {
  const { compiler } = host;
  const addon = loadAddon();
  const { target, flags } = flavour ?? nativeFlavour();
  const threads = Math.min(wanted, MAX_THREADS);
  let state = addon.open(threads, flushSubnormals ? 1 : 0);
  if (state === 0) throw new UnsupportedError("the system would not set aside memory for the native engine");
  const origin = state + STATE_BYTES;
  // After `release`, any access would crash the process.
  const device = () => {
    if (state === 0) throw new Error("the native device has been released");
    return state;
  };
  return {
    target,
    threads,
    origin,
    reserve(end) {
      if (end < 2 ** 52 && addon.reserve(device(), end)) return;
      const mebibytes = Math.ceil((end - origin) / 2 ** 20);
      throw new UnsupportedError(`this run needs ${mebibytes} MiB of memory, but the system would not give that much`);
    },
    write: (address, bytes) => device() && addon.write(address, bytes),
    read: (address, into) => device() && addon.read(address, into),
    readIntoZeros: (address, into) => device() && addon.read_into_zeros(address, into),
    map: (...stretch) => device() !== 0 && addon.map(...stretch) !== 0,
    build: (kernels) => ({
      library: compiler.build(translateToC(kernels, target.lanes), [...C_FLAGS, ...flags, "-lm"]),
    }),
    load(code) {
      if (!("library" in code)) throw new TypeError("the native device cannot load WebAssembly");
      const table = addon.load(device(), code.library);
      if (typeof table === "string") throw compiler.unloadable(code.library, table);
      return {
        run: (commands, count, scratch, stride) => addon.run(device(), table, commands, count, scratch, stride),
      };
    },
    release() {
      if (state !== 0) addon.close(state);
      state = 0;
    },
  };
}
