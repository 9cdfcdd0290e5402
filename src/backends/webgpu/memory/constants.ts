/** The buffers that outlive a run: weights, what is computed from them at load, and state. */
import { present } from "../../../errors.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { fillingOrder, makersOf } from "../../../plan/liveness.ts";
import { NO_SIZES } from "../../../plan/sizes.ts";
import { Weight } from "../../../tensor/weight.ts";
import { DispatchList } from "../dispatch-list.ts";
import type { Dispatch, Executable } from "../executable.ts";
import type { Pipelines } from "../pipelines.ts";
import type { Submission } from "../submission.ts";
import { pagesOf } from "../target.ts";
import { Block } from "./block.ts";
import { bytesAs } from "./stored-bytes.ts";

/** Bytes of a weight that are read at a time. */
const CHUNK = 2 ** 22;

/** The queue holds a copy of all that is written until it has been done, so loading waits after this many bytes. */
const MAX_PENDING_BYTES = 2 ** 26;

/** The other constants that one is made from. */
function partsOf({ constants }: Executable, buffer: PlanBuffer): PlanBuffer[] {
  const makers = makersOf(constants.get(buffer));
  const written = new Set(makers.flatMap(({ writes }) => writes));
  return [...new Set(makers.flatMap(({ reads }) => reads))].filter((part) => !written.has(part));
}

/** The variants of a model have buffers of their own, but share the memory of those that have the same contents. */
export class ConstantStore {
  private readonly byRecipe = new Map<number, Block>();
  private readonly recipes = new WeakMap<PlanBuffer, number>();
  private readonly objectNumbers = new WeakMap<object, number>();
  private readonly textNumbers = new Map<string, number>();
  private count = 0;

  constructor(private readonly pipelines: Pipelines) {}

  readonly blockOf = (buffer: PlanBuffer): Block => present(this.byRecipe.get(present(this.recipes.get(buffer))));

  /** Puts the wanted buffers in place, and frees what was needed only to make them. */
  async fill(executable: Executable, wanted: ReadonlySet<PlanBuffer>, submission: Submission): Promise<void> {
    const parts = (buffer: PlanBuffer) => partsOf(executable, buffer);
    for (const buffer of fillingOrder([...wanted], parts)) this.recipes.set(buffer, this.recipeOf(executable, buffer));
    const recipeOf = (buffer: PlanBuffer) => present(this.recipes.get(buffer));
    const isFilled = (buffer: PlanBuffer) => this.byRecipe.has(recipeOf(buffer));
    const order = fillingOrder([...wanted], parts, isFilled);
    const lastReader = new Map(order.flatMap((buffer) => parts(buffer).map((part) => [recipeOf(part), buffer])));
    const made = new Set(order.map(recipeOf));
    const kept = new Set([...wanted].map(recipeOf));
    const spent: { destroy(): void }[] = [];
    const drop = (recipe: number) => {
      const block = this.byRecipe.get(recipe);
      if (block) spent.push(block);
      this.byRecipe.delete(recipe);
    };
    try {
      let pendingBytes = 0;
      for (const buffer of order) {
        if (!isFilled(buffer)) this.write(buffer, executable.constants.get(buffer), submission, spent);
        for (const part of parts(buffer).map(recipeOf)) {
          if (made.has(part) && !kept.has(part) && lastReader.get(part) === buffer) drop(part);
        }
        pendingBytes += NO_SIZES.of(buffer.bytes);
        if (pendingBytes < MAX_PENDING_BYTES && buffer !== order.at(-1)) continue;
        await submission.finish(NO_SIZES);
        for (const memory of spent.splice(0)) memory.destroy();
        pendingBytes = 0;
      }
    } catch (error) {
      // After a failure, a half-filled buffer must not be mistaken for a filled one.
      for (const recipe of made) drop(recipe);
      for (const memory of spent) memory.destroy();
      throw error;
    }
  }

  release(): void {
    for (const block of this.byRecipe.values()) block.destroy();
    this.byRecipe.clear();
  }

  private numberOf(key: object | string): number {
    const number = (typeof key === "string" ? this.textNumbers.get(key) : this.objectNumbers.get(key)) ?? this.count++;
    if (typeof key === "string") this.textNumbers.set(key, number);
    else this.objectNumbers.set(key, number);
    return number;
  }

  /** A number that is the same for buffers that are filled in the same way. Its parts have theirs already. */
  private recipeOf(executable: Executable, buffer: PlanBuffer): number {
    const source = executable.constants.get(buffer);
    if (source === undefined) return this.numberOf(buffer);
    if (source instanceof Weight)
      return this.numberOf(`${this.numberOf(source.contents)} ${source.dtype} ${buffer.storage}`);
    const written = [buffer, ...source.flatMap(({ writes }) => writes)];
    const nameOf = (part: PlanBuffer) =>
      written.includes(part) ? `w${written.indexOf(part)}` : this.recipes.get(part);
    const steps = source.map(({ code, args, bound }) => [this.numberOf(code), args, bound.map(nameOf)]);
    return this.numberOf(JSON.stringify([buffer.bytes, steps]));
  }

  /** A buffer with no source is state. A new GPUBuffer holds zeros. */
  private write(
    buffer: PlanBuffer,
    source: Weight | readonly Dispatch[] | undefined,
    submission: Submission,
    spent: { destroy(): void }[],
  ): void {
    const { target } = submission.gpu;
    submission.watch((device) => {
      const allocate = (part: PlanBuffer) =>
        Block.allocate(device, target, NO_SIZES.of(part.bytes), pagesOf(part, target));
      const block = allocate(buffer);
      this.byRecipe.set(present(this.recipes.get(buffer)), block);
      if (source instanceof Weight) {
        const chunks =
          source.dtype === buffer.storage ? source.chunks(CHUNK) : [bytesAs(source.tensor(), buffer.storage)];
        let offset = 0;
        for (const chunk of chunks) {
          block.write(device.queue, offset, chunk);
          offset += chunk.length;
        }
      } else if (source) {
        // The dispatches may write other buffers too, which need memory only while they run.
        const others = [...new Set(source.flatMap(({ writes }) => writes))].filter((part) => part !== buffer);
        const scratch = new Map(others.map((part) => [part, allocate(part)]));
        const list = new DispatchList(source, this.pipelines, submission);
        spent.push(list, ...scratch.values());
        list.resize(NO_SIZES);
        list.record(0, source.length, (part) => scratch.get(part) ?? this.blockOf(part));
      }
    });
  }
}
