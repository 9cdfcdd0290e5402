/**
 * The caller's side of the tensors that a worker keeps between runs, such as a generator's cache. A tensor whose elements
 * nobody has read cannot have changed, so it is fed by its id.
 *
 * Reading a tensor is synchronous, and may happen after the worker has ended, so this thread has the elements too. A run
 * sends back only the entries that it has appended to a cache. They are joined to the earlier ones if the tensor is read.
 */
import { present } from "../../errors.ts";
import { byteLengthOf } from "../../tensor/dtype.ts";
import { type ElementSource, LazyTensor } from "../../tensor/lazy.ts";
import { joined, type Piece } from "../../tensor/pieces.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { KeptOutput } from "./values.ts";

export interface KeptTensor {
  /** This thread numbers feeds from -1 downwards, and the worker numbers outputs from 1 upwards. */
  readonly id: number;
  /** The elements of an output. */
  readonly piece?: Piece;
}

export class KeptTensors {
  /** The ids of tensors that can no longer be fed, of which the worker has not been told. */
  readonly forgotten: number[] = [];
  private readonly bySource = new WeakMap<ElementSource, KeptTensor>();
  private readonly whenCollected = new FinalizationRegistry<number>((id) => this.forgotten.push(id));
  private lastId = 0;

  /** `send` gives the worker a tensor to keep. */
  constructor(private readonly send: (id: number, tensor: Tensor) => void) {}

  /** The worker's copy of a feed, which is sent now if need be. Undefined for a value that the caller may change. */
  ofFeed(value: Value): KeptTensor | undefined {
    if (!(value instanceof Tensor)) return undefined;
    const source = LazyTensor.sourceOf(value);
    if (!source?.isFixed) return undefined;
    if (!this.bySource.has(source)) {
      this.send(--this.lastId, value);
      this.add(source, { id: this.lastId });
    }
    return this.bySource.get(source);
  }

  /** `feeds` has what `ofFeed` gave for each input of the run. */
  tensorOf({ id, dtype, shape, bytes, continues }: KeptOutput, feeds: readonly (KeptTensor | undefined)[]): Tensor {
    const piece = { bytes: new Uint8Array(bytes), earlier: continues && present(feeds[continues.slot]?.piece) };
    const rows = continues ? sizeOf(shape.slice(0, continues.axis)) : 1;
    const byteLength = byteLengthOf(dtype, sizeOf(shape));
    const source: ElementSource = {
      isFixed: true,
      bytes: () => joined(piece, rows, byteLength),
      release: () => {
        this.bySource.delete(source);
        if (this.whenCollected.unregister(source)) this.forgotten.push(id);
      },
    };
    this.add(source, { id, piece });
    return new LazyTensor(dtype, shape, source);
  }

  private add(source: ElementSource, kept: KeptTensor): void {
    this.bySource.set(source, kept);
    this.whenCollected.register(source, kept.id, source);
  }
}
