/** Reads and analyses a model to the end, whatever its faults. */
import { ADAPT_OPTIONS, type AdaptOptions, changeInterface, settleInterface } from "../../passes/adapt.ts";
import { Analysis } from "../analysis/index.ts";
import { TRUSTED } from "../analysis/premises.ts";
import { type FaultKind, InvalidModelError, type TgcError } from "../errors.ts";
import { LOAD_OPTIONS, type LoadOptions, loadWith, type ModelSource } from "../formats/load.ts";
import { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { allGraphs } from "../graph/op.ts";
import { breakCycles } from "../graph/order.ts";
import { checkOptions } from "../options.ts";

export interface ModelFault {
  readonly message: string;
  readonly kind?: FaultKind;
  /** The name of the node at fault, where there is one. */
  readonly node?: string;
}

export interface Diagnosis {
  /**
   * The analysed model. With faults, it is fit only to be looked at: nothing is known of what a faulty node gives, and
   * a part that could not be read has a stand-in.
   */
  readonly model: Model;
  readonly faults: readonly ModelFault[];
  /** Ways in which the file breaks the specification, but which onnxruntime and tgc let pass. They are no faults. */
  readonly lapses: readonly string[];
  /** The nodes of the top-level graph that contradict their inputs, each with what is wrong. */
  readonly faultyNodes: ReadonlyMap<Node, string>;
}

const faultOf = ({ message, fault }: TgcError, node = fault.node): ModelFault => ({ message, kind: fault.kind, node });

/** One error for each cause. A missing data file, say, is an error at each of its weights. */
function withoutRepeats(errors: readonly TgcError[]): TgcError[] {
  const byCause = new Map<string, TgcError>();
  for (const error of errors) {
    const cause = error.fault.origin === undefined ? error.message : `${error.fault.kind} ${error.fault.origin}`;
    if (!byCause.has(cause)) byCause.set(cause, error);
  }
  return [...byCause.values()];
}

/** Changes the model itself. `readErrors` are those that `loadWith` passed to its `onFault`. */
export function diagnoseInPlace(model: Model, readErrors: readonly TgcError[], options: AdaptOptions): Diagnosis {
  const structural = readErrors.filter(({ fault }) => !fault.isLapse);
  for (const graph of allGraphs(model)) {
    breakCycles(graph, (error) => structural.push(error));
  }
  const isChanged = changeInterface(model, options);
  const errors = new Map<Node, TgcError>();
  new Analysis(model.functions, { premises: TRUSTED, faults: errors }).run(model);
  const nodeErrors = new Map(
    model.order("all").flatMap((node) => {
      const error = errors.get(node);
      return error instanceof InvalidModelError ? [[error as TgcError, node] as const] : [];
    }),
  );
  if (isChanged && structural.length + nodeErrors.size === 0) settleInterface(model, options);
  return {
    model,
    lapses: withoutRepeats(readErrors.filter(({ fault }) => fault.isLapse)).map(({ message }) => message),
    faults: withoutRepeats([...structural, ...nodeErrors.keys()]).map((error) =>
      faultOf(error, nodeErrors.get(error)?.label),
    ),
    faultyNodes: new Map([...nodeErrors].map(([{ message }, node]) => [node, message])),
  };
}

/**
 * Analyses a model that may be broken. Where `load` and `model.analyse()` throw at the first fault, this lists the
 * faults, and infers every fact that does not depend on one. It throws only if no graph can be read at all.
 */
export async function diagnose(
  source: ModelSource | Model,
  options: LoadOptions & AdaptOptions = {},
): Promise<Pick<Diagnosis, "model" | "faults">> {
  checkOptions("diagnose", options, { ...LOAD_OPTIONS, ...ADAPT_OPTIONS });
  const errors: TgcError[] = [];
  const read = (file: ModelSource) =>
    loadWith(file, { externalData: options.externalData, onFault: (error) => errors.push(error) });
  const { model, faults } = diagnoseInPlace(
    source instanceof Model ? source.clone() : await read(source),
    errors,
    options,
  );
  return { model, faults };
}
