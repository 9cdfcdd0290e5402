/** Windows that slide over an image. */
import type { View } from "../../../plan/buffers.ts";
import type { Sliding } from "../../../plan/kernel-calls.ts";
import type { Index, Shader } from "../wgsl/shader.ts";

/** Where a tap of an output lies in the image, along each spatial axis. */
export const tapPlaces = (k: Shader, sliding: Omit<Sliding, "window">, output: Index, tap: Index): string[] =>
  output.map(
    (place, axis) =>
      `(${place} * ${k.size(sliding.strides[axis])} + ${tap[axis]} * ${k.size(sliding.dilations[axis])} - ${k.size(sliding.padsBefore[axis])})`,
  );

/** Whether places along the spatial axes lie in the image, and not in its padding. */
export const isInside = (k: Shader, image: Pick<View, "shape">, places: Index): string =>
  places.map((place, axis) => `(u32(${place}) < u32(${k.size(image.shape[axis + 2])}))`).join(" & ") || "true";

/** Loops over the taps of one output's window, those in the padding too. */
export function forEachTap(
  k: Shader,
  sliding: Sliding,
  output: Index,
  visit: (places: Index, tap: Index) => string,
): string {
  const tap = sliding.window.map((_, axis) => `tap${axis}`);
  return tap.reduceRight(
    (body, name, axis) => `for (var ${name} = 0; ${name} < ${k.size(sliding.window[axis])}; ${name}++) { ${body} }`,
    visit(tapPlaces(k, sliding, output, tap), tap),
  );
}
