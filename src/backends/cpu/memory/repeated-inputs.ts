/**
 * Keeps on the device an input that is fed in run after run, as an encoder's keys are to its decoder, or a loop's
 * captures to its body. That is safe only for a tensor with an identity, as any other may have been changed in between.
 */
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { callsOf, isHostCall } from "../../../plan/plan.ts";
import { identityOf } from "../../../tensor/pinned.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { fillsBuffer } from "../contract.ts";
import { type Executable, launchAccesses } from "../executable.ts";
import type { Heap, MemoryBlock } from "./heap.ts";

interface FedInput {
  /** The identity of the last feed. Once there is a block, this is what the block holds. */
  identity?: object;
  block?: MemoryBlock;
}

export class RepeatedInputs {
  private readonly inputs = new Map<PlanBuffer, FedInput>();

  /** An input qualifies if it fills its buffer in row-major order, and no kernel writes there. */
  constructor(
    executable: Executable,
    private readonly heap: Heap,
  ) {
    const calls = callsOf(executable);
    for (const call of calls) {
      if (call.kind !== "upload") continue;
      const { view } = call;
      if (view.buffer.role === "input" && fillsBuffer(view)) this.inputs.set(view.buffer, {});
    }
    for (const call of calls) {
      if (!isHostCall(call)) for (const buffer of launchAccesses(call).writes) this.inputs.delete(buffer);
    }
  }

  /** To be called once the heap has freed its work blocks. */
  forget(): void {
    for (const buffer of this.inputs.keys()) this.inputs.set(buffer, {});
  }

  /**
   * The address of a block that holds the tensor, if the buffer's feeds have ever repeated. Otherwise the caller uploads
   * the tensor to the arena.
   */
  hold(buffer: PlanBuffer, tensor: Tensor, bytes: number): number | undefined {
    const input = this.inputs.get(buffer);
    if (!input) return undefined;
    const identity = identityOf(tensor);
    const repeats = identity !== undefined && identity === input.identity;
    if (input.block && repeats) return input.block.address;
    input.identity = undefined;
    if (input.block || repeats) {
      input.block = this.heap.grow(input.block, bytes);
      this.heap.write(input.block.address, tensor, buffer.storage);
    }
    input.identity = identity;
    return input.block?.address;
  }
}
