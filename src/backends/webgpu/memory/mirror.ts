import { type ElementSource, LazyTensor } from "../../../tensor/lazy.ts";
import { joined, type Piece } from "../../../tensor/pieces.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { Store } from "./stores.ts";

/**
 * The host's copy of a cache, as the pieces that its runs have read back. It is complete, so it does not hold the store
 * that it was read from, whose memory may have been freed since.
 */
export class Mirror implements ElementSource {
  readonly isFixed = true;
  readonly isShareable = true;
  private readonly piece: Piece;

  /** `added` has the entries that follow those of `earlier`. */
  constructor(
    readonly store: Store,
    private readonly rows: number,
    readonly rowBytes: number,
    added: Uint8Array,
    earlier?: Mirror,
  ) {
    this.piece = { bytes: added, earlier: earlier?.piece };
  }

  /** That of a tensor which nobody has read, if it has grown along this axis. */
  static of(tensor: Tensor, axis: number): Mirror | undefined {
    const source = LazyTensor.sourceOf(tensor);
    return source instanceof Mirror && source.store.axis === axis ? source : undefined;
  }

  bytes(): Uint8Array {
    return joined(this.piece, this.rows, this.rows * this.rowBytes);
  }

  entriesAfter(earlier: ElementSource): { axis: number; bytes: Uint8Array } | undefined {
    const continues = earlier instanceof Mirror && earlier.piece === this.piece.earlier;
    return continues ? { axis: this.store.axis, bytes: this.piece.bytes.slice() } : undefined;
  }
}
