/** The worker's end of a session: it opens the session, and runs it for each request. */
import { present, quote, UnsupportedError } from "../../errors.ts";
import type { Channel } from "../../host/channels.ts";
import { setInterruptFlag } from "../../interruption.ts";
import { PLUGIN_OPERATORS } from "../../ops/plugged.ts";
import { onProgress } from "../../progress.ts";
import { LazyTensor } from "../../tensor/lazy.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { Ports, Session } from "../session.ts";
import { packData } from "./data.ts";
import { packError } from "./errors.ts";
import type { Opening, OpenRequest, ProgressReport, Reply, Request, RunRequest } from "./messages.ts";
import { type KeptOutput, Packer, type PostedValue, unpackValue } from "./values.ts";

/** Progress is reported for each node, which is too often to post. */
const MILLISECONDS_BETWEEN_REPORTS = 50;

function forwardProgress(channel: Channel): void {
  let last = { activity: "", time: 0 };
  onProgress((activity, fraction) => {
    const time = performance.now();
    if (activity === last.activity && fraction !== 1 && time - last.time < MILLISECONDS_BETWEEN_REPORTS) return;
    last = { activity, time };
    channel.post({ kind: "progress", activity, fraction } satisfies ProgressReport);
  });
}

/** Even a model that can run without a plugin's operator may mean something else then: a function of the same name. */
function requirePlugins(operators: readonly string[]): void {
  const missing = operators.find((name) => !PLUGIN_OPERATORS.has(name));
  if (missing === undefined) return;
  throw new UnsupportedError(
    `a plugin has added the operator ${quote(missing)}, which the session's worker lacks: give the option worker a function that starts one, with a module that imports "tgc/worker" and calls addPlugin`,
  );
}

class SessionServer {
  private session?: Session;
  /** See `kept-tensors.ts`. */
  private readonly kept = new Map<number, Value>();
  private lastId = 0;

  constructor(
    private readonly channel: Channel,
    private readonly openSession: (opening: Opening) => Promise<Session>,
  ) {}

  async answer(request: Request): Promise<void> {
    if (request.kind === "keep") {
      this.kept.set(request.id, unpackValue(request.tensor));
      return;
    }
    try {
      await (request.kind === "open" ? this.open(request) : this.run(request));
    } catch (error) {
      this.reply({ kind: "failed", error: packError(error) });
    }
  }

  reply(reply: Reply, transfer?: ArrayBuffer[]): void {
    this.channel.post(reply, transfer);
  }

  private async open({ opening, pluginOperators }: OpenRequest): Promise<void> {
    requirePlugins(pluginOperators);
    this.session = await this.openSession(opening);
    const { inputs, outputs, inputNames, engine, notes } = this.session;
    const { posted, transfer } = await packData({ inputs, outputs, inputNames } satisfies Ports, { byPath: false });
    this.reply({ kind: "opened", ports: posted, status: { engine, notes } }, transfer);
  }

  private async run({ inputs, forgotten, interruptFlag }: RunRequest): Promise<void> {
    const session = present(this.session);
    for (const id of forgotten) this.kept.delete(id);
    const values = inputs.map(
      (input) => input && (input.kind === "kept" ? this.kept.get(input.id) : unpackValue(input)),
    );
    const feeds = new Map(
      values.flatMap((value, slot) => (value ? [[session.inputs[slot].name, value] as const] : [])),
    );
    setInterruptFlag(interruptFlag);
    const results = await session.run<Value>(feeds).finally(() => setInterruptFlag(undefined));
    const packer = new Packer("moves");
    const outputs = session.outputNames.map((name) => this.pack(results[name], values, packer));
    this.reply({ kind: "ran", outputs, status: { engine: session.engine, notes: session.notes } }, packer.transfer);
  }

  /** A cache is kept. If it continues a feed, only its new entries are sent. */
  private pack(output: Value, feeds: readonly (Value | undefined)[], packer: Packer): PostedValue | KeptOutput {
    const source = output instanceof Tensor ? LazyTensor.sourceOf(output) : undefined;
    if (!(output instanceof Tensor && source?.entriesAfter)) return packer.value(output);
    const kept = { kind: "kept", id: ++this.lastId, dtype: output.dtype, shape: output.shape } as const;
    this.kept.set(kept.id, output);
    for (const [slot, feed] of feeds.entries()) {
      const earlier = feed instanceof Tensor ? LazyTensor.sourceOf(feed) : undefined;
      const added = earlier && source.entriesAfter(earlier);
      if (added) return { ...kept, bytes: packer.buffer(added.bytes), continues: { slot, axis: added.axis } };
    }
    return { ...kept, bytes: packer.buffer(source.bytes()) };
  }
}

export function serve(channel: Channel, openSession: (opening: Opening) => Promise<Session>): void {
  const server = new SessionServer(channel, openSession);
  forwardProgress(channel);
  channel.onMessage((request) => server.answer(request as Request));
  server.reply({ kind: "started" });
}
