/** What Loop and Scan share: state that is carried from one iteration to the next, and outputs that are stacked. */
import * as D from "../../dims/index.ts";
import { InvalidModelError, quote } from "../../errors.ts";
import { factOfType } from "../../graph/declared.ts";
import { dependsOnData, Fact, withoutRatios } from "../../graph/fact.ts";
import type { Model, Port } from "../../graph/model.ts";
import { bodiesOf, graphsOf, isOp } from "../../graph/op.ts";
import { sameShape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import { type EvalContext, type InferContext, ifDetermined, type OpContext } from "../context.ts";
import { concatenate } from "../layout/copy.ts";
import { asTensor } from "./bodies.ts";
import { either, forget, isTotal, join, type Merge, standIn } from "./join.ts";

export interface Iteration {
  readonly body: Model;
  /** The state before the first iteration. */
  readonly initial: readonly Fact[];
  /** Where the state starts among the body's outputs. The outputs to be stacked follow it. */
  readonly firstState: number;
  /** 1 where the body runs at all, else 0. Undefined where data decides. */
  readonly entered: D.Dim | undefined;
  /** All the body's inputs, given the state: at one iteration, or at any. */
  inputs(state: readonly Fact[], index?: number): Fact[];
  /** How often the body runs, given its outputs' facts. Undefined where data decides. */
  count(outputs: readonly Fact[]): D.Dim | undefined;
}

export interface Iterated {
  readonly count: D.Dim;
  readonly final: Fact[];
  /** One iteration's share of each stacked output. */
  readonly slices: Fact[];
}

/** State that starts as an optional stays one, though a body may give the bare value. */
const carriedFact = (initial: Fact, next: Fact): Fact =>
  initial.kind === "optional" && next.kind && next.kind !== "optional"
    ? { kind: "optional", element: next, items: [next] }
    : next;

export function carriedValue(initial: Value, next: Value): Value {
  const isOptional = (value: Value) => !(value instanceof Tensor) && value.kind === "optional";
  return isOptional(initial) && !isOptional(next) ? { kind: "optional", value: next } : next;
}

/** Symbols for sizes that change between iterations. Each is one number only within an iteration. */
class Widening {
  private readonly keys = new Set<string>();

  readonly isLocal = (dim: D.Dim): boolean => D.symbolsOf(dim).some(({ key }) => this.keys.has(key));

  readonly merge: Merge = (old, next, role) => {
    if (this.isLocal(old) && (dependsOnData(old) || !dependsOnData(next))) return old;
    const symbol = standIn(role, old, next);
    for (const { key } of D.symbolsOf(symbol)) this.keys.add(key);
    return symbol;
  };
}

/** The type, rank and fixed sizes of an output of a body that does not run, from its last analysis or the file. */
function assumedOutput(body: Model, { outlet, type }: Port): Fact {
  const found = body.fact(outlet);
  const declared = factOfType(type, () => D.fresh("unknown"));
  const shape = (found.shape ?? declared.shape)?.map((dim) => (typeof dim === "number" ? dim : D.fresh("unknown")));
  return Fact.tensor(found.dtype ?? declared.dtype, shape);
}

/** A size that each iteration changes by one amount ends at initial + count * amount. */
function grown(initial: Fact, state: Fact, next: Fact, count: D.Dim, axis: number): D.Dim | undefined {
  if (!initial.shape || !state.shape || !next.shape) return undefined;
  const amount = D.sub(next.shape[axis], state.shape[axis]);
  return isTotal(amount) ? D.add(initial.shape[axis], D.mul(count, amount)) : undefined;
}

/** The most iterations that are followed one by one. */
const MAX_UNROLLED = 16;

const isVague = (fact: Fact) => !Fact.isComplete(fact) || Fact.symbolsOf(fact).some(({ kind }) => kind !== "input");

/** The final state of a short loop, without widening. Loops within it would multiply the work, so it may have none. */
function unrolled(op: InferContext, iteration: Iteration, count: D.Dim | undefined): Fact[] | undefined {
  const { initial, firstState } = iteration;
  if (typeof count !== "number" || count > MAX_UNROLLED) return undefined;
  const nodes = graphsOf(iteration.body).flatMap((graph) => graph.nodes);
  if (nodes.some((node) => bodiesOf(node.op).length > 0 && !isOp(node.op, "If"))) return undefined;
  // The body itself keeps the facts that hold at every iteration.
  const body = iteration.body.clone();
  let state = [...initial];
  for (let index = 0; index < count; index++) {
    const carried = state.map((fact, i) => carriedFact(initial[i], fact));
    const outputs = op.inferBody(body, iteration.inputs(carried, index));
    if (outputs instanceof InvalidModelError) return undefined;
    state = outputs.slice(firstState, firstState + initial.length);
  }
  return state;
}

/** Widens the state's facts until they hold at every iteration. Each round only forgets, so that ends. */
export function iterate(op: InferContext, iteration: Iteration): Iterated {
  const { body, initial, firstState, entered } = iteration;
  const firstSlice = firstState + initial.length;
  const { isLocal, merge } = new Widening();
  // The initial ratios hold at the first iteration alone, and `Fact.equals` would not see them change, so drop them.
  for (let state = initial.map((fact) => forget(fact, isLocal)); ; ) {
    const outputs = op.inferBody(body, iteration.inputs(state));
    if (outputs instanceof InvalidModelError) {
      if (entered === 1) throw outputs;
      const slices = body.outputs.slice(firstSlice).map((port) => assumedOutput(body, port));
      return { count: 0, final: [...initial], slices };
    }
    const outside = (slot: number) => forget(outputs[slot], isLocal);
    const widened = state.map((fact, i) => {
      const next = outside(firstState + i);
      if (fact.dtype && next.dtype && fact.dtype !== next.dtype) {
        op.fail(`state ${i} enters the body as ${fact.dtype}, but leaves it as ${next.dtype}`, "type");
      }
      return join(fact, carriedFact(initial[i], next), merge);
    });
    if (widened.some((fact, i) => !Fact.equals(fact, state[i]))) {
      state = widened;
      continue;
    }
    const count = entered === 0 ? 0 : iteration.count(outputs);
    const final = state.map((fact, i) => {
      const last = either(entered, outside(firstState + i), initial[i]);
      if (count === undefined || last.constant) return last;
      const exact = (axis: number) => ifDetermined(() => grown(initial[i], fact, outputs[firstState + i], count, axis));
      return { ...withoutRatios(last), shape: last.shape?.map((dim, axis) => exact(axis) ?? dim) };
    });
    const slices = outputs.slice(firstSlice).map((_, i) => outside(firstSlice + i));
    const exact = final.some(isVague) ? unrolled(op, iteration, count) : undefined;
    return { count: count ?? D.fresh("data"), final: exact ?? final, slices };
  }
}

/** `count` values like `slice`, along a new axis. */
export function stackedFact(op: OpContext, slice: Fact, count: D.Dim, axis: number): Fact {
  if (slice.kind && slice.kind !== "tensor") op.fail(`only tensors can be stacked, not ${Fact.format(slice)}`);
  return Fact.tensor(slice.dtype, slice.shape?.toSpliced(op.axis(axis, slice.shape.length + 1), 0, count));
}

/** One or more tensors of one type and shape, along a new axis. */
export function stack(op: OpContext, values: readonly Value[], axis: number): Tensor {
  const parts = values.map((value) => asTensor(op, value));
  const [first] = parts;
  const odd = parts.find((part) => part.dtype !== first.dtype || !sameShape(part.shape, first.shape));
  if (odd) op.fail(`an output that is stacked must keep its type and shape, but ${first} meets ${odd}`);
  const at = op.axis(axis, first.rank + 1);
  return concatenate(
    parts.map((part) => part.reshape(first.shape.toSpliced(at, 0, 1))),
    at,
  );
}

/** An output that no iteration added to. A size that only running the body would tell is 0. */
export function emptyStack(op: EvalContext, body: Model, port: Port, slice: Fact, axis: number): Tensor {
  const assumed = assumedOutput(body, port);
  const dtype =
    slice.dtype ?? assumed.dtype ?? op.unsupported(`the type of the empty output ${quote(port.name)} is not known`);
  // A body that could not run at these sizes tells no shape now, but its readers rely on what analysis said.
  const analysed = body.fact(port.outlet).shape ?? [];
  const shape = (slice.shape ?? assumed.shape ?? []).map((dim, at) =>
    typeof dim === "number" ? dim : (op.sizeOf?.(analysed[at] ?? dim) ?? 0),
  );
  return Tensor.zeros(shape.toSpliced(op.axis(axis, shape.length + 1), 0, 0), dtype);
}
