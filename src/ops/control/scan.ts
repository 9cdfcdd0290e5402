/**
 * Scan. Its body takes (state…, a slice of each scanned input…) and gives (state…, slices…). In opset 8 every input and
 * output has a batch axis in front, and each row of the batch is scanned on its own.
 */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import { type BodyRuns, concrete, type EvalContext, type InferContext, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { take } from "../layout/copy.ts";
import { asTensor, bodyOf } from "./bodies.ts";
import { emptyStack, type Iterated, iterate, stack, stackedFact } from "./iteration.ts";

export interface Walk {
  /** As written, so it may count from the back. */
  readonly axis: number;
  readonly backwards: boolean;
}

interface ScanPlan {
  readonly body: Model;
  /** The input slots of the state, then of what is scanned. */
  readonly slots: readonly number[];
  readonly stateCount: number;
  readonly reads: readonly Walk[];
  readonly writes: readonly Walk[];
}

const isBatched = (op: OpContext) => op.version < 9;

function walksOf(op: OpContext, axesName: string, directionsName: string, count: number): Walk[] {
  const [axes, directions] = [axesName, directionsName].map((name) => {
    const list = op.ints(name, new Array(count).fill(0));
    return list.length === count ? list : op.fail(`${name} has ${list.length} entries, but needs ${count}`);
  });
  if (directions.some((direction) => direction !== 0 && direction !== 1)) op.fail(`${directionsName} must be 0 or 1`);
  return axes.map((axis, i) => ({ axis, backwards: directions[i] === 1 }));
}

export function planOf(op: OpContext): ScanPlan {
  const slots = range(op.inputCount).slice(isBatched(op) ? 1 : 0);
  const scanned = op.int("num_scan_inputs");
  if (scanned < 1 || scanned > slots.length)
    op.fail(`num_scan_inputs is ${scanned}, but it has ${slots.length} inputs`);
  const stateCount = slots.length - scanned;
  if (op.outputCount < stateCount) op.fail(`it carries ${stateCount} values, but has ${op.outputCount} outputs`);
  return {
    body: bodyOf(op, "body", slots.length, op.outputCount),
    slots,
    stateCount,
    reads: walksOf(op, "scan_input_axes", isBatched(op) ? "directions" : "scan_input_directions", scanned),
    writes: walksOf(op, "scan_output_axes", "scan_output_directions", op.outputCount - stateCount),
  };
}

/** Takes an axis off each fact. All must agree on its size. */
function peel(op: OpContext, facts: readonly Fact[], axes: readonly number[], what: string) {
  const sizes: D.Dim[] = [];
  const rest = facts.map(({ dtype, shape }, i) => {
    if (!shape) return Fact.tensor(dtype);
    const axis = op.axis(axes[i], shape.length);
    sizes.push(shape[axis]);
    return Fact.tensor(dtype, shape.toSpliced(axis, 1));
  });
  const agree = (a: D.Dim, b: D.Dim) => op.equal(a, b, (x, y) => `its inputs differ in ${what}: ${x} meets ${y}`);
  return { size: sizes.length > 0 ? sizes.reduce(agree) : D.fresh("unknown"), rest };
}

/** The inputs' facts as one row of the batch has them. */
function rowFacts(op: OpContext, { slots }: ScanPlan): { size?: D.Dim; rest: Fact[] } {
  const facts = slots.map((slot) => op.fact(slot));
  if (!isBatched(op)) return { rest: facts };
  const row = peel(
    op,
    facts,
    facts.map(() => 0),
    "batch size",
  );
  if (op.has(0)) op.equal(op.shape(0, 1)[0], row.size, (a, b) => `sequence_lens has ${a} entries, for a batch of ${b}`);
  return row;
}

const scannedFacts = (op: OpContext, { stateCount, reads }: ScanPlan, inputs: readonly Fact[]) =>
  peel(
    op,
    inputs.slice(stateCount),
    reads.map(({ axis }) => axis),
    "length",
  );

function iterated(op: InferContext, plan: ScanPlan, inputs: readonly Fact[]): Iterated & { length: D.Dim } {
  const { size: length, rest } = scannedFacts(op, plan, inputs);
  const count = isBatched(op) ? undefined : length;
  const result = iterate(op, {
    body: plan.body,
    initial: inputs.slice(0, plan.stateCount),
    firstState: 0,
    entered: count === undefined ? undefined : D.min(count, 1),
    inputs: (state) => [...state, ...rest],
    count: () => count,
  });
  return { ...result, length };
}

function scanFacts(op: InferContext): Fact[] {
  const plan = planOf(op);
  const { size: batch, rest } = rowFacts(op, plan);
  const { final, slices, length } = iterated(op, plan, rest);
  const row = [...final, ...slices.map((slice, i) => stackedFact(op, slice, length, plan.writes[i].axis))];
  return batch === undefined ? row : row.map((fact) => stackedFact(op, fact, batch, 0));
}

const entry = (x: Tensor, axis: number, index: number) => x.slice(axis, index, 1).reshape(x.shape.toSpliced(axis, 1));

function* scan(
  op: EvalContext,
  plan: ScanPlan,
  inputs: readonly Tensor[],
  length: number,
  firstTurn = 0,
): BodyRuns<Value[]> {
  const { body, stateCount, reads, writes } = plan;
  let state: Value[] = inputs.slice(0, stateCount);
  if (length === 0) {
    const { slices } = iterated(op, plan, inputs.map(Fact.of));
    const ports = body.outputs.slice(stateCount);
    return [...state, ...writes.map(({ axis }, i) => emptyStack(op, body, ports[i], slices[i], axis))];
  }
  const slices = writes.map(() => new Array<Value>(length));
  for (let step = 0; step < length; step++) {
    const at = ({ backwards }: Walk) => (backwards ? length - 1 - step : step);
    const read = inputs.slice(stateCount).map((x, i) => entry(x, op.axis(reads[i].axis, x.rank), at(reads[i])));
    const results = yield { body, inputs: [...state, ...read], turn: firstTurn + step };
    state = results.splice(0, stateCount);
    for (const [i, slice] of results.entries()) slices[i][at(writes[i])] = slice;
  }
  return [...state, ...slices.map((parts, i) => stack(op, parts, writes[i].axis))];
}

/** A row that is shorter than the longest is filled up with zeros. */
function* scanBatch(op: EvalContext, plan: ScanPlan, inputs: readonly Tensor[], longest: number): BodyRuns<Value[]> {
  const lengths = op.ints(0, new Array(inputs[0].shape[0]).fill(longest));
  const rows: Value[][] = [];
  for (const [row, length] of lengths.entries()) {
    if (length < 0 || length > longest) op.fail(`sequence_lens has ${length}, but the inputs are ${longest} long`);
    const picks = range(longest).map((step) => (step < length ? step : -1));
    const own = inputs.map((x, i) => (i < plan.stateCount ? entry(x, 0, row) : entry(x, 0, row).slice(0, 0, length)));
    const results = yield* scan(op, plan, own, length, row * longest);
    rows.push(results.map((y, i) => (i < plan.stateCount ? y : take(asTensor(op, y), 0, picks))));
  }
  if (rows.length > 0)
    return range(op.outputCount).map((i) =>
      stack(
        op,
        rows.map((row) => row[i]),
        0,
      ),
    );
  return scanFacts(op).map(({ dtype, shape }, i) =>
    emptyStack(op, plan.body, plan.body.outputs[i], Fact.tensor(dtype, shape?.slice(1)), 0),
  );
}

export const scans: Definition[] = [
  {
    type: "Scan",
    mixedTypes: true,
    infer: scanFacts,
    runs(op) {
      const plan = planOf(op);
      const { size: batch = 1, rest } = rowFacts(op, plan);
      return isBatched(op) && op.has(0) ? undefined : D.mul(batch, scannedFacts(op, plan, rest).size);
    },
    evaluateWithBodies(op) {
      const plan = planOf(op);
      const inputs = plan.slots.map((slot) => asTensor(op, op.value(slot)));
      const [length] = concrete([scannedFacts(op, plan, rowFacts(op, plan).rest).size]);
      return (isBatched(op) ? scanBatch : scan)(op, plan, inputs, length);
    },
  },
];
