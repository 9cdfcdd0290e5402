/** Buffers, and the views through which calls read and write them. */
import * as D from "../dims/index.ts";
import { DTYPES, type DType } from "../tensor/dtype.ts";

/**
 * What a buffer is for. That settles who owns its contents, and how long they last:
 *
 * - `constant`: the session's. It is filled once, at load, from a weight or by calls.
 * - `state`: the session's. It starts as zeros, and keeps what one run writes for the next. Its size is fixed.
 * - `input` and `output`: the run's copy of a tensor of the caller's.
 * - `cache`: holds an input and the output that continues it, and is lent to the run. See `caches.ts`.
 * - `temporary`: the run's, from the first call that touches it to the last.
 */
export type BufferRole = "constant" | "state" | "input" | "output" | "cache" | "temporary";

/** A stretch of memory with no address. A backend chooses where it lies. */
export interface PlanBuffer {
  readonly role: BufferRole;
  /** The type in which each element is held. A backend may hold a float16 as a float32, or a 4-bit integer in a byte. */
  readonly storage: DType;
  readonly bytes: D.Dim;
}

/**
 * A tensor in a buffer. Strides and offset count elements, and a stride may be 0, negative or symbolic. Floats lie in
 * the buffer's storage type, which may be wider or narrower than `dtype`.
 */
export interface View extends D.Layout {
  readonly buffer: PlanBuffer;
  readonly dtype: DType;
}

export interface Allocation {
  readonly role: BufferRole;
  readonly storage: DType;
  /** The axes from outermost to innermost. The default is row-major. */
  readonly order?: readonly number[];
}

/** A view of the whole of a new buffer. */
export function newView(dtype: DType, shape: readonly D.Dim[], { role, storage, order }: Allocation): View {
  const { bits } = DTYPES[storage];
  const count = D.product(shape);
  const bytes = bits < 8 ? D.ceilDiv(count, 8 / bits) : D.mul(count, bits / 8);
  return { ...D.denseLayout(shape, order), buffer: { role, storage, bytes }, dtype };
}

export const isConstant = ({ buffer }: View): boolean => buffer.role === "constant";

/** Whether the session owns a buffer, so that it outlives each run. */
export const outlivesRun = ({ role }: PlanBuffer): boolean => role === "constant" || role === "state";

/** Whether a view can be read at load, when no symbol has a value yet. */
export const isKnownAtLoad = (view: View): boolean =>
  isConstant(view) && D.isStatic([...view.shape, ...view.strides, view.offset]);

/** The order of the axes of an [N, C, ...spatial] image whose channels are contiguous. */
export const channelsLastOrder = (rank: number): number[] => [
  0,
  ...Array.from({ length: rank - 2 }, (_, axis) => axis + 2),
  1,
];
