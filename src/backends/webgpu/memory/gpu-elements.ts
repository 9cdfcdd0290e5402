/** The elements of a tensor that stays on the GPU. */
import { InputError, present } from "../../../errors.ts";
import { NO_SIZES } from "../../../plan/sizes.ts";
import { byteLengthOf, type DType } from "../../../tensor/dtype.ts";
import { type DeviceElements, isResident, ResidentTensor } from "../../../tensor/resident.ts";
import { type Shape, sizeOf } from "../../../tensor/shape.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { type Gpu, USAGE } from "../gpu.ts";
import { Submission } from "../submission.ts";
import { Block, copyRegion, inWords, type Region } from "./block.ts";
import { bytesAs } from "./stored-bytes.ts";
import { rowsOf, SharedBlock, Store } from "./stores.ts";

/** What to read back for a download, unless it stays on the GPU, and how to make its tensor afterwards. */
export interface Download {
  readonly region?: Region;
  tensorOf(bytes: Uint8Array): Tensor;
}

/** A submission that has read back no more than this is kept, with its memory, for the next read. */
const MAX_KEPT_BYTES = 2 ** 24;

const spareSubmissions = new WeakMap<Gpu, Submission>();

/** Does some work outside a run, waits for it, and gives the bytes of a region. */
async function submit(gpu: Gpu, region?: Region, work?: (submission: Submission) => void): Promise<Uint8Array> {
  const submission = spareSubmissions.get(gpu) ?? new Submission(gpu, []);
  spareSubmissions.delete(gpu);
  try {
    submission.watch(() => work?.(submission));
    const [bytes] = await submission.finish(NO_SIZES, [region]);
    if (bytes.length <= MAX_KEPT_BYTES && !spareSubmissions.has(gpu)) spareSubmissions.set(gpu, submission);
    return bytes;
  } finally {
    if (spareSubmissions.get(gpu) !== submission) submission.destroy();
  }
}

export class GpuElements implements DeviceElements {
  private holders = 1;

  /** It takes over one hold on the store. */
  constructor(
    readonly gpu: Gpu,
    private readonly dtype: DType,
    readonly shape: Shape,
    public store: Store,
  ) {}

  get region(): Region {
    if (this.holders === 0) throw new InputError("a tensor on the GPU is used after it has been disposed");
    const { memory, axis, pitch, isCache } = this.store;
    const { rows, bytes } = rowsOf(this.dtype, this.shape, axis);
    return { block: memory.block, offset: 0, rows, bytes, pitch: isCache ? pitch : bytes };
  }

  async read(): Promise<Uint8Array> {
    return submit(this.gpu, this.region);
  }

  /** A cache's tensor first moves to a buffer of its own, as the caller may write to that, and expects no gaps. */
  buffer(): GPUBuffer {
    const { region, store } = this;
    if (!store.isCache) return region.block.pages[0];
    const { device, target } = this.gpu;
    const block = Block.allocate(device, target, region.rows * region.bytes);
    const commands = device.createCommandEncoder();
    copyRegion(commands, region, block);
    device.queue.submit([commands.finish()]);
    this.store = Store.dense(new SharedBlock(block));
    store.release();
    return block.pages[0];
  }

  retain(): void {
    this.holders++;
  }

  release(): void {
    if (--this.holders === 0) this.store.release();
  }
}

export const residentIn = (gpu: Gpu, store: Store, dtype: DType, shape: Shape): ResidentTensor =>
  new ResidentTensor(dtype, shape, new GpuElements(gpu, dtype, shape, store));

/** The elements of a session's input. */
export function elementsOn({ device }: Gpu, { elements }: ResidentTensor): GpuElements {
  if (elements instanceof GpuElements && elements.gpu.device === device) return elements;
  throw new InputError("an input lies on another GPU device than the session's: read it with getData first");
}

/** Refuses a buffer of the user's that cannot hold a tensor, or cannot be copied in this direction. */
function requireUsable(buffer: GPUBuffer, dtype: DType, shape: Shape, usage: "copySource" | "copyTarget"): void {
  const needed = inWords(byteLengthOf(dtype, sizeOf(shape)));
  const what = `the GPUBuffer of a tensor of ${dtype}[${shape.join(", ")}]`;
  if (!(buffer.size >= needed)) throw new InputError(`${what} has ${buffer.size} bytes, but needs ${needed}`);
  if (buffer.mapState !== "unmapped") throw new InputError(`${what} is mapped: call unmap first`);
  if (buffer.usage & USAGE[usage]) return;
  throw new InputError(`${what} needs the usage GPUBufferUsage.${usage === "copySource" ? "COPY_SRC" : "COPY_DST"}`);
}

/** A tensor in a buffer of the user's, which tgc never frees. */
export function tensorInBuffer(gpu: Gpu, buffer: GPUBuffer, dtype: DType, shape: Shape): ResidentTensor {
  requireUsable(buffer, dtype, shape, "copySource");
  return residentIn(gpu, Store.dense(new SharedBlock(Block.of(buffer), () => {})), dtype, shape);
}

/** Copies a tensor, from the host or from the GPU, to the start of a buffer. */
export async function writeToBuffer(gpu: Gpu, buffer: GPUBuffer, tensor: Tensor): Promise<void> {
  requireUsable(buffer, tensor.dtype, tensor.shape, "copyTarget");
  const block = Block.of(buffer);
  await submit(gpu, undefined, (submission) => {
    if (isResident(tensor)) copyRegion(submission.commands(), elementsOn(gpu, tensor).region, block);
    else block.write(gpu.device.queue, 0, bytesAs(tensor, tensor.dtype));
  });
}

/** A copy on the GPU of a tensor on the host. */
export async function uploaded(gpu: Gpu, tensor: Tensor): Promise<ResidentTensor> {
  const bytes = bytesAs(tensor, tensor.dtype);
  let block: Block | undefined;
  await submit(gpu, undefined, () => {
    block = Block.allocate(gpu.device, gpu.target, bytes.length);
    block.write(gpu.device.queue, 0, bytes);
  });
  return residentIn(gpu, Store.dense(new SharedBlock(present(block))), tensor.dtype, tensor.shape);
}
