/** The program of the pool's workers, and the messages and shared words through which `threads.ts` directs them. */

/** Runs one chunk of a command's tasks. */
export type RunChunk = (command: number, chunk: number, scratch: number) => void;

/** Indices of the shared words. A word that is written often has a cache line to itself. */
export const WORDS = {
  // In the `control` of a job.
  remaining: 0,
  done: 16,
  command: 32,
  tickets: 33,
  scratch: 34,
  stride: 35,
  /** Set by a worker that could not finish its ticket. */
  lost: 36,
  // In the `mailbox` of a worker.
  asleep: 0,
  /** How many messages have been sent to it. */
  sent: 1,
} as const;

export interface StartMessage {
  /** One word, with the id of the job that ran last. */
  readonly activeJob: Int32Array;
  readonly mailbox: Int32Array;
  readonly words: typeof WORDS;
  readonly spins: number;
  /** Its number, from 1, which selects its scratch memory. */
  readonly thread: number;
}

export interface JobMessage {
  readonly id: number;
  /** Without this, the worker is to forget the job. */
  readonly job?: {
    readonly module: WebAssembly.Module;
    readonly memory: WebAssembly.Memory;
    readonly control: Int32Array;
  };
}

/**
 * Returns the handler of the worker's messages, which works until the next is due. This function is sent as text, so it
 * may name nothing outside itself.
 */
export function serve({ activeJob, mailbox, words, spins, thread }: StartMessage): (message: JobMessage) => void {
  /** Polls of a job's tickets between two looks at the mailbox and at other jobs. */
  const POLLS = 200;
  const jobs = new Map<number, { run: RunChunk; control: Int32Array }>();
  let received = 0;
  const hasMail = () => Atomics.load(mailbox, words.sent) !== received;
  const currentJob = () => jobs.get(Atomics.load(activeJob, 0));

  /** Returns whether it has had a ticket. */
  function takeTickets(run: RunChunk, control: Int32Array): boolean {
    let hasWorked = false;
    for (let idle = 0; idle < POLLS; idle++) {
      const ticket = Atomics.load(control, words.remaining) > 0 ? Atomics.sub(control, words.remaining, 1) : 0;
      if (ticket <= 0) continue;
      try {
        // The command cannot end before this ticket is done, so its words do not change meanwhile.
        const scratch = control[words.scratch] + thread * control[words.stride];
        run(control[words.command], control[words.tickets] - ticket, scratch);
      } catch (error) {
        Atomics.store(control, words.lost, 1);
        throw error;
      } finally {
        Atomics.add(control, words.done, 1);
      }
      hasWorked = true;
      idle = 0;
    }
    return hasWorked;
  }

  function sleep(): void {
    Atomics.store(mailbox, words.asleep, 1);
    const job = currentJob();
    const isNeeded = hasMail() || (job !== undefined && Atomics.load(job.control, words.remaining) > 0);
    if (!isNeeded) Atomics.wait(mailbox, words.asleep, 1);
    Atomics.store(mailbox, words.asleep, 0);
  }

  return ({ id, job: added }) => {
    received++;
    if (added) {
      const { exports } = new WebAssembly.Instance(added.module, { env: { memory: added.memory } });
      jobs.set(id, { run: exports.run as RunChunk, control: added.control });
    } else jobs.delete(id);
    for (let idle = 0; !hasMail(); ) {
      const job = currentJob();
      idle = job && takeTickets(job.run, job.control) ? 0 : idle + POLLS;
      if (job && idle < spins) continue;
      sleep();
      idle = 0;
    }
  };
}
