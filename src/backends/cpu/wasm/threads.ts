/**
 * Workers that share a command's tasks. The caller's thread offers tickets, each for a chunk of tasks; every thread
 * takes tickets until none is left, and the caller waits until all are done. A worker that is late or asleep therefore
 * holds nothing up, and no message is sent after the first.
 */
import { host } from "#host";

/** Runs one chunk of a command's tasks. */
export type RunChunk = (command: number, chunk: number, scratch: number) => void;

/** Indices of the shared control words. A word that is written often has a cache line to itself. */
const WORDS = {
  remaining: 0,
  done: 16,
  module: 32,
  command: 33,
  tickets: 34,
  scratch: 35,
  stride: 36,
  sleepers: 48,
  epoch: 49,
  stopped: 50,
  /** Set by a worker that could not finish its ticket. */
  lost: 51,
} as const;

/** Room for the bytes of all modules, each after its length. Pages cost nothing until they are written. */
const LOG_BYTES = 2 ** 26;

/** How many times a worker polls for work before it sleeps. That takes some hundred microseconds. */
const SPINS = 400_000;

/** A thread that holds a ticket for this long is taken to have been killed. */
const PATIENCE_MS = 60_000;

interface StartMessage {
  readonly memory: WebAssembly.Memory;
  readonly control: Int32Array;
  readonly log: SharedArrayBuffer;
  readonly words: typeof WORDS;
  readonly spins: number;
  readonly thread: number;
}

/** A worker's whole program. It is sent as text, so it may name nothing outside itself. */
function serve({ memory, control, log, words, spins, thread }: StartMessage): void {
  const modules = new Map<number, RunChunk>();
  function runTicket(ticket: number): void {
    // The command cannot end before this ticket is done, so its words do not change meanwhile.
    const at = control[words.module];
    if (!modules.has(at)) {
      const bytes = new Uint8Array(log, at + 4, new DataView(log).getUint32(at)).slice();
      const { exports } = new WebAssembly.Instance(new WebAssembly.Module(bytes), { env: { memory } });
      modules.set(at, exports.run as RunChunk);
    }
    const scratch = control[words.scratch] + thread * control[words.stride];
    modules.get(at)?.(control[words.command], control[words.tickets] - ticket, scratch);
  }
  while (Atomics.load(control, words.stopped) === 0) {
    for (let idle = 0; idle < spins; idle++) {
      const ticket = Atomics.load(control, words.remaining) > 0 ? Atomics.sub(control, words.remaining, 1) : 0;
      if (ticket <= 0) continue;
      try {
        runTicket(ticket);
      } catch (error) {
        Atomics.store(control, words.lost, 1);
        throw error;
      } finally {
        Atomics.add(control, words.done, 1);
      }
      idle = 0;
    }
    const epoch = Atomics.load(control, words.epoch);
    Atomics.add(control, words.sleepers, 1);
    const isNeeded = Atomics.load(control, words.remaining) > 0 || Atomics.load(control, words.stopped) !== 0;
    if (!isNeeded) Atomics.wait(control, words.epoch, epoch);
    Atomics.sub(control, words.sleepers, 1);
  }
}

export class ThreadPool {
  private readonly control = new Int32Array(new SharedArrayBuffer(256));
  private readonly log = new SharedArrayBuffer(LOG_BYTES);
  private logged = 0;
  private isStarted = false;
  /** Whether a worker has stalled with a ticket. It may yet write to the memory, so no later result can be trusted. */
  private hasStalled = false;

  constructor(
    private readonly memory: WebAssembly.Memory,
    private readonly threads: number,
  ) {}

  /** Publishes a module to the workers, and returns its number. Undefined if there is no more room. */
  publish(module: Uint8Array): number | undefined {
    const at = this.logged;
    if (at + 4 + module.length > LOG_BYTES) return undefined;
    new DataView(this.log).setUint32(at, module.length);
    new Uint8Array(this.log, at + 4).set(module);
    this.logged += 4 + module.length;
    return at;
  }

  /** Runs all chunks of a command. Each thread's scratch memory lies `stride` bytes after that of the one before. */
  share(module: number, run: RunChunk, command: number, tickets: number, scratch: number, stride: number): void {
    const { control } = this;
    if (!this.isStarted) this.start();
    this.refuseIfStalled();
    control[WORDS.module] = module;
    control[WORDS.command] = command;
    control[WORDS.tickets] = tickets;
    control[WORDS.scratch] = scratch;
    control[WORDS.stride] = stride;
    control[WORDS.done] = 0;
    Atomics.store(control, WORDS.remaining, tickets);
    if (Atomics.load(control, WORDS.sleepers) > 0) this.wake();
    let others = tickets;
    for (let ticket = this.take(); ticket > 0; ticket = this.take(), others--) run(command, tickets - ticket, scratch);
    this.awaitDone(others);
    if (Atomics.exchange(control, WORDS.lost, 0) === 0) return;
    throw new Error("a worker thread has died, so this run has no result: the next run goes on without that thread");
  }

  stop(): void {
    Atomics.store(this.control, WORDS.stopped, 1);
    this.wake();
  }

  private take(): number {
    return Atomics.sub(this.control, WORDS.remaining, 1);
  }

  /** Workers start with the first command that is worth sharing, so a small model never pays for them. */
  private start(): void {
    const { memory, control, log } = this;
    this.isStarted = true;
    for (let thread = 1; thread < this.threads; thread++) {
      const startMessage: StartMessage = { memory, control, log, words: WORDS, spins: SPINS, thread };
      // A worker may exit while it holds no ticket: the other threads then take its share.
      host.startWorker(serve, startMessage);
    }
  }

  private wake(): void {
    Atomics.add(this.control, WORDS.epoch, 1);
    Atomics.notify(this.control, WORDS.epoch);
  }

  private awaitDone(count: number): void {
    const { control } = this;
    for (let spin = 0; spin < SPINS; spin++) if (Atomics.load(control, WORDS.done) === count) return;
    const deadline = performance.now() + PATIENCE_MS;
    for (let done = -1; done !== count; done = Atomics.load(control, WORDS.done)) {
      this.hasStalled = performance.now() > deadline;
      this.refuseIfStalled();
      // The late thread may be waiting for this core, so give the core up.
      if (host.canBlock) Atomics.wait(control, WORDS.done, done, 0.05);
    }
  }

  private refuseIfStalled(): void {
    if (!this.hasStalled) return;
    throw new Error(
      "a worker thread has stalled, so this session cannot run: compile the model again, or use one thread",
    );
  }
}
