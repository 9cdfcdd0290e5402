/** Long work says how far it is. Most of it is synchronous, so no timer could ask. */

/** `fraction` runs from 0 to 1, where the end is known. */
type Listener = (activity: string, fraction?: number) => void;

let listener: Listener | undefined;

export function onProgress(next: Listener | undefined): void {
  listener = next;
}

/** Cheap enough to call for each node. */
export const progress: Listener = (activity, fraction) => listener?.(activity, fraction);

/** Does synchronous work without its reports, which would flicker over that of the longer work that it is a step of. */
export function quietly<T>(work: () => T): T {
  const muted = listener;
  listener = undefined;
  try {
    return work();
  } finally {
    listener = muted;
  }
}
