/** Runs a model in a worker. The runs wait on this thread, where one that is cancelled can simply leave the queue. */
import { host } from "#host";
import type { InputValues } from "../../plan/sizes.ts";
import type { Value } from "../../tensor/value.ts";
import type { Runnable } from "../session.ts";
import type { Connection } from "./connection.ts";
import { type KeptTensor, KeptTensors } from "./kept-tensors.ts";
import type { Reply, RunRequest, Status } from "./messages.ts";
import { Packer, unpackValue } from "./values.ts";

interface Run extends Pick<RunRequest, "inputs" | "forgotten"> {
  readonly transfer: ArrayBuffer[];
  readonly keptFeeds: readonly (KeptTensor | undefined)[];
  readonly signal?: AbortSignal;
  resolve(outputs: Value[]): void;
  reject(reason: unknown): void;
}

export class RunQueue implements Runnable {
  /** These two are as the worker's session had them after its last run. */
  engine: Status["engine"];
  readonly notes: string[];
  /** The runs whose promises have not settled, oldest first. */
  private readonly unsettled = new Set<Run>();
  /** The run that the worker has. If it has been cancelled, the next still waits for its reply. */
  private current?: Run;
  private readonly interruptFlag = host.canShareMemory ? new Int32Array(new SharedArrayBuffer(4)) : undefined;
  private readonly kept = new KeptTensors((id, tensor) => {
    const packer = new Packer("copies");
    const posted = packer.value(tensor);
    this.connection.tell({ kind: "keep", id, tensor: posted }, packer.transfer);
  });

  constructor(
    private readonly connection: Connection,
    status: Status,
  ) {
    this.engine = status.engine;
    this.notes = [...status.notes];
    connection.keepAlive(false);
  }

  run(values: InputValues, signal?: AbortSignal): Promise<Value[]> {
    const packer = new Packer("copies");
    const keptFeeds = values.map((value) => value && this.kept.ofFeed(value));
    const inputs = values.map((value, slot) => {
      const kept = keptFeeds[slot];
      return kept ? { kind: "kept" as const, id: kept.id } : value && packer.value(value);
    });
    // An earlier run that still waits may be fed these, so the worker learns of them only with this one.
    const forgotten = this.kept.forgotten.splice(0);
    return new Promise((resolve, reject) => {
      this.unsettled.add({ inputs, forgotten, transfer: packer.transfer, keptFeeds, signal, resolve, reject });
      // A signal that many runs share gets this listener only once.
      signal?.addEventListener("abort", this.cancelAborted);
      this.connection.keepAlive(true);
      this.sendNext();
    });
  }

  release(): void {
    this.setInterruptFlag(1);
    if (this.mustStopItself()) this.connection.endWhenIdle();
    else this.connection.end();
  }

  /** Dawn aborts the whole process if its thread is ended in the middle of a call, so a run on it is interrupted first. */
  private mustStopItself(): boolean {
    return this.engine === "webgpu" && this.interruptFlag !== undefined;
  }

  private sendNext(): void {
    const [run] = this.unsettled;
    if (!run || this.current) return;
    this.current = run;
    this.setInterruptFlag(0);
    const { inputs, forgotten, signal, transfer } = run;
    const interruptFlag = signal || this.mustStopItself() ? this.interruptFlag : undefined;
    this.connection
      .ask({ kind: "run", inputs, forgotten, interruptFlag }, transfer)
      .then((reply) => this.outputsOf(run, reply as Reply & { kind: "ran" }))
      .finally(() => {
        this.current = undefined;
        this.remove(run);
        this.sendNext();
      })
      .then(run.resolve, run.reject);
  }

  private outputsOf({ keptFeeds }: Run, { outputs, status }: Reply & { kind: "ran" }): Value[] {
    this.engine = status.engine;
    this.notes.push(...status.notes.slice(this.notes.length));
    return outputs.map((output) =>
      output.kind === "kept" ? this.kept.tensorOf(output, keptFeeds) : unpackValue(output),
    );
  }

  private readonly cancelAborted = (): void => {
    for (const run of this.unsettled) {
      if (!run.signal?.aborted) continue;
      if (run === this.current) this.setInterruptFlag(1);
      else for (const id of run.forgotten) this.kept.forgotten.push(id);
      this.remove(run);
      run.reject(run.signal.reason);
    }
  };

  private remove(run: Run): void {
    const { signal } = run;
    this.unsettled.delete(run);
    if (signal && ![...this.unsettled].some((other) => other.signal === signal)) {
      signal.removeEventListener("abort", this.cancelAborted);
    }
    if (this.unsettled.size === 0) this.connection.keepAlive(false);
  }

  private setInterruptFlag(value: 0 | 1): void {
    if (this.interruptFlag) Atomics.store(this.interruptFlag, 0, value);
  }
}
