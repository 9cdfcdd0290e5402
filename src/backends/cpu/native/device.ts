import { host } from "#host";
import { UnsupportedError } from "../../../errors.ts";
import { librarySource } from "../c/library.ts";
import { C_FLAGS } from "../c/translate.ts";
import type { Device } from "../contract.ts";
import type { Kernel } from "../ir/kernel.ts";
import { loadAddon, MAX_THREADS, STATE_BYTES } from "./addon.ts";
import { type NativeTarget, nativeFlavour } from "./flavours.ts";
import { NativeHostArrays } from "./host-arrays.ts";

/** Returns the path of the library. If the compiler refuses the newer flags, it does without them. */
function buildLibrary(kernels: readonly Kernel[], { target, flags, newerFlags = [] }: NativeTarget): string {
  const { source, hints } = librarySource(kernels, target.lanes);
  const buildWith = (more: readonly string[]) =>
    host.compiler.build(source, [...C_FLAGS, ...flags, ...more, "-lm"], hints);
  try {
    return buildWith(newerFlags);
  } catch (error) {
    if (newerFlags.length === 0 || !(error instanceof UnsupportedError)) throw error;
    return buildWith([]);
  }
}

export interface NativeOptions {
  readonly threads?: number;
  readonly flavour?: NativeTarget;
  /** Whether kernels take subnormal operands and results for 0. It is a mode of the CPU, so their code is the same. */
  readonly flushSubnormals?: boolean;
}

let sharedArrays: NativeHostArrays | undefined;

/** Kernels in C, built by the user's compiler and cached. */
export function createNativeDevice({ threads: wanted = 1, flavour, flushSubnormals }: NativeOptions = {}): Device {
  const { compiler } = host;
  const addon = loadAddon();
  const chosen = flavour ?? nativeFlavour();
  const { target } = chosen;
  const threads = Math.min(wanted, MAX_THREADS);
  let state = addon.open(threads, host.cores(), flushSubnormals ? 1 : 0);
  if (state === 0) throw new UnsupportedError("the system would not set aside memory for the native engine");
  const origin = state + STATE_BYTES;
  sharedArrays ??= new NativeHostArrays(addon);
  const hostArrays = sharedArrays;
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
    expectHostArrays: (count, bytes) => hostArrays.expect(count, bytes),
    hostArray: (bytes, contents) => hostArrays.allocate(bytes, contents),
    map: (...stretch) => device() !== 0 && addon.map(...stretch) !== 0,
    build: (kernels) => ({ library: buildLibrary(kernels, chosen) }),
    load(code) {
      if (!("library" in code)) throw new TypeError("the native device cannot load WebAssembly");
      const table = compiler.load(code.library, () => {
        const loaded = addon.load(device(), code.library);
        if (typeof loaded === "string") throw compiler.unloadable(code.library, loaded);
        return loaded;
      });
      return {
        run: (commands, count, scratch, stride) => addon.run(device(), table, commands, count, scratch, stride),
      };
    },
    release() {
      if (state !== 0) addon.close(state);
      state = 0;
      hostArrays.dropCredit();
    },
  };
}
