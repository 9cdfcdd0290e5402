/** Writes what analysis has found into a model's declarations, from which ONNX's tools learn types and shapes. */
import { applicationOf } from "../src/analysis/index.ts";
import * as D from "../src/dims/index.ts";
import { type DeclaredDim, type DeclaredType, dimName, typeOfFact } from "../src/graph/declared.ts";
import type { Fact } from "../src/graph/fact.ts";
import type { Model, Port } from "../src/graph/model.ts";
import { Names } from "../src/graph/names.ts";
import type { Node } from "../src/graph/node.ts";
import { bodiesOf, graphsOf, isStructural } from "../src/graph/op.ts";
import { ifDetermined, OpContext } from "../src/ops/context.ts";
import { definitionOf, misleadsInference } from "../src/ops/registry.ts";

/** A size whose formula is longer is declared without a name. */
const MAX_NAME = 48;

/** Names sizes so that two axes get one name only if they are sure to be equal. */
class SizeNames {
  /** For each name on the inputs' axes, the size that it stands for. None where those axes may differ. */
  private readonly meanings = new Map<string, D.Dim | undefined>();
  /** A name of its own for each symbol whose name the file gives to other axes too. */
  private readonly aliases = new Map<string, D.Dim>();
  private readonly written = new Map<string, string | undefined>();

  constructor(model: Model) {
    const taken = new Names();
    const axes = model.inputs.flatMap(({ name: input, type, outlet }) =>
      (model.fact(outlet).shape ?? []).map((dim, axis) => ({
        dim,
        place: `${input}_${axis}`,
        as: type?.shape?.[axis],
      })),
    );
    for (const { dim, as } of axes) {
      const name = as && dimName(as);
      for (const symbol of D.symbolsOf(dim)) taken.claim(symbol.name);
      if (name === undefined) continue;
      taken.claim(name);
      this.meanings.set(name, !this.meanings.has(name) || this.means(name, dim) ? dim : undefined);
    }
    for (const { dim, place } of axes) {
      const symbol = D.asSymbol(dim);
      if (!symbol || this.aliases.has(symbol.key) || this.mayStandFor(symbol.name, dim)) continue;
      this.aliases.set(symbol.key, D.symbol(taken.fresh(place)));
    }
  }

  /** Whether the inputs declare this size under this name. */
  means(name: string, dim: D.Dim): boolean {
    const meaning = this.meanings.get(name);
    return meaning !== undefined && D.equals(meaning, dim);
  }

  declare(dim: D.Dim): DeclaredDim {
    if (typeof dim === "number") return { value: dim };
    if (!this.written.has(dim.key))
      this.written.set(
        dim.key,
        ifDetermined(() => this.nameOf(dim)),
      );
    return { value: this.written.get(dim.key) };
  }

  private mayStandFor(name: string, dim: D.Dim): boolean {
    return !this.meanings.has(name) || this.means(name, dim);
  }

  private nameOf(dim: D.Dim): string | undefined {
    if (D.symbolsOf(dim).some(({ kind }) => kind !== "input")) return undefined;
    const renamed = D.substitute(dim, ({ key }) => this.aliases.get(key));
    const symbol = D.asSymbol(renamed);
    if (symbol) return symbol.name;
    const formula = D.format(renamed);
    return formula.length <= MAX_NAME && this.mayStandFor(formula, dim) ? formula : undefined;
  }
}

function isMisread(graph: Model, node: Node): boolean {
  const definition = definitionOf(node.op);
  if (!(definition?.misleadsInference || definition?.disputed) || node.unsupported !== undefined) return false;
  const applied = applicationOf(node, (outlet) => graph.fact(outlet));
  if (!applied) return false;
  const op = new OpContext(applied);
  // Where onnxruntime's kernel gives a shape of its own, inference cannot be right for it either.
  return misleadsInference(op, node.outputs[0].fact) || ifDetermined(() => definition.disputed?.(op)) === "shape";
}

/** The graphs that have facts: not the body of an opaque node, nor one that contradicts its inputs. */
function analysedGraphs(model: Model): Model[] {
  const graphs = [model];
  for (const { nodes } of graphs) {
    for (const node of nodes) {
      const bodies = node.unsupported === undefined ? bodiesOf(node.op) : [];
      graphs.push(...bodies.filter(({ contradiction }) => contradiction === undefined));
    }
  }
  return graphs;
}

/**
 * Whether ONNX's shape inference would accept the true shapes. It refuses a model in which it infers another shape than
 * the declared one, and one with a body that contradicts the shapes around it, though that body may never run.
 */
const acceptsShapes = (model: Model) =>
  graphsOf(model).every(({ contradiction }) => contradiction === undefined) &&
  !analysedGraphs(model).some((graph) => graph.nodes.some((node) => isMisread(graph, node)));

/** A declared size is wrong if the true one differs, or is one that the caller chooses. A name is only a label. */
const isWrong = ({ value }: DeclaredDim, dim: D.Dim) =>
  typeof value === "number" && value >= 0 && (D.knownDifferent(value, dim) || D.asSymbol(dim)?.kind === "input");

class Declarer {
  private readonly names: SizeNames;

  private readonly statesShapes: boolean;

  constructor(
    private readonly model: Model,
    private readonly hasSetSizes: boolean,
  ) {
    this.statesShapes = acceptsShapes(model);
    this.names = new SizeNames(model);
  }

  /** The declaration of an inner value. The items of a sequence get no shape, as they may differ. */
  inner({ kind, dtype, shape, element }: Fact, { op }: Node): DeclaredType | undefined {
    if (kind === "tensor" && dtype) {
      return { kind, dtype, shape: this.statesShapes ? shape?.map((dim) => this.names.declare(dim)) : undefined };
    }
    // ONNX takes what a body returns for an optional wherever the body declares so, whatever it holds.
    if (kind !== "sequence" || element?.kind !== "tensor" || !element.dtype || bodiesOf(op).length > 0)
      return undefined;
    return { kind, element: { kind: "tensor", dtype: element.dtype } };
  }

  /** A declared type with each part that contradicts the fact put right. */
  corrected(type: DeclaredType, fact: Fact): DeclaredType {
    if (!fact.kind || !type.kind || type.kind === "sparse") return type;
    const truth = fact.shape?.map((dim) => this.names.declare(dim));
    if (type.kind !== fact.kind) return { ...typeOfFact(fact), shape: truth };
    const axis = (dim: DeclaredDim, i: number) =>
      fact.shape && isWrong(dim, fact.shape[i]) ? { ...dim, ...truth?.[i] } : dim;
    return {
      ...type,
      dtype: fact.dtype ?? type.dtype,
      shape: type.shape && truth && type.shape.length !== truth.length ? truth : type.shape?.map(axis),
      element: type.element && fact.element ? this.corrected(type.element, fact.element) : type.element,
    };
  }

  outputs(): void {
    const { model } = this;
    model.outputs = model.outputs.map((port) => ({ ...port, type: this.output(port.type, model.fact(port.outlet)) }));
  }

  /** An output of the model gets its type, and its shape where it has none. */
  private output(declared: DeclaredType | undefined, fact: Fact): DeclaredType | undefined {
    const type = declared?.kind || declared?.notes ? declared : typeOfFact({ ...fact, shape: undefined });
    const right = type && this.corrected(type, fact);
    if (right?.kind !== "tensor" || !fact.shape) return right;
    const shape = fact.shape.map((dim, axis): DeclaredDim => {
      const given = right.shape?.[axis];
      if (!this.statesShapes) return given ?? {};
      if (!given) return this.names.declare(dim);
      const name = dimName(given);
      const keepsName = !this.hasSetSizes || (name !== undefined && this.names.means(name, dim));
      return keepsName || typeof dim !== "number" ? given : { ...given, value: dim };
    });
    return { ...right, shape };
  }
}

/** Completes the types of the outputs of an analysed model. */
export const declareOutputs = (model: Model): void => new Declarer(model, false).outputs();

const isOpaque = ({ op, unsupported }: Node) => unsupported !== undefined || !(isStructural(op) || definitionOf(op));

/**
 * Declares the inner tensors and completes the outputs' types, from facts that rest on no assumption. What the file
 * claims of an opaque node's outputs stays, as nothing else tells of them. Where the user has set sizes of the inputs,
 * an output's dynamic axis whose size is a number is declared as that number.
 */
export function refreshDeclarations(model: Model, { hasSetSizes = false } = {}): void {
  for (const node of graphsOf(model).flatMap(({ nodes }) => nodes)) {
    if (!isOpaque(node)) for (const outlet of node.outputs) outlet.declared = undefined;
  }
  const declarer = new Declarer(model, hasSetSizes);
  declarer.outputs();
  for (const graph of analysedGraphs(model)) {
    const correct = (port: Port) => ({
      ...port,
      type: port.type && declarer.corrected(port.type, graph.fact(port.outlet)),
    });
    if (graph !== model) {
      // A body's input may be declared optional, and be given what that holds.
      graph.inputs = graph.inputs.map((port) => (port.type?.kind === "tensor" ? correct(port) : port));
      graph.outputs = graph.outputs.map(correct);
    }
    for (const node of graph.nodes.filter(({ op }) => !isStructural(op))) {
      for (const outlet of node.outputs) {
        if (outlet.declared || outlet.name === undefined || graph.isOutput(outlet.id)) continue;
        const type = declarer.inner(outlet.fact, node);
        outlet.declared = type && { type };
      }
    }
  }
}
