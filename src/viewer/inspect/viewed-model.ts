/** One model as the viewer holds it: analysed to the end, whatever its faults. */
import type { AdaptOptions } from "../../../passes/adapt.ts";
import { countWeights } from "../../../passes/census.ts";
import { costOf, countParameters } from "../../analysis/cost.ts";
import { InputError, InvalidModelError, quote, type TgcError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { summarise } from "../../report/summary.ts";
import { diagnoseInPlace, type ModelFault } from "../../tasks/diagnose.ts";
import type { ModelData, NodeId } from "../protocol.ts";
import { shortened } from "./attributes.ts";
import { figureData, GraphDescriber } from "./graph.ts";
import { markNodes, Tree } from "./tree.ts";
import { usualSizes } from "./usual-sizes.ts";

function propertiesOf(model: Model): ModelData["properties"] {
  const { name, producer, irVersion, opsets, domain, modelVersion, doc, metadata } = summarise(model);
  const fields = {
    Name: name,
    Producer: producer,
    "IR version": `${irVersion}`,
    Opsets: [...opsets].map((opset) => opset.join(" ")).join(", "),
    Domain: domain,
    Version: modelVersion,
    Description: doc,
  };
  return [...Object.entries(fields), ...metadata].flatMap(([name, text]) =>
    text ? [{ name, text: shortened(text) }] : [],
  );
}

/** The library's words for a data file that cannot be used name paths, and advise options that a page does not have. */
function reword(error: TgcError): void {
  const { kind, origin = "" } = error.fault;
  if (kind !== "data-file") return;
  error.message =
    error instanceof InputError
      ? `the data file ${quote(origin)} is missing, or cannot be read`
      : error.message.replace(/(?<=through a link to )"(?:[^"\\]|\\.)*"/, "another file");
}

export class ViewedModel {
  readonly tree: Tree;

  /** The model must be analysed. It belongs to this object from now on. */
  constructor(
    /** Without its folder. */
    readonly file: string,
    readonly model: Model,
    readonly faults: readonly ModelFault[] = [],
    private readonly faultyNodes: ReadonlyMap<Node, string> = new Map(),
    /** What was found wrong while the file was read. */
    readonly readErrors: readonly TgcError[] = [],
  ) {
    this.tree = new Tree(model);
  }

  /** Takes over a model that has just been read, with the errors that `loadWith` passed to its `onFault`. */
  static diagnosed(
    file: string,
    model: Model,
    readErrors: readonly TgcError[],
    options: AdaptOptions = {},
  ): ViewedModel {
    readErrors.forEach(reword);
    const { faults, faultyNodes } = diagnoseInPlace(model, readErrors, options);
    markNodes(model);
    const cycles = faults.flatMap(({ kind, message, node }) =>
      kind === "cycle" ? [new InvalidModelError(message, { kind, node })] : [],
    );
    return new ViewedModel(file, model, faults, faultyNodes, [...readErrors, ...cycles]);
  }

  /** For each data file that cannot be used, one error. */
  private get dataErrors(): Map<string, TgcError> {
    const errors = this.readErrors.filter(({ fault }) => fault.kind === "data-file");
    return new Map(errors.toReversed().map((error) => [error.fault.origin ?? "", error]));
  }

  get missingFiles(): string[] {
    return [...this.dataErrors].flatMap(([location, error]) => (error instanceof InputError ? [location] : [])).sort();
  }

  /** Throws unless all the weights can be read. `action` completes "it cannot be". */
  requireWeights(action: string): void {
    const files = [...this.dataErrors.keys()].sort().map(quote);
    if (files.length > 0)
      throw new InputError(`${quote(this.file)} cannot be ${action} without the data in ${files.join(", ")}`);
  }

  /** Throws if the model has a fault. */
  requireSound(action: string): void {
    this.requireWeights(action);
    const [first] = this.faults;
    if (first) throw new InputError(`a faulty model cannot be ${action}: ${first.message}`);
  }

  /** The symbols of the inputs' sizes, each with its key, by name. */
  get symbols(): Map<string, string> {
    const symbols = this.model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(this.model.fact(outlet)));
    return new Map(symbols.flatMap(({ kind, name, key }) => (kind === "input" ? [[name, key] as const] : [])));
  }

  /** Finds a node by its name, or else by that of a tensor that it gives. The outermost wins. */
  locator(): (node?: string | null, tensor?: string | null) => NodeId | undefined {
    const entries = [...this.tree.nodes.values()].reverse();
    const nodes = new Map<unknown, NodeId>(entries.map(({ id, node }) => [node.label, id]));
    const tensors = new Map<unknown, NodeId>(
      entries.flatMap(({ id, node }) => node.outputs.flatMap(({ name }) => (name ? [[name, id] as const] : []))),
    );
    return (node, tensor) => nodes.get(node) ?? tensors.get(tensor);
  }

  data(showsWeights: boolean): ModelData {
    const { file, model, tree, faultyNodes } = this;
    const cost = costOf(model);
    const sizes = usualSizes(model);
    return {
      file,
      graph: new GraphDescriber(tree, faultyNodes, showsWeights).graph(tree.root, cost),
      symbols: [...this.symbols].map(([name, key]) => ({ name, usual: sizes.get(key) ?? 1 })),
      properties: propertiesOf(model),
      parameters: countParameters(model),
      weightBytes: countWeights(model).bytes,
      flops: figureData(cost.flops),
      peakBytes: figureData(cost.peakBytes),
      faults: this.faultData(),
      missingFiles: this.missingFiles,
    };
  }

  private faultData(): ModelData["faults"] {
    if (this.faults.length === 0) return [];
    const locate = this.locator();
    return this.faults.map(({ message, node }) => ({ message, node: locate(node, node) }));
  }
}
