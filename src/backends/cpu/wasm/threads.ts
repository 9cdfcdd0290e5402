/**
 * The workers that all the wasm devices of a JavaScript thread share. The caller's thread offers tickets, each for a
 * chunk of a command's tasks; every thread takes tickets until none is left, and the caller waits until all are done. A
 * worker that is late or asleep therefore holds nothing up. Messages only hand over a job, and take it back.
 */
import { host } from "#host";
import type { WorkerThread } from "../../../host/host.ts";
import { type JobMessage, type RunChunk, serve, WORDS } from "./worker.ts";

/** How many times a thread polls before it sleeps. That takes some hundred microseconds. */
const SPINS = 400_000;

/** A thread that holds a ticket for this long is taken to have been killed. */
const PATIENCE_MS = 60_000;

const sharedWords = () => new Int32Array(new SharedArrayBuffer(256));

class PoolWorker {
  /** The ids of the jobs that it has. */
  readonly jobs = new Set<number>();
  private readonly mailbox = sharedWords();
  private readonly thread: WorkerThread<JobMessage>;

  constructor(activeJob: Int32Array, thread: number) {
    this.thread = host.startWorker(serve, { activeJob, mailbox: this.mailbox, words: WORDS, spins: SPINS, thread });
  }

  send(message: JobMessage): void {
    this.interrupt();
    this.thread.post(message);
  }

  wake(): void {
    const { mailbox } = this;
    if (Atomics.load(mailbox, WORDS.asleep) === 0) return;
    Atomics.store(mailbox, WORDS.asleep, 0);
    Atomics.notify(mailbox, WORDS.asleep);
  }

  end(): void {
    this.interrupt();
    this.thread.end();
  }

  /** Sends it back to its event loop. */
  private interrupt(): void {
    Atomics.add(this.mailbox, WORDS.sent, 1);
    this.wake();
  }
}

class ThreadPool {
  private workers: PoolWorker[] = [];
  private activeJob?: Int32Array;
  /** The memories that the present workers have been given. */
  private given = new WeakSet<WebAssembly.Memory>();
  private readonly stalled = new WeakSet<WebAssembly.Memory>();

  /**
   * Makes a job the active one, and returns the workers, of which the first `count` have it. Workers start with the
   * first command that is worth sharing, so a small model never pays for them.
   */
  activate(message: Required<JobMessage>, count: number): readonly PoolWorker[] {
    const activeJob = this.startWorkers(count);
    if (activeJob[0] === message.id) return this.workers;
    this.given.add(message.job.memory);
    for (const worker of this.workers.slice(0, count)) {
      if (!worker.jobs.has(message.id)) worker.send(message);
      worker.jobs.add(message.id);
    }
    Atomics.store(activeJob, 0, message.id);
    return this.workers;
  }

  withdraw(id: number): void {
    for (const worker of this.workers) if (worker.jobs.delete(id)) worker.send({ id });
  }

  /**
   * Lets the system have back a memory whose jobs have been withdrawn. A worker makes too little garbage to start a
   * collection, so it holds on to the memory until it ends. The other jobs get new workers.
   */
  letGoOf(memory: WebAssembly.Memory): void {
    if (!this.given.has(memory)) return;
    const needed = this.workers.filter(({ jobs }) => jobs.size > 0).length;
    for (const worker of this.workers) worker.end();
    this.workers = [];
    this.activeJob = undefined;
    this.given = new WeakSet();
    if (needed > 0) this.startWorkers(needed);
  }

  giveUpOn(memory: WebAssembly.Memory): void {
    this.stalled.add(memory);
    this.letGoOf(memory);
  }

  /** Whether a worker has stalled with a ticket. It may yet write to the memory, so nothing there can be trusted. */
  hasStalledIn(memory: WebAssembly.Memory): boolean {
    return this.stalled.has(memory);
  }

  private startWorkers(count: number): Int32Array {
    this.activeJob ??= sharedWords();
    while (this.workers.length < count) this.workers.push(new PoolWorker(this.activeJob, this.workers.length + 1));
    return this.activeJob;
  }
}

export const threadPool = new ThreadPool();

let lastJobId = 0;

/** A module on a shared memory, whose commands the pool helps to run. */
export class Job {
  private readonly control = sharedWords();
  private readonly message: Required<JobMessage>;

  /** `run` is this thread's instance of the module. `threads` counts this thread too. */
  constructor(
    module: WebAssembly.Module,
    private readonly memory: WebAssembly.Memory,
    private readonly run: RunChunk,
    private readonly threads: number,
  ) {
    this.message = { id: ++lastJobId, job: { module, memory, control: this.control } };
  }

  /** Runs all chunks of a command. Each thread's scratch memory lies `stride` bytes after that of the one before. */
  share(command: number, tickets: number, scratch: number, stride: number): void {
    const { control, run } = this;
    this.refuseIfStalled();
    const workers = threadPool.activate(this.message, this.threads - 1);
    control[WORDS.command] = command;
    control[WORDS.tickets] = tickets;
    control[WORDS.scratch] = scratch;
    control[WORDS.stride] = stride;
    control[WORDS.done] = 0;
    Atomics.store(control, WORDS.remaining, tickets);
    let others = tickets;
    try {
      for (let index = 0; index < this.threads - 1; index++) workers[index].wake();
      for (let ticket = this.take(); ticket > 0; ticket = this.take()) {
        others--;
        run(command, tickets - ticket, scratch);
      }
    } catch (error) {
      // No worker may be left writing to a memory that the next run, or the next session, will use.
      this.awaitDone(others - Math.max(Atomics.exchange(control, WORDS.remaining, 0), 0));
      throw error;
    }
    this.awaitDone(others);
    if (Atomics.exchange(control, WORDS.lost, 0) === 0) return;
    throw new Error("a worker thread has died, so this run has no result: the next run goes on without that thread");
  }

  withdraw(): void {
    threadPool.withdraw(this.message.id);
  }

  private take(): number {
    return Atomics.sub(this.control, WORDS.remaining, 1);
  }

  private awaitDone(count: number): void {
    const { control } = this;
    for (let spin = 0; spin < SPINS; spin++) if (Atomics.load(control, WORDS.done) === count) return;
    const deadline = performance.now() + PATIENCE_MS;
    for (let done = -1; done !== count; done = Atomics.load(control, WORDS.done)) {
      if (performance.now() > deadline) threadPool.giveUpOn(this.memory);
      this.refuseIfStalled();
      // The late thread may be waiting for this core, so give the core up.
      if (host.canBlock) Atomics.wait(control, WORDS.done, done, 0.05);
    }
  }

  private refuseIfStalled(): void {
    if (!threadPool.hasStalledIn(this.memory)) return;
    throw new Error(
      "a worker thread has stalled, so this session cannot run: compile the model again, or use one thread",
    );
  }
}
