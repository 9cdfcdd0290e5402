import { UnsupportedError } from "../errors.ts";

/** A backend has no memory left for a run. It may have once it frees what it keeps from earlier runs. */
export class OutOfMemoryError extends UnsupportedError {
  readonly #makeRoom: () => boolean;

  constructor(refusal: UnsupportedError, makeRoom: () => boolean) {
    super(refusal.message, { cause: refusal.cause });
    this.#makeRoom = makeRoom;
  }

  /**
   * Frees all that a new session would not hold, so no run may be under way. Returns false if the failed run cannot be
   * started again.
   */
  makeRoom(): boolean {
    return this.#makeRoom();
  }
}
