import { lifetimesOf } from "../../plan/liveness.ts";
import type { Device } from "./contract.ts";
import { type Executable, launchAccesses } from "./executable.ts";
import { Launcher } from "./launcher.ts";
import { CachePools } from "./memory/cache-pools.ts";
import { ConstantStore } from "./memory/constants.ts";
import { Heap } from "./memory/heap.ts";
import { FileMappings } from "./memory/mappings.ts";
import { CpuProgram } from "./program.ts";

/** Puts executables on one device, where they share their memory and their constants. */
export class Loader {
  readonly heap: Heap;
  readonly constants: ConstantStore;
  readonly launcher: Launcher;
  readonly caches: CachePools;
  private loads = 0;

  constructor(readonly device: Device) {
    this.heap = new Heap(device, () => this.makeRoom());
    this.caches = new CachePools(this.heap);
    const mappings = new FileMappings(device, this.heap);
    this.launcher = new Launcher(device, this.heap, mappings);
    this.constants = new ConstantStore(device, this.heap, mappings, this.launcher);
  }

  /** Loads the code, and reads and packs the weights. If that fails, the memory is left as it was. */
  load(executable: Executable, code = this.device.load(executable.code)): CpuProgram {
    const lifetimes = lifetimesOf(executable, launchAccesses);
    this.loads++;
    this.constants.fill(executable.constants, lifetimes.lasting, code);
    return new CpuProgram(executable, code, lifetimes, this);
  }

  /** Frees the device. The tensors of its caches stay valid. */
  release(): void {
    this.caches.clear();
    this.device.release();
  }

  /** Frees the arenas and caches of all programs, so that the next one to run can use their memory. */
  freeWorkMemory(): void {
    this.caches.clear();
    this.heap.freeWorkBlocks();
  }

  /** Leaves the memory as empty as a new device's. See `OutOfMemoryError`. */
  private makeRoom(): boolean {
    // The failed run may have changed the state, and a second attempt would change it twice.
    if (this.constants.holdsState) return false;
    this.freeWorkMemory();
    // The first executable's constants lie as in a new device. Later ones may not be needed, and lie among the gaps.
    if (this.loads > 1) this.constants.evict();
    return true;
  }
}
