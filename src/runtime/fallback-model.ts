/** A model on the first engine of a list that can run it. */
import { TgcError, UnsupportedError } from "../errors.ts";
import type { Awaitable } from "../plan/backend.ts";
import type { InputValues } from "../plan/sizes.ts";
import { fetched, isResident } from "../tensor/resident.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { OnDemand } from "./on-demand.ts";
import type { OpenedModel } from "./opening.ts";
import type { EngineName } from "./options.ts";
import type { Ports } from "./session.ts";

type Open = (engine: EngineName) => Promise<OpenedModel>;

const noteOn = (engine: EngineName, { message }: Error) => `the ${engine} engine is not used: ${message}`;

/** `notes` gets the reason for each engine that is passed over. */
export async function openFirst(engines: readonly EngineName[], open: Open, notes: string[]): Promise<OpenedModel> {
  const [engine, ...others] = engines;
  if (others.length === 0) return open(engine);
  const openOthers = () => openFirst(others, open, notes);
  try {
    return new FallbackModel(await open(engine), openOthers, (error) => notes.push(noteOn(engine, error)));
  } catch (error) {
    if (!(error instanceof TgcError)) throw error;
    const model = await openOthers();
    notes.push(noteOn(engine, error));
    return model;
  }
}

/** An engine may open a model and yet fail a later variant, as the native one does without a C compiler. */
class FallbackModel implements OpenedModel {
  readonly ports: Ports;
  private readonly others: OnDemand<OpenedModel>;
  /** Absent once the others have taken over. */
  private first?: OpenedModel;

  constructor(
    first: OpenedModel,
    openOthers: () => Promise<OpenedModel>,
    private readonly onFallback: (error: Error) => void,
  ) {
    this.first = first;
    this.ports = first.ports;
    this.others = new OnDemand(openOthers);
  }

  get engine(): OpenedModel["engine"] {
    return (this.first ?? this.others.opened)?.engine;
  }

  run(inputs: InputValues): Awaitable<Value[]> {
    if (!this.first) return this.others.run(inputs);
    try {
      const outputs = this.first.run(inputs);
      if (Array.isArray(outputs)) return outputs;
      const kept = inputs.map((value) => value && copyValue(value));
      return outputs.catch((error: unknown) => this.fallBack(error, kept));
    } catch (error) {
      return this.fallBack(error, inputs);
    }
  }

  release(): void {
    this.first?.release();
    this.first = undefined;
    this.others.release();
  }

  private async fallBack(error: unknown, inputs: InputValues): Promise<Value[]> {
    if (!(error instanceof UnsupportedError)) throw error;
    const outputs = await this.others.run(inputs.some(isResident) ? await fetched(inputs) : inputs);
    if (this.first) this.onFallback(error);
    this.first?.release();
    this.first = undefined;
    return outputs;
  }
}
