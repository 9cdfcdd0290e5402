/** The graph of one step of a stream, while it is being built: its nodes, its states, and its sense of time. */
import { Analysis, type Builder } from "../../analysis/index.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { inputOp, type Op } from "../../graph/op.ts";
import { concrete, known } from "../../ops/context.ts";
import type { Parameters } from "../../ops/definition.ts";
import { castTo } from "../../ops/elementwise/operands.ts";
import { writeSizes } from "../../ops/write-sizes.ts";
import { DTYPES, type DType, isFloat } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { MAX_PERIOD, type Timeline } from "./timeline.ts";

/** A tensor that one step hands to the next. */
export interface State {
  readonly input: OutletId;
  next?: OutletId;
  /**
   * Padding at the start makes frames before the first chunk. A state that holds such frames, or a sum over them, has
   * the number of the first chunk that they belong to, which is below 0.
   */
  readonly firstChunk: number;
  /** The one value that fills those frames, if that is known. */
  readonly fill?: Tensor;
}

/** The types for which every runtime has a Where. */
const SELECTABLE: readonly DType[] = ["float16", "float32", "float64", "int32", "int64", "uint8", "string"];

/** A type among those that holds every value of this one. */
function selectableFor(dtype: DType): DType {
  if (SELECTABLE.includes(dtype)) return dtype;
  if (isFloat(dtype)) return "float32";
  return DTYPES[dtype].bits < 32 ? "int32" : "int64";
}

/** A number stands for an int64 scalar, and a list for an int64 vector. */
type Operand = OutletId | number | readonly number[];

export class Step {
  graph: Builder;
  /** New nodes are named after this. */
  label = "stream";
  readonly states: State[] = [];
  /** For each tensor that is needed only before the first chunk, the one that takes its place afterwards. */
  readonly warmUpOnly = new Map<OutletId, OutletId>();
  /** The number of chunks so far. */
  readonly counter: State;
  /** The length of the whole signal, once the caller has put it there, and 0 until then. */
  readonly ending: State;
  private readonly analysis: Analysis;
  private readonly shared = new Map<string, OutletId>();

  constructor(
    readonly model: Model,
    readonly timeline: Timeline,
  ) {
    this.analysis = new Analysis(model.functions);
    this.graph = this.analysis.builder(model, () => this.label);
    this.counter = this.state("int64", [1]);
    this.counter.next = this.op("Add", [this.counter.input, 1]);
    this.ending = this.state("int64", [1]);
    this.ending.next = this.op("Identity", [this.ending.input]);
  }

  /** Adds the staged nodes to the model. */
  commit(): void {
    this.graph.commit();
    this.graph = this.analysis.builder(this.model, () => this.label);
  }

  input(name: string, fact: Fact, op: Op = inputOp()): OutletId {
    const [outlet] = this.graph.addNode(name, op, [], [name]).outputs;
    outlet.fact = fact;
    return outlet.id;
  }

  state(dtype: DType, shape: Shape, firstChunk = 0, fill?: Tensor): State {
    const state = { input: this.input("state", Fact.tensor(dtype, shape)), firstChunk, fill };
    this.states.push(state);
    return state;
  }

  shape(x: OutletId): Shape {
    return concrete(known(this.graph.fact(x).shape));
  }

  dtype(x: OutletId): DType {
    return known(this.graph.fact(x).dtype);
  }

  /** Gives the same node again for the same request. */
  op(type: string, operands: readonly Operand[], parameters: Parameters = {}): OutletId {
    const inputs = operands.map((operand) => this.lift(operand));
    return this.once(`${type} ${inputs} ${JSON.stringify(parameters)}`, () => this.graph.op(type, inputs, parameters));
  }

  scalar(value: number, dtype: DType): OutletId {
    return this.once(`${dtype} ${value}`, () => this.graph.constant(Tensor.scalar(value, dtype)));
  }

  once(key: string, make: () => OutletId): OutletId {
    const outlet = this.shared.get(key) ?? make();
    this.shared.set(key, outlet);
    return outlet;
  }

  /** `count` entries along an axis. */
  slice(x: OutletId, axis: number, start: number, count: number): OutletId {
    return count === this.shape(x)[axis] ? x : this.op("Slice", [x, [start], [start + count], [axis]]);
  }

  reshape(x: OutletId, shape: Shape): OutletId {
    return D.sameDims(this.shape(x), shape) ? x : this.op("Reshape", [x, shape]);
  }

  /** A vector, shaped to broadcast along one axis of a tensor. */
  along(vector: OutletId, like: OutletId, axis: number): OutletId {
    const ones = this.shape(like).slice(axis + 1);
    return this.reshape(vector, [this.shape(vector)[0], ...ones.fill(1)]);
  }

  /** Where, for any type. Unlike a product with a mask, it lets no NaN through from the side that it drops. */
  select(condition: OutletId, a: OutletId, b: OutletId): OutletId {
    const dtype = this.dtype(a);
    const sides = [a, b].map((side) => castTo(this.graph, side, selectableFor(dtype)));
    return castTo(this.graph, this.op("Where", [condition, ...sides]), dtype);
  }

  /** Not a Min, as onnxruntime's gives wrong results for int64 values beyond 2^31, which a long stream reaches. */
  min(a: OutletId, b: Operand): OutletId {
    return this.op("Where", [this.op("Less", [a, b]), a, b]);
  }

  /** Not a Max, for the same reason. */
  max(a: OutletId, b: Operand): OutletId {
    return this.op("Where", [this.op("Less", [a, b]), b, a]);
  }

  /** The entries of an axis at these places. A place outside the axis belongs to no true frame, and gets any entry. */
  pick(x: OutletId, axis: number, places: OutletId): OutletId {
    return this.op("Gather", [x, this.op("Mod", [places, this.shape(x)[axis]])], { axis });
  }

  isChunk(number: number): OutletId {
    return this.op("Equal", [this.counter.input, number]);
  }

  /** The index in the whole tensor of the first frame of this step, for so many frames a chunk at this delay. */
  firstIndex(frames: number, delay: number): OutletId {
    const undelayed = this.op("Mul", [this.counter.input, frames]);
    return delay === 0 ? undelayed : this.op("Sub", [undelayed, delay]);
  }

  /** The int64 vector 0, 1, …, count - 1. */
  offsets(count: number): OutletId {
    return this.op("Range", [0, count, 1]);
  }

  /** A size at the end of the signal. Until that is known, the end is taken to lie well past this step. */
  finalSize(dim: D.Dim): OutletId {
    const { chunk, length } = this.timeline;
    const told = this.ending.input;
    const steps = this.max(present(this.counter.next), 0);
    const farAhead = this.op("Add", [this.op("Mul", [steps, chunk]), 2 * MAX_PERIOD]);
    const total = this.op("Where", [this.op("Equal", [told, 0]), farAhead, told]);
    const read = (part: D.Dim) => (D.equals(part, length) ? total : this.shared.get(`size ${D.keyOf(part)}`));
    return read(dim) ?? this.once(`size ${D.keyOf(dim)}`, () => writeSizes(this.graph, [dim], read));
  }

  private lift(operand: Operand): OutletId {
    if (typeof operand === "number") return this.scalar(operand, "int64");
    if ("node" in operand) return operand;
    return this.once(`[${operand}]`, () => this.graph.constant(Tensor.from(operand, undefined, "int64")));
  }
}
