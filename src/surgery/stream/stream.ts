/** Turns a model of a whole signal into one that takes a chunk at a time. */
import { sizeNames } from "../../../passes/adapt.ts";
import { skipDropout } from "../../../passes/clean/neutral.ts";
import { inlineFunctions } from "../../../passes/control/functions.ts";
import { inlineDecidedIf } from "../../../passes/control/index.ts";
import { refreshDeclarations } from "../../../passes/declarations.ts";
import { rewrite } from "../../../passes/optimize.ts";
import { withOpset } from "../../../passes/upgrade/with-opset.ts";
import { analyseForRewriting } from "../../analysis/index.ts";
import * as D from "../../dims/index.ts";
import { InputError, quote, UnsupportedError } from "../../errors.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { checkOptions } from "../../options.ts";
import { choices } from "../../suggest.ts";
import { type Manifest, outputsOf, type StreamedOutput, writeManifest } from "./manifest.ts";
import { completeStep } from "./states.ts";
import { Step } from "./step.ts";
import { ChunkMisfit, Timeline } from "./timeline.ts";
import { Walk } from "./walk.ts";

export interface StreamOptions {
  /** The symbolic size of the inputs that is time. */
  readonly along: string;
  /** The size of that axis in each step. */
  readonly chunk: number;
}

export interface Streamed {
  readonly model: Model;
  readonly outputs: Record<string, StreamedOutput>;
  /** The names of the inputs that carry state. */
  readonly states: readonly string[];
  /** Which lengths of the signal the result is limited to. */
  readonly notes: readonly string[];
}

/** Steps are written in this opset or a later one. It has Min and Max for integers, and takes pads and axes as inputs. */
const LEAST_OPSET = 13;

const MAX_CHUNK = 2 ** 24;

function checkRequest(model: Model, { along, chunk }: StreamOptions): void {
  const symbols = [...sizeNames(model)];
  if (along === undefined) throw new InputError(`say which symbolic size is time${choices("", symbols)}`);
  if (!symbols.includes(along)) {
    const help = symbols.length > 0 ? choices(along, symbols) : "; give the time axis a name with --input-fact";
    throw new InputError(`the model's inputs have no symbolic size ${quote(along)}${help}`);
  }
  if (!Number.isInteger(chunk) || chunk < 1 || chunk > MAX_CHUNK) {
    throw new InputError(`the chunk must be a whole number from 1 to ${MAX_CHUNK}, not ${chunk}`);
  }
  const clash = [...model.inputs, ...model.outputs].find(({ name }) => /^(next_)?state_\d+$/.test(name));
  if (clash) {
    throw new InputError(`the name ${quote(clash.name)} is needed for a state; change it with tgc convert --rename`);
  }
}

/** An analysed copy without calls, Dropout, or branches that sizes decide, in an opset that steps can be written in. */
function prepared(source: Model): Model {
  const model = source.clone();
  rewrite(model, [{ name: "inline", rules: [inlineFunctions, inlineDecidedIf, skipDropout] }]);
  return ((model.opsets.get("") ?? 0) < LEAST_OPSET ? withOpset(model, LEAST_OPSET) : model).analyse();
}

function tryWalk(source: Model, along: string, chunk: number): Walk | ChunkMisfit {
  const { name, irVersion, opsets, functions, properties, notes } = source;
  const model = Object.assign(source.createEmpty({ name, irVersion, opsets }), { functions, properties, notes });
  try {
    return new Walk(source, new Step(model, new Timeline(along, chunk)));
  } catch (error) {
    if (error instanceof ChunkMisfit) return error;
    throw error;
  }
}

/** Finds the least chunk that suits every stride. A node that no chunk would get past is reported first. */
function refuseChunk(source: Model, { along, chunk }: StreamOptions, { node }: ChunkMisfit): never {
  let least = 1;
  for (let walk = tryWalk(source, along, least); walk instanceof ChunkMisfit; walk = tryWalk(source, along, least)) {
    least *= walk.factor;
    if (least > MAX_CHUNK)
      throw new UnsupportedError(`cannot stream ${walk.node}: it needs chunks of over ${MAX_CHUNK}`);
  }
  const below = Math.max(Math.floor(chunk / least), 1) * least;
  throw new InputError(
    `a chunk of ${chunk} does not give ${node} a whole number of frames; ` +
      `the model's strides need a multiple of ${least}, such as ${below} or ${below + least}`,
  );
}

function notesOn({ step, lengthDependent }: Walk): string[] {
  if (!lengthDependent) return [];
  const { symbol, multiple } = step.timeline;
  return [
    `what ${lengthDependent} gives depends on the length of the whole signal, ` +
      `so the stream is sure to match the original only where ${quote(symbol)} is a multiple of ${multiple}`,
  ];
}

/** A model that takes `chunk` entries of the axis `along` at a time, and its states. The argument stays as it was. */
export function stream(source: Model, options: StreamOptions): Streamed {
  checkOptions("stream", options, { along: "string", chunk: "number" });
  checkRequest(requireModel(source), options);
  const { along, chunk } = options;
  const original = prepared(source);
  const time = D.symbol(along);
  if (!original.inputs.some(({ outlet }) => original.fact(outlet).shape?.some((dim) => D.equals(dim, time)))) {
    throw new UnsupportedError(`cannot stream along ${quote(along)}: the model runs at only one size of it`);
  }
  const walk = tryWalk(original, along, chunk);
  if (walk instanceof ChunkMisfit) refuseChunk(original, options, walk);
  const { step, inputs, outputs } = walk;
  const portsOf = (list: typeof inputs) => list.map(({ port }) => port);
  const states = completeStep(step, portsOf(inputs), portsOf(outputs));
  const manifest: Manifest = {
    chunk,
    inputs: new Map(inputs.flatMap(({ port, signal }) => (signal ? [[port.name, signal.axis]] : []))),
    outputs: new Map(outputs.map(({ port, signal }) => [port.name, signal])),
    lengthState: states.get(step.ending),
    conditions: [...step.timeline.conditions.values()],
  };
  const { model } = step;
  writeManifest(model, manifest);
  analyseForRewriting(model);
  refreshDeclarations(model);
  return { model: model.analyse(), outputs: outputsOf(manifest), states: [...states.values()], notes: notesOn(walk) };
}
