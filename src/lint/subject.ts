/** A model as the rules see it: read and analysed to the end, whatever its faults. */
import { countWeights } from "../../passes/census.ts";
import { AnalysableModel, Analysis } from "../analysis/index.ts";
import { TRUSTED } from "../analysis/premises.ts";
import { TgcError } from "../errors.ts";
import { type LoadOptions, loadWith, type ModelSource } from "../formats/load.ts";
import type { FileProperties } from "../formats/onnx/notes.ts";
import { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { allGraphs, isStructural } from "../graph/op.ts";
import { breakCycles } from "../graph/order.ts";
import type { FileRanges } from "../host/host.ts";
import type { KnownFault } from "./breach.ts";
import { withCommonCauses } from "./causes.ts";
import { certainFaults, unimportedCalls } from "./faults.ts";

export interface Subject {
  readonly model: Model;
  /** The top-level graph, the functions, and all the bodies in them. */
  readonly graphs: readonly Model[];
  /** The top-level graph, and the bodies that some input is sure to reach. */
  readonly reached: readonly Model[];
  /** The operators of all the graphs, without inputs and initializers. */
  readonly nodes: readonly Node[];
  readonly faults: readonly KnownFault[];
  /** How nodes break the specification in ways that onnxruntime lets pass. */
  readonly lapses: ReadonlyMap<Node, readonly string[]>;
  /** Whether every node and edge is as its author meant. A weight that cannot be read leaves that so. */
  readonly hasStructure: boolean;
  /** Of the file and its data files. */
  readonly bytes: number;
}

const known = ({ message, fault }: TgcError): KnownFault => ({ ...fault, kind: fault.kind ?? "invalid", message });

/** Keeps the error of an action that cannot go on. */
export async function attempt<T>(action: () => T | Promise<T>): Promise<T | TgcError> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof TgcError) return error;
    throw error;
  }
}

export interface ExamineOptions extends LoadOptions {
  /** Data files that are open already, by location. */
  readonly openFiles?: ReadonlyMap<string, FileRanges>;
  /** For a `Model` that has stand-ins: the faults that were found when it was read. */
  readonly readErrors?: readonly TgcError[];
}

function bytesOf(source: ModelSource | Model, model: Model, options: ExamineOptions): number {
  if (source instanceof Model) return countWeights(model).bytes;
  const { externalData = {}, openFiles = new Map<string, FileRanges>() } = options;
  const { origin }: FileProperties = model.properties;
  const given: { byteLength: number }[] =
    externalData instanceof Map ? [...externalData.values()] : Object.values(externalData);
  const isPath = typeof source === "string" || source instanceof URL;
  const own = isPath ? (origin?.bytes ?? 0) : source instanceof Blob ? source.size : source.byteLength;
  const data = [...given.map(({ byteLength }) => byteLength), ...[...openFiles.values()].map(({ size }) => size)];
  return data.reduce((total, size) => total + size, own);
}

export async function examine(source: ModelSource | Model, options: ExamineOptions = {}): Promise<Subject> {
  let faults = options.readErrors?.map(known) ?? [];
  const onFault = (error: TgcError) => faults.push(known(error));
  const model = await attempt(() =>
    source instanceof Model
      ? source.clone()
      : loadWith(source, { externalData: options.externalData, openFiles: options.openFiles, onFault }),
  );
  if (model instanceof TgcError) {
    faults = [{ kind: "file", message: model.message }];
    return {
      model: new AnalysableModel(),
      graphs: [],
      reached: [],
      nodes: [],
      faults,
      lapses: new Map(),
      hasStructure: false,
      bytes: 0,
    };
  }
  for (const graph of allGraphs(model)) breakCycles(graph, (error) => faults.push(known(error)));
  const hasStructure = faults.every(({ kind, isLapse }) => isLapse || kind === "weight" || kind === "data-file");
  const errors = new Map<Node, TgcError>();
  const lapses = new Map<Node, readonly string[]>();
  const failure = await attempt(() =>
    new Analysis(model.functions, { premises: TRUSTED, faults: errors, lapses }).run(model),
  );
  const { faults: certain, reached } = certainFaults(model, errors);
  // Each call was analysed in a copy. The rules get what holds for any call, such as the values of constants.
  for (const { body } of model.functions) {
    await attempt(() => new Analysis([], { triesCases: false, faults: new Map() }).run(body));
  }
  const graphs = allGraphs(model);
  const nodes = graphs.flatMap((graph) => graph.nodes).filter(({ op }) => !isStructural(op));
  faults = faults.concat(failure ? known(failure) : [], certain, unimportedCalls(model, nodes));
  return {
    model,
    graphs,
    reached,
    nodes,
    faults: withCommonCauses(model, faults),
    lapses,
    hasStructure,
    bytes: bytesOf(source, model, options),
  };
}
