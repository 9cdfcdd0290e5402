/** What a streamed model says of itself in its metadata. */
import * as D from "../../dims/index.ts";
import { InputError, quote } from "../../errors.ts";
import type { Condition } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";

const OUTPUTS_KEY = "tgc.stream";
const SIGNAL_KEY = "tgc.stream.signal";

export interface StreamedOutput {
  /** The axis along which its chunks are joined. */
  readonly axis: number;
  /** The entries to drop at the start. */
  readonly delay: number;
}

export interface Manifest {
  readonly chunk: number;
  /** The time axis of each input that has one. */
  readonly inputs: ReadonlyMap<string, number>;
  /** Each `length` is in terms of the length of the whole signal. */
  readonly outputs: ReadonlyMap<string, StreamedOutput & { readonly length: D.Dim }>;
  /** The state that takes the length of the whole signal at its end. Absent where nothing is padded there. */
  readonly lengthState?: string;
  /** What that length must meet. */
  readonly conditions: readonly Condition[];
}

interface SignalEntry {
  readonly chunk: number;
  readonly inputs: Record<string, { axis: number }>;
  readonly lengths: Record<string, string>;
  readonly lengthState?: string;
  readonly conditions: readonly (readonly [left: string, relation: Condition["relation"], right: string])[];
}

const recordOf = <T, U>(map: ReadonlyMap<string, T>, change: (value: T) => U) =>
  Object.fromEntries([...map].map(([name, value]) => [name, change(value)]));

export const outputsOf = ({ outputs }: Manifest): Record<string, StreamedOutput> =>
  recordOf(outputs, ({ axis, delay }) => ({ axis, delay }));

export function writeManifest(model: Model, manifest: Manifest): void {
  const { chunk, inputs, outputs, lengthState, conditions } = manifest;
  const signal: SignalEntry = {
    chunk,
    inputs: recordOf(inputs, (axis) => ({ axis })),
    lengths: recordOf(outputs, ({ length }) => D.format(length)),
    lengthState,
    conditions: conditions.map(({ left, relation, right }) => [D.format(left), relation, D.format(right)]),
  };
  const { notes } = model.properties;
  const metadata = new Map(notes?.metadata);
  metadata.set(OUTPUTS_KEY, JSON.stringify({ outputs: outputsOf(manifest) }));
  metadata.set(SIGNAL_KEY, JSON.stringify(signal));
  model.properties = { ...model.properties, notes: { ...notes, metadata: [...metadata] } };
}

function parseManifest(model: Model, outputsText: string, signalText: string): Manifest {
  const outputs: Record<string, StreamedOutput> = JSON.parse(outputsText).outputs;
  const { chunk, inputs, lengths, lengthState, conditions }: SignalEntry = JSON.parse(signalText);
  const inputNames = model.inputs.map(({ name }) => name);
  const outputNames = model.outputs.map(({ name }) => name);
  const missing =
    [...Object.keys(inputs), ...(lengthState ? [lengthState] : [])].find((name) => !inputNames.includes(name)) ??
    Object.keys(outputs).find((name) => !outputNames.includes(name));
  if (missing !== undefined) throw new InputError(`it names ${quote(missing)}, which the model does not have`);
  const counts = [chunk - 1, ...Object.values(inputs).map(({ axis }) => axis)];
  for (const { axis, delay } of Object.values(outputs)) counts.push(axis, delay);
  if (!counts.every((count) => Number.isSafeInteger(count) && count >= 0))
    throw new InputError("a number is out of range");
  return {
    chunk,
    inputs: new Map(Object.entries(inputs).map(([name, { axis }]) => [name, axis])),
    outputs: new Map(
      Object.entries(outputs).map(([name, output]) => [name, { ...output, length: D.parse(lengths[name]) }]),
    ),
    lengthState,
    conditions: conditions.map(([left, relation, right]) => ({ relation, left: D.parse(left), right: D.parse(right) })),
  };
}

export const isStreamed = ({ properties }: Model): boolean => new Map(properties.notes?.metadata).has(OUTPUTS_KEY);

export function readManifest(model: Model): Manifest {
  const metadata = new Map(model.properties.notes?.metadata);
  const outputs = metadata.get(OUTPUTS_KEY);
  const signal = metadata.get(SIGNAL_KEY);
  if (outputs === undefined || signal === undefined) {
    throw new InputError("the model does not take chunks: convert it with `stream` or `tgc stream` first");
  }
  try {
    return parseManifest(model, outputs, signal);
  } catch (cause) {
    const why = cause instanceof Error ? cause.message : cause;
    throw new InputError(`the metadata ${OUTPUTS_KEY} is damaged: ${why}; convert the original again`, { cause });
  }
}

/** Makes a streamed model's metadata follow a renaming of its ports. It is called while they have their old names. */
export function renameInManifest(model: Model, renaming: ReadonlyMap<string, string>): void {
  const manifest = readManifest(model);
  const renamed = (name: string) => renaming.get(name) ?? name;
  const rekeyed = <T>(ports: ReadonlyMap<string, T>) =>
    new Map([...ports].map(([name, value]) => [renamed(name), value]));
  const { inputs, outputs, lengthState } = manifest;
  writeManifest(model, {
    ...manifest,
    inputs: rekeyed(inputs),
    outputs: rekeyed(outputs),
    lengthState: lengthState && renamed(lengthState),
  });
}
