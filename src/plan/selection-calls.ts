/** The specs of the calls whose data says which elements count, or how many there are. */
import type { Dim } from "../dims/index.ts";
import type { View } from "./buffers.ts";

/** `below` allows [0, limit), and `atMost` allows [0, limit]. */
export type Allowed = "nonZero" | "finite" | "below" | "atMost";

/** A copy that fails the run at a value that is not allowed. */
export interface CheckSpec {
  readonly input: View;
  readonly allowed: Allowed;
  readonly limit: Dim;
  /** As a guard's, with the value for the left side and the limit for the right. */
  readonly complaint: string;
  readonly output: View;
}

export interface NonZeroSpec {
  readonly input: View;
  /** The count is an int64 scalar. The indices are [axis, element] in row-major order, with room for just that count. */
  readonly writes: "count" | "indices";
  readonly output: View;
}

/** The size of an axis, from scalars. Each is worked out in float64, and the output is an int64 scalar. */
export type ExtentSpec = { readonly output: View } & (
  | {
      /** The elements from `start` up to `limit`, in steps that are not 0. It is 2^62 where there is no end. */
      readonly of: "range";
      readonly start: View;
      readonly limit: View;
      readonly step: View;
    }
  | {
      /** floor(size * scale), where the product is first rounded to float32 unless the scale is a multiple of 1/256. */
      readonly of: "scaled";
      readonly size: Dim;
      /** One that is not above 0 and below the limit on sizes gives -1. */
      readonly scale: View;
    }
);

/**
 * For each image and class, goes through the boxes from the best score down, and keeps each whose intersection over union
 * with no kept box is over `threshold`. Of equal scores the earlier box goes first, and NaN goes last.
 */
export interface SuppressSpec {
  /** [image, box, 4]: two opposite corners, or if `centred` the centre and the sides. */
  readonly boxes: View;
  readonly centred: boolean;
  /** [image, class, box] */
  readonly scores: View;
  /** Scalars. Only a score above `leastScore` counts, and a class keeps up to `most` boxes. */
  readonly leastScore?: View;
  readonly threshold: View;
  readonly most: View;
  /** No class can keep more than this. */
  readonly room: Dim;
  /** Row-major [images * classes * room, 3] of int64. The first `count` rows get an image, a class and a box. */
  readonly selected: View;
  readonly count: View;
}

/** Cuts each region into the bins of the output, and pools bilinear samples of the input in each, as RoiAlign does. */
export interface AlignRegionsSpec {
  /** [image, channel, height, width] */
  readonly input: View;
  /** [region, 4]: x1, y1, x2, y2, which `scale` turns into pixels. */
  readonly regions: View;
  readonly scale: number;
  /** [region]. Each is in range. */
  readonly images: View;
  /** Whether corners move by half a pixel. If not, a region is at least one pixel wide and high. */
  readonly centred: boolean;
  /** Along each side of a bin. 0 means one for each pixel. */
  readonly samples: number;
  /** `max` takes the greatest weighted pixel of any sample. */
  readonly operation: "average" | "max";
  /** [region, channel, row, column] */
  readonly output: View;
}
