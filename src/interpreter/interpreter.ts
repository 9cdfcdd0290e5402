/** The reference evaluator: plain TypeScript over strided tensors, one node at a time. */

import { calledFunction } from "../analysis/functions.ts";
import { Analysis } from "../analysis/index.ts";
import { locate } from "../analysis/locate.ts";
import * as D from "../dims/index.ts";
import { UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { LocalFunction, Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureSlot, isStructural, storedValue } from "../graph/op.ts";
import { evaluationOrder, liveNodes } from "../graph/order.ts";
import { checkInterrupt } from "../interruption.ts";
import { evaluateOutputs, isPrimitive } from "../ops/apply.ts";
import { type BodyRun, type BodyRuns, EvalContext, type InferBody, type Surroundings } from "../ops/context.ts";
import { operandFact } from "../ops/operand-facts.ts";
import { definitionOf, signatureOf } from "../ops/registry.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { driveBodies } from "./bodies.ts";

export type SlotValues = readonly (Value | undefined)[];

/** Sees each value of the top-level graph as it is computed. */
export type Observer = (outlet: OutletId, value: Value) => void;

/** The order in which a graph runs, and after which step each value is no longer needed. */
interface NodeOrder {
  readonly order: readonly Node[];
  readonly lastReader: ReadonlyMap<OutletId, Node>;
}

const producedBy = ({ outputs }: Node) => outputs.map(({ name }) => name !== undefined);

const located = (error: unknown, model: Model, node: Node, inputs: SlotValues) =>
  locate(error, model, node, (outlet) => describeValue(inputs[node.inputs.indexOf(outlet)] as Value));

/** The value of a dim, if it follows from the shapes of a node's inputs and captures, which have these values. */
function sizeAt(model: Model, node: Node, values: SlotValues, dim: D.Dim): number | undefined {
  const symbols = new Map<string, number>();
  for (const [slot, source] of [...node.inputs, ...node.captures].entries()) {
    const value = values[slot];
    if (!source || !(value instanceof Tensor)) continue;
    for (const [axis, own] of (model.fact(source).shape ?? []).entries()) {
      if (D.equals(own, dim)) return value.shape[axis];
      const symbol = D.asSymbol(own);
      if (symbol) symbols.set(symbol.key, value.shape[axis]);
    }
  }
  const size = D.evaluate(dim, symbols);
  return size >= 0 ? size : undefined;
}

/** Runs models, which must not change while it is in use. */
export class Interpreter {
  private readonly orders = new WeakMap<Model, NodeOrder>();

  constructor(
    private readonly functions: readonly LocalFunction[] = [],
    /** The turn that each loop around the running node is on, outermost first. */
    private readonly turns: number[] = [],
  ) {}

  /** Inputs are by position. One that has a default, or that nothing reads, may be left out. */
  run(model: Model, inputs: SlotValues, captures: readonly Value[] = [], observe?: Observer): Value[] {
    const { order, lastReader } = this.orderOf(model);
    const values = new Map(model.inputs.map(({ outlet }, index) => [outlet, inputs[index]]));
    const read = (outlet: OutletId) => {
      const value = values.get(outlet);
      if (!value) throw new UnsupportedError(`${model.node(outlet.node)} gave no output ${outlet.slot}`);
      return value;
    };
    for (const node of order) {
      checkInterrupt();
      const results = isStructural(node.op)
        ? [values.get(node.output()) ?? storedValue(node.op)?.weight.tensor() ?? captures[captureSlot(node.op) ?? -1]]
        : this.runNode(
            model,
            node,
            node.inputs.map((source) => source && read(source)),
            node.captures.map(read),
          );
      for (const source of node.sources()) if (lastReader.get(source) === node) values.delete(source);
      for (const { id, name } of node.outputs) {
        const result = results[id.slot];
        if (result && name !== undefined) observe?.(id, result);
        if (model.isRead(id)) values.set(id, result);
      }
    }
    return model.outputs.map(({ outlet }) => read(outlet));
  }

  /** Runs one node of a model. An error names the node and its inputs. */
  runNode(model: Model, node: Node, inputs: SlotValues, captures: readonly Value[] = []): SlotValues {
    if (definitionOf(node.op)?.evaluateWithBodies) {
      const runBody = (request: BodyRun) => this.run(request.body, request.inputs, captures);
      return driveBodies(this.beginNode(model, node, inputs, captures), runBody) as SlotValues;
    }
    try {
      return this.evaluate(node, inputs, captures);
    } catch (error) {
      throw located(error, model, node, inputs);
    }
  }

  /** As `runNode`, for a caller that runs the node's bodies itself. */
  *beginNode(model: Model, node: Node, inputs: SlotValues, captures: readonly Value[]): BodyRuns<SlotValues> {
    const { op } = node;
    const evaluateWithBodies = calledFunction(this.functions, op) ? undefined : definitionOf(op)?.evaluateWithBodies;
    const signature = signatureOf(op);
    const depth = this.turns.length;
    try {
      if (!evaluateWithBodies || !signature) return this.evaluate(node, inputs, captures);
      const applied = {
        op,
        signature,
        inputs: inputs.map((value) => value && operandFact(value)),
        outputs: producedBy(node),
      };
      const sizeOf = (dim: D.Dim) => sizeAt(model, node, [...inputs, ...captures], dim);
      const surroundings = { ...this.surroundings(captures), sizeOf };
      const requests = evaluateWithBodies(new EvalContext(applied, inputs, [], surroundings));
      let step = requests.next([]);
      while (!step.done) {
        if (step.value.turn !== undefined) this.turns.push(step.value.turn);
        const results = yield step.value;
        this.turns.length = depth;
        step = requests.next(results);
      }
      return step.value;
    } catch (error) {
      this.turns.length = depth;
      throw located(error, model, node, inputs);
    }
  }

  private surroundings(captures: readonly Value[]): Surroundings {
    // On a copy, as these facts hold for one run only.
    const inferBody: InferBody = (body, given) =>
      new Analysis(this.functions).inferBody(body.clone(), given, captures.map(Fact.of));
    return { inferBody, turns: this.turns };
  }

  private evaluate(node: Node, inputs: SlotValues, captures: readonly Value[]): SlotValues {
    const { op } = node;
    const definition = definitionOf(op);
    const signature = signatureOf(op);
    const outputs = producedBy(node);
    if (definition && signature && isPrimitive(definition) && !calledFunction(this.functions, op)) {
      return evaluateOutputs(definition, { op, signature, outputs }, inputs, this.surroundings(captures));
    }
    const factOf = (outlet: OutletId) => Fact.of(inputs[node.inputs.indexOf(outlet)] as Value);
    const expansion = new Analysis(this.functions).expand(node, factOf);
    if (!expansion) throw new UnsupportedError("tgc cannot run this operator");
    const results = new Interpreter(this.functions, this.turns).run(expansion.body, inputs);
    return outputs.map((produced) => (produced ? results.shift() : undefined));
  }

  private orderOf(model: Model): NodeOrder {
    const known = this.orders.get(model);
    if (known) return known;
    // A weight is read only when its first reader is next, or all of them would be in memory at once.
    const needed = liveNodes(model);
    const order = evaluationOrder(model, [...needed.filter(({ op }) => !isStructural(op, "Initializer")), ...needed]);
    const lastReader = new Map<OutletId, Node>();
    for (const node of order) for (const source of node.sources()) lastReader.set(source, node);
    for (const { outlet } of model.outputs) lastReader.delete(outlet);
    this.orders.set(model, { order, lastReader });
    return { order, lastReader };
  }
}

/** Runs a model once, on inputs by position. */
export const interpret = (model: Model, inputs: SlotValues): Value[] =>
  new Interpreter(model.functions).run(model, inputs);
