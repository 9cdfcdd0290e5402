/** Runs a model as it is written, one node at a time, so that each value can be watched or disturbed. */
import { calledFunction } from "../analysis/functions.ts";
import { Analysis, applicationOf } from "../analysis/index.ts";
import { present, TgcError } from "../errors.ts";
import { Fact, MAX_VALUES } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp, isStructural } from "../graph/op.ts";
import { Interpreter, type SlotValues } from "../interpreter/interpreter.ts";
import { inferOutputs, isPrimitive } from "../ops/apply.ts";
import { ifDetermined, OpContext } from "../ops/context.ts";
import { definitionOf } from "../ops/registry.ts";
import { isRandom } from "../ops/traits.ts";
import { NodeKernels } from "../runtime/node-kernels.ts";
import { isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { Weight } from "../tensor/weight.ts";
import { sizeOnlyNodes } from "./dependence.ts";
import type { InnerGraphsOf } from "./match.ts";
import type { Noise } from "./noise.ts";

/** One node's turn in a run. */
export interface EvaluatedNode {
  readonly graph: Model;
  readonly node: Node;
  readonly inputs: SlotValues;
  readonly results: SlotValues;
}

export interface RunSettings {
  /** Lets costly nodes run on kernels. Otherwise all run on the reference interpreter. */
  readonly mayUseKernels?: boolean;
  readonly noise?: Noise;
  readonly watch?: (step: EvaluatedNode) => void;
}

/** The costs of a run, in units of about the time that the interpreter takes for one arithmetic operation. */
const NODE_WORK = 20_000;
const ELEMENT_WORK = 12;
const KERNEL_SPEEDUP = 20;

/** A node that is more work than this is worth compiling. */
const KERNEL_WORK = 200_000;

/** The interpreter expands a composed op into some tens of nodes, on each run. */
const COMPOSITION_STEPS = 16;

/** The most elements of results that are kept because no input changes them. */
const MAX_KEPT = 2 ** 25;
const MAX_KEPT_IF_FED = 2 ** 22;

/** A kernel makes up to three copies of a matrix that it is fed, so one with more elements is fed in parts. */
const MAX_FED = 2 ** 21;

const elementsOf = (values: SlotValues) =>
  values.reduce((count, value) => count + (value instanceof Tensor ? value.size : 0), 0);

const areTensors = (values: SlotValues): values is readonly (Tensor | undefined)[] =>
  values.every((value) => value === undefined || value instanceof Tensor);

/** The work that a kernel could take over. It is 0 for an op that only moves data, or that has a body. */
function arithmeticOf(node: Node, inputs: SlotValues): number {
  const definition = definitionOf(node.op);
  if (!definition || isRandom(node.op) || bodiesOf(node.op).length > 0) return 0;
  const elements = elementsOf(inputs);
  if (definition.formula) return elements;
  if (!definition.flops) return isPrimitive(definition) ? 0 : COMPOSITION_STEPS * elements;
  const applied = applicationOf(node, (outlet) => Fact.of(inputs[node.inputs.indexOf(outlet)] as Value));
  if (!applied) return 0;
  const { facts } = inferOutputs(definition, applied, () => []);
  return Number(ifDetermined(() => definition.flops?.(new OpContext(applied), facts))) || 0;
}

/** A float result with a column for each of a large matrix's, computed a few at a time. `cut` takes those of a matrix. */
function inColumns(matrix: Tensor, compute: (cut: (whole: Tensor) => Tensor) => Tensor): Tensor {
  const [depth, width] = matrix.shape;
  const step = Math.ceil(MAX_FED / depth);
  let whole: Tensor | undefined;
  for (let first = 0; first < width; first += step) {
    const count = Math.min(step, width - first);
    const part = compute((operand) => operand.slice(1, first, count));
    whole ??= Tensor.zeros(part.shape.with(-1, width), part.dtype);
    const [from, to] = [part.numbers(), whole.numbers()];
    for (let row = 0; row < part.size / count; row++) {
      to.set(from.subarray(row * count, (row + 1) * count), row * width + first);
    }
  }
  return present(whole);
}

/** What the runs of one model share. */
export class Workbench {
  readonly kernels = new NodeKernels();
  readonly sizeOnly: ReadonlySet<Node>;
  /** The results of the nodes that read only constants. */
  readonly kept = new Map<Node, SlotValues>();
  keptElements = 0;
  /** Whether kernels are fed float weights on each run. That is slower than packing them once, but holds no copy. */
  feedsWeights = false;
  /** An elementwise node that reads more elements than this is compiled. */
  leastKernelElements = KERNEL_WORK;
  private readonly weights = new Map<Tensor, Weight>();
  private readonly calls = new Map<Node, Model | undefined>();

  constructor(readonly model: Model) {
    this.sizeOnly = sizeOnlyNodes(model, this.innerGraphs);
  }

  readonly innerGraphs: InnerGraphsOf = (graph, node) => {
    const body = this.bodyOfCall(graph, node);
    return body ? [body] : bodiesOf(node.op);
  };

  /** The one weight that stands for a kept result, so that kernels pack it once. */
  weightOf(kept: Tensor): Weight {
    if (!this.weights.has(kept)) this.weights.set(kept, Weight.of(kept));
    return this.weights.get(kept) as Weight;
  }

  /** The graph that a call of a local function stands for. */
  bodyOfCall(graph: Model, node: Node): Model | undefined {
    const { functions } = this.model;
    if (!calledFunction(functions, node.op)) return undefined;
    if (!this.calls.has(node)) {
      this.calls.set(node, new Analysis(functions).expand(node, (outlet) => graph.fact(outlet))?.body);
    }
    return this.calls.get(node);
  }
}

/** The interpreter for one run. */
export class Evaluator extends Interpreter {
  /** What the run has cost, and what it would have cost without kernels. */
  work = 0;
  referenceWork = 0;
  usedKernels = false;

  constructor(
    private readonly bench: Workbench,
    private readonly settings: RunSettings,
  ) {
    super(bench.model.functions);
  }

  override runNode(graph: Model, node: Node, inputs: SlotValues, captures: readonly Value[] = []): SlotValues {
    const results = this.bench.kept.get(node) ?? this.resultsOf(graph, node, inputs, captures);
    this.settings.watch?.({ graph, node, inputs, results });
    return results;
  }

  private resultsOf(graph: Model, node: Node, inputs: SlotValues, captures: readonly Value[]): SlotValues {
    const { bench } = this;
    const body = bench.bodyOfCall(graph, node);
    if (body) {
      const results = this.run(body, inputs);
      return node.outputs.map(({ name }) => (name === undefined ? undefined : results.shift()));
    }
    const makers = node.sources().map((source) => graph.node(source.node));
    if (
      node.op.deterministic &&
      makers.every((maker) => isStructural(maker.op, "Initializer") || bench.kept.has(maker))
    ) {
      const results = this.dequantiseInParts(graph, node, inputs) ?? super.runNode(graph, node, inputs, captures);
      if (bench.keptElements + elementsOf(results) > (bench.feedsWeights ? MAX_KEPT_IF_FED : MAX_KEPT)) return results;
      bench.keptElements += elementsOf(results);
      bench.kept.set(node, results);
      return results;
    }
    // The arithmetic of sizes has to be exact, so noise must not excuse a change in it.
    const isSize = bench.sizeOnly.has(node) && inputs.every((value) => elementsOf([value]) <= MAX_VALUES);
    const noise = isSize ? undefined : this.settings.noise;
    const results = this.compute(graph, node, noise?.onInputs(graph, node, inputs) ?? inputs, captures);
    return noise?.onResults(node, results) ?? results;
  }

  /** Dequantising in blocks makes several temporaries of the result's size, so a large matrix is done in parts. */
  private dequantiseInParts(graph: Model, node: Node, inputs: SlotValues): SlotValues | undefined {
    if (!isOp(node.op, "DequantizeLinear") || !areTensors(inputs)) return undefined;
    const matrix = present(inputs[0]);
    const hasItsColumns = (operand?: Tensor) =>
      !operand || (operand.rank === 2 && operand.shape[1] === matrix.shape[1]);
    if (matrix.size <= MAX_FED || !inputs.every(hasItsColumns)) return undefined;
    const partsOf = (cut: (whole: Tensor) => Tensor) => inputs.map((operand) => operand && cut(operand));
    return [inColumns(matrix, (cut) => super.runNode(graph, node, partsOf(cut))[0] as Tensor)];
  }

  private compute(graph: Model, node: Node, inputs: SlotValues, captures: readonly Value[]): SlotValues {
    let arithmetic = 0;
    let compiled: SlotValues | undefined;
    try {
      arithmetic = arithmeticOf(node, inputs);
      const least = definitionOf(node.op)?.formula ? this.bench.leastKernelElements : KERNEL_WORK;
      if (this.settings.mayUseKernels && arithmetic > least) compiled = this.onKernels(graph, node, inputs);
    } catch (error) {
      // The interpreter has the last word on whether the node can run, and names it if it cannot.
      if (!(error instanceof TgcError)) throw error;
    }
    const results = compiled ?? super.runNode(graph, node, inputs, captures);
    const traffic = NODE_WORK + ELEMENT_WORK * elementsOf(results) + elementsOf(inputs);
    this.work += traffic + (compiled ? arithmetic / KERNEL_SPEEDUP : arithmetic);
    this.referenceWork += traffic + arithmetic;
    this.usedKernels ||= compiled !== undefined;
    return results;
  }

  private onKernels(graph: Model, node: Node, inputs: SlotValues): SlotValues | undefined {
    if (!areTensors(inputs)) return undefined;
    const weights = node.inputs.map((source) => {
      const kept = source && this.bench.kept.get(graph.node(source.node))?.[source.slot];
      const weight =
        (source && graph.fact(source).constant) ?? (kept instanceof Tensor ? this.bench.weightOf(kept) : undefined);
      const isFed = this.bench.feedsWeights && weight && isFloat(weight.dtype) && weight.size > MAX_VALUES;
      return isFed ? undefined : weight;
    });
    const { kernels, feedsWeights } = this.bench;
    const [a, b] = inputs;
    if (!(feedsWeights && isOp(node.op, "MatMul") && b?.rank === 2 && b.size > MAX_FED && isFloat(b.dtype))) {
      return kernels.run(graph, node, inputs, weights);
    }
    return [inColumns(b, (cut) => kernels.run(graph, node, [a, cut(b)], [weights[0], undefined])[0] as Tensor)];
  }
}
