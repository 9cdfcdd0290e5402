/** A model as the rules see it: read and analysed to the end, whatever its faults. */
import { countWeights } from "../../passes/census.ts";
import { Analysis } from "../analysis/index.ts";
import { TRUSTED } from "../analysis/premises.ts";
import { type FaultKind, TgcError } from "../errors.ts";
import { type LoadOptions, loadWith, type ModelSource } from "../formats/load.ts";
import type { FileProperties } from "../formats/onnx/notes.ts";
import { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { graphsOf, isStructural } from "../graph/op.ts";
import { breakCycles } from "../graph/order.ts";
import { withCommonCauses } from "./causes.ts";
import { certainFaults, unimportedCalls } from "./faults.ts";
import type { Breach } from "./rule.ts";

export interface KnownFault extends Breach {
  /** `file`: nothing could be read. `invalid`: its source gave it no kind. */
  readonly kind: FaultKind | "file" | "invalid";
  readonly isLapse?: boolean;
}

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
async function attempt<T>(action: () => T | Promise<T>): Promise<T | TgcError> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof TgcError) return error;
    throw error;
  }
}

function bytesOf(source: ModelSource | Model, model: Model): number {
  const { origin }: FileProperties = model.properties;
  if (origin && !(source instanceof Model)) return origin.bytes;
  return Math.max(countWeights(model).bytes, ArrayBuffer.isView(source) ? source.byteLength : 0);
}

const allGraphs = (model: Model) => [model, ...model.functions.map(({ body }) => body)].flatMap(graphsOf);

export async function examine(source: ModelSource | Model, { externalData }: LoadOptions = {}): Promise<Subject> {
  let faults: KnownFault[] = [];
  const onFault = (error: TgcError) => faults.push(known(error));
  const model = await attempt(() =>
    source instanceof Model ? source.clone() : loadWith(source, { externalData, onFault }),
  );
  if (model instanceof TgcError) {
    faults = [{ kind: "file", message: model.message }];
    return {
      model: new Model(),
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
    bytes: bytesOf(source, model),
  };
}
