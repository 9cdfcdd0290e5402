/**
 * Loop. Its body takes (iteration, condition, state…) and gives (condition, state…, slices…). The body's condition ends
 * the loop even where the node has no condition input, as in onnxruntime: exporters write `break` that way.
 */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { isOp } from "../../graph/op.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { BodyRuns, EvalContext, InferContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { bodyOf, isTrue, scalarDim } from "./bodies.ts";
import { carriedValue, emptyStack, type Iterated, iterate, stack, stackedFact } from "./iteration.ts";

function partsOf(op: OpContext): { body: Model; stateSlots: number[] } {
  const stateSlots = range(op.inputCount).slice(2);
  const body = bodyOf(op, "body", 2 + stateSlots.length, 1 + op.outputCount);
  if (op.outputCount < stateSlots.length)
    op.fail(`it carries ${stateSlots.length} values, but has ${op.outputCount} outputs`);
  return { body, stateSlots };
}

/** The iteration number and the condition are scalars, unless the body declares them as vectors. */
export const counterShape = (body: Model, slot: number) => (body.inputs[slot].type?.shape?.length === 1 ? [1] : []);

const counterAt = (body: Model, index: number) =>
  new Tensor("int64", counterShape(body, 0), BigInt64Array.of(BigInt(index)));

function passesConditionOn(body: Model): boolean {
  let source: OutletId | undefined = body.outputs[0].outlet;
  while (source && isOp(body.node(source.node).op, "Identity")) source = body.node(source.node).inputs[0];
  return source === body.inputs[1].outlet;
}

/** `initial` may tell more of the state than the op's own facts do. */
function iterated(op: InferContext, initial?: readonly Fact[]): Iterated {
  const { body, stateSlots } = partsOf(op);
  const limit = op.has(0) ? scalarDim(op, op.fact(0), "int64", "the trip count") : undefined;
  const condition = op.has(1) ? scalarDim(op, op.fact(1), "bool", "the condition") : 1;
  // A limit beyond the safe integers is no dim, but its sign is known.
  const bound = op.has(0) && op.fact(0).constant ? op.int(0) : limit;
  const allowed = op.has(0) ? (bound === undefined ? undefined : D.isLess(0, bound)) : 1;
  const gates = [condition, allowed].filter((gate) => gate !== undefined);
  const entered = gates.length === 2 || gates.includes(0) ? D.min(...gates) : undefined;
  return iterate(op, {
    body,
    initial: initial ?? stateSlots.map((slot) => op.fact(slot)),
    firstState: 1,
    entered,
    inputs: (state, index) => [
      index === undefined ? Fact.tensor("int64", counterShape(body, 0)) : Fact.of(counterAt(body, index)),
      Fact.tensor("bool", counterShape(body, 1)),
      ...state,
    ],
    count([goesOn]) {
      const again = scalarDim(op, goesOn, "bool", "the body's condition");
      if (again === 0) return entered;
      const staysTrue = again === 1 || passesConditionOn(body);
      return staysTrue && limit !== undefined && condition !== undefined
        ? D.mul(condition, D.max(limit, 0))
        : undefined;
    },
  });
}

function* run(op: EvalContext): BodyRuns<Value[]> {
  const { body, stateSlots } = partsOf(op);
  if (op.has(0)) scalarDim(op, op.fact(0), "int64", "the trip count");
  const limit = op.has(0) ? op.int(0) : Number.POSITIVE_INFINITY;
  const initial = stateSlots.map((slot) => op.value(slot));
  const condition = Tensor.from([1], counterShape(body, 1), "bool");
  const slices = range(op.outputCount - initial.length).map((): Value[] => []);
  let state = initial;
  let goesOn = !op.has(1) || isTrue(op, op.value(1));
  for (let index = 0; goesOn && index < limit; index++) {
    const carried = state.map((value, i) => carriedValue(initial[i], value));
    const [again, ...results] = yield { body, inputs: [counterAt(body, index), condition, ...carried], turn: index };
    goesOn = isTrue(op, again);
    state = results.splice(0, initial.length);
    for (const [i, slice] of results.entries()) slices[i].push(slice);
  }
  if (slices.every(({ length }) => length > 0)) return [...state, ...slices.map((parts) => stack(op, parts, 0))];
  const ports = body.outputs.slice(1 + state.length);
  const { slices: facts } = iterated(op, initial.map(Fact.of));
  return [...state, ...facts.map((slice, i) => emptyStack(op, body, ports[i], slice, 0))];
}

export const loops: Definition[] = [
  {
    type: "Loop",
    countInputs: [0],
    mixedTypes: true,
    infer(op) {
      const { count, final, slices } = iterated(op);
      return [...final, ...slices.map((slice) => stackedFact(op, slice, count, 0))];
    },
    evaluateWithBodies: run,
    runs: (op) => iterated(op).count,
  },
];
