import type { Awaitable } from "../plan/backend.ts";
import type { InputValues } from "../plan/sizes.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import type { Runnable } from "./session.ts";

/** A runnable that is opened when a run first needs it. If opening fails, the next run tries again. */
export class OnDemand<Opened extends Runnable> {
  opened?: Opened;
  private opening?: Promise<Opened>;
  private waitingRuns = 0;
  private isReleased = false;

  constructor(private readonly open: () => Promise<Opened>) {}

  run(inputs: InputValues): Awaitable<Value[]> {
    // The caller may reuse its buffers as soon as this returns.
    return this.opened ? this.opened.run(inputs) : this.runLater(inputs.map((value) => value && copyValue(value)));
  }

  /** The runs that are waiting still finish. */
  release(): void {
    this.isReleased = true;
    if (this.waitingRuns === 0) this.opened?.release();
  }

  private async runLater(inputs: InputValues): Promise<Value[]> {
    this.waitingRuns++;
    try {
      this.opening ??= this.open().catch((error: unknown) => {
        this.opening = undefined;
        throw error;
      });
      this.opened = await this.opening;
      return await this.opened.run(inputs);
    } finally {
      this.waitingRuns--;
      if (this.isReleased) this.release();
    }
  }
}
