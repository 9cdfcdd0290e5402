/** The values of a graph's tensors on one set of inputs, as far as tgc can compute them. */
import { host } from "#host";
import { drawsNumbers } from "../../analysis/randomness.ts";
import * as D from "../../dims/index.ts";
import { PluginError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { captureSlot, isOp, isStructural, storedValue } from "../../graph/op.ts";
import type { SlotValues } from "../../interpreter/interpreter.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import { type EvaluatedNode, Evaluator, type Workbench } from "../../verify/evaluator.ts";
import { randomInputs } from "../../verify/inputs.ts";
import type { SizeAssignment } from "../../verify/sizes.ts";

/** The most elements that are kept. The values beyond them are computed again when they are needed. */
const MAX_KEPT = 2 ** 26;

/** What the recordings of a model and of its bodies share. */
export interface RecordingContext {
  /** Analysed as far as it can be. */
  readonly root: Model;
  readonly bench: Workbench;
  /** Those of the root's inputs. */
  readonly sizes: SizeAssignment;
  readonly signal?: AbortSignal;
}

/** Undefined if the work fails, even by a bug in tgc: that bug may be just what the model is being reduced for. */
export function unlessFailing<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (error instanceof PluginError) throw error;
    return undefined;
  }
}

/** An evaluator that notes the inputs with which each body first runs. */
class EntryWatcher extends Evaluator {
  readonly entries = new Map<Model, SlotValues>();

  override run(body: Model, inputs: SlotValues, captures?: readonly Value[]): Value[] {
    if (!this.entries.has(body)) this.entries.set(body, inputs);
    return super.run(body, inputs, captures);
  }
}

const drewNumbers = ({ graph, node, inputs: [, , isTraining] }: EvaluatedNode) =>
  isOp(node.op, "Dropout") && isTraining instanceof Tensor ? Boolean(isTraining.get()) : drawsNumbers(graph, node);

export class Recording {
  /** The nodes that can be cut away, each after what it reads. Weights go with their readers. */
  readonly nodes: readonly Node[];
  /** The tensors that no input changes. */
  readonly constants = new Set<OutletId>();
  /** Of the nodes that have had their turn: those that tgc could not run, and those that drew random numbers. */
  readonly unrepeatable = new Set<Node>();
  /** The results of the nodes that tgc could not run, and all that is computed from those. */
  readonly madeUp = new Set<OutletId>();
  private readonly order: readonly Node[];
  private readonly kept = new Map<Node, SlotValues>();
  private keptElements = 0;

  /** `given` has the values of the graph's inputs and captures. */
  constructor(
    readonly context: RecordingContext,
    readonly graph: Model,
    readonly given: ReadonlyMap<OutletId, Value | undefined>,
    madeUp: Iterable<OutletId> = [],
  ) {
    this.order = graph.order("all").filter(({ op }) => !isStructural(op));
    this.nodes = this.order.filter(({ op }) => !isOp(op, "Constant"));
    for (const outlet of madeUp) this.madeUp.add(outlet);
    for (const node of graph.order("all")) {
      const { op, outputs } = node;
      const isConstant = isStructural(op, "Capture")
        ? outputs[0].fact.constant
        : op.deterministic && node.sources().every((source) => this.constants.has(source));
      if (isConstant) for (const { id } of outputs) this.constants.add(id);
    }
  }

  /** A value is undefined if it can be neither computed nor made up. */
  async valuesOf(outlets: readonly OutletId[]): Promise<Map<OutletId, Value | undefined>> {
    const { graph, kept } = this;
    const needed = new Set(outlets.map(({ node }) => graph.node(node)));
    for (const node of needed) {
      if (!kept.has(node)) for (const source of node.sources()) needed.add(graph.node(source.node));
    }
    const steps = this.order.filter((node) => needed.has(node) && !kept.has(node));
    const lastReader = new Map(steps.flatMap((node) => node.sources().map((source) => [source.node, node] as const)));
    for (const { node } of outlets) lastReader.delete(node);
    const live = new Map<number, SlotValues>();
    const read = (outlet: OutletId) => {
      const node = graph.node(outlet.node);
      if (!isStructural(node.op)) return (kept.get(node) ?? live.get(node.id))?.[outlet.slot];
      return this.given.get(outlet) ?? unlessFailing(() => storedValue(node.op)?.weight.tensor());
    };
    for (const node of steps) {
      await host.yieldIfDue();
      this.context.signal?.throwIfAborted();
      live.set(node.id, this.resultsOf(node, read));
      for (const source of node.sources()) if (lastReader.get(source.node) === node) live.delete(source.node);
    }
    return new Map(outlets.map((outlet) => [outlet, read(outlet)]));
  }

  private resultsOf(node: Node, read: (outlet: OutletId) => Value | undefined): SlotValues {
    const inputs = node.inputs.map((source) => source && read(source));
    const captures = node.captures.map(read) as Value[];
    const isFed = node.inputs.every((source, slot) => !source || inputs[slot]) && captures.every(Boolean);
    const watch = (step: EvaluatedNode) => {
      if (drewNumbers(step)) this.unrepeatable.add(node);
    };
    const evaluator = new Evaluator(this.context.bench, { mayUseKernels: true, watch });
    const computed = isFed ? unlessFailing(() => evaluator.runNode(this.graph, node, inputs, captures)) : undefined;
    if (!computed) this.unrepeatable.add(node);
    if (!computed || node.sources().some((source) => this.madeUp.has(source))) {
      for (const { id } of node.outputs) this.madeUp.add(id);
    }
    const results = computed ?? node.outputs.map((outlet) => unlessFailing(() => this.standIn(outlet, inputs)));
    const elements = results.reduce((sum, value) => sum + (value instanceof Tensor ? value.size : 0), 0);
    if (this.unrepeatable.has(node) || this.keptElements + elements <= MAX_KEPT) {
      this.kept.set(node, results);
      this.keptElements += elements;
    }
    return results;
  }

  /** Random values of the tensor's type and shape. What is not known of those is taken from its node's first input. */
  private standIn({ fact, id }: Outlet, inputs: SlotValues): Value | undefined {
    if (fact.kind && fact.kind !== "tensor") return undefined;
    const like = inputs.find((value) => value instanceof Tensor);
    const sizeOf = (dim: D.Dim, axis: number) => {
      const size = D.evaluate(dim, this.context.sizes);
      return size >= 0 ? size : (like?.shape[axis] ?? 1);
    };
    const holder = this.graph.createEmpty({});
    holder.addInput(
      "x",
      Fact.tensor(fact.dtype ?? like?.dtype ?? "float32", fact.shape?.map(sizeOf) ?? like?.shape ?? []),
    );
    return randomInputs(holder, new Map(), id.node).get("x");
  }

  /** One for each body of a node, or for the function that it calls, with the values of that graph's first run. */
  async inside(node: Node): Promise<Recording[]> {
    const { context, graph } = this;
    const bodies = unlessFailing(() => context.bench.innerGraphs(graph, node)) ?? [];
    if (bodies.length === 0) return [];
    const values = await this.valuesOf(node.sources());
    const captures = node.captures.map((source) => values.get(source) as Value);
    const inputs = node.inputs.map((source) => source && values.get(source));
    const watcher = new EntryWatcher(context.bench, { mayUseKernels: true });
    unlessFailing(() => watcher.runNode(graph, node, inputs, captures));
    const isMadeUp = node.sources().some((source) => this.madeUp.has(source));
    return bodies.map((body) => {
      const given = new Map(body.inputs.map(({ outlet }, slot) => [outlet, watcher.entries.get(body)?.[slot]]));
      for (const inner of body.nodes) {
        const slot = captureSlot(inner.op);
        if (slot !== undefined) given.set(inner.output(), captures[slot]);
      }
      return new Recording(context, body, given, isMadeUp ? given.keys() : []);
    });
  }
}
