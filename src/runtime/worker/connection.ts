/** The caller's end of the connection to a session's worker. It turns replies into promises, and failures into errors. */
import { host } from "#host";
import { InputError, UnsupportedError } from "../../errors.ts";
import type { WorkerChannel, WorkerFactory } from "../../host/channels.ts";
import { progress } from "../../progress.ts";
import { unpackError } from "./errors.ts";
import type { KeepRequest, OpenRequest, ProgressReport, Reply, RunRequest } from "./messages.ts";

/** No worker could be started, which says nothing about the model. */
export class WorkerStartError extends UnsupportedError {
  constructor(reason: string) {
    super(
      `cannot start a worker for the session: ${reason}. In a bundled application, give the option worker a function that starts one, with a module that imports "tgc/worker"`,
    );
  }
}

interface Waiter {
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

export class Connection {
  /** Why it takes no more requests. */
  private ending?: Error;
  private waiter?: Waiter;
  private hasStarted = false;
  private endsOnReply = false;

  private constructor(private readonly channel: WorkerChannel) {
    channel.onMessage((message) => this.receive(message as Reply | ProgressReport));
    channel.onFailure((reason) => {
      const death = `the session's worker thread has died (${reason}), so it cannot run: create a new session`;
      this.end(this.hasStarted ? new Error(death) : new WorkerStartError(reason));
    });
  }

  /** Settles once the worker listens. */
  static async start(create: WorkerFactory | undefined): Promise<Connection> {
    let connection: Connection;
    try {
      connection = new Connection(host.startSessionWorker(create));
    } catch (error) {
      throw new WorkerStartError(String(error));
    }
    await connection.nextReply();
    connection.hasStarted = true;
    return connection;
  }

  /** The last request must have had its reply. */
  async ask(request: OpenRequest | RunRequest, transfer: ArrayBuffer[]): Promise<Reply> {
    if (this.ending) throw this.ending;
    this.channel.post(request, transfer);
    return this.nextReply();
  }

  tell(request: KeepRequest, transfer: ArrayBuffer[]): void {
    if (!this.ending) this.channel.post(request, transfer);
  }

  keepAlive(isWanted: boolean): void {
    if (!this.ending) this.channel.keepAlive(isWanted);
  }

  /** Ends the worker. The request under way, and every later one, fails with `reason`. */
  end(reason: Error = new InputError("the session has been released")): void {
    if (this.ending) return;
    this.ending = reason;
    if (!this.endsOnReply) this.channel.terminate();
    this.waiter?.reject(reason);
    this.waiter = undefined;
  }

  /** The same, but the worker itself ends only once it has answered the request under way. */
  endWhenIdle(): void {
    if (this.waiter) this.endsOnReply = true;
    this.end();
  }

  private nextReply(): Promise<Reply> {
    return new Promise((resolve, reject) => {
      this.waiter = { resolve, reject };
    });
  }

  private receive(message: Reply | ProgressReport): void {
    if (message.kind === "progress") {
      progress(message.activity, message.fraction);
      return;
    }
    if (this.endsOnReply) this.channel.terminate();
    else if (message.kind === "failed") this.waiter?.reject(unpackError(message.error));
    else this.waiter?.resolve(message);
    this.waiter = undefined;
  }
}
