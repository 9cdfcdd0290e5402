/** What a definition sees of the node that it is applied to. */
import * as D from "../dims/index.ts";
import { type FaultKind, InvalidModelError, quote, UnsupportedError } from "../errors.ts";
import { type Complaint, dependsOnData, type Fact, isOpen, MAX_VALUES, type Requirement } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { AttributeKind, AttributeValues, Op } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/shape.ts";
import { mapElements, Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { inputNamed, type Signature } from "./signature.ts";

/** Thrown on reading what is not known. Whoever applies the definition catches it, and makes do without. */
export const UNDETERMINED = Object.freeze(new Error("a fact that this needs is not known"));

/**
 * A value that the work in hand needs, and that may not be known. Without it the work is given up in silence: a rule
 * declines, or a fact stays open. For a value that must exist, use `present`.
 */
export function known<T>(value: T | undefined): T {
  if (value === undefined) throw UNDETERMINED;
  return value;
}

/** Whether an error stands for a fact that is not known, or a dim too large to hold. */
export const isUndetermined = (error: unknown): boolean => error === UNDETERMINED || error instanceof D.DimOverflow;

/** The result, or `undefined` where it is undetermined. */
export function ifDetermined<T>(compute: () => T): T | undefined {
  try {
    return compute();
  } catch (error) {
    if (isUndetermined(error)) return undefined;
    throw error;
  }
}

/** Dims that have to be plain numbers, as all are during evaluation. */
export const concrete = (dims: readonly D.Dim[]): readonly number[] => known(D.isStatic(dims) ? dims : undefined);

/** INT64_MAX and its like mean "to the end", which the greatest safe integer means too. */
const saturate = (value: unknown) =>
  Math.min(Math.max(Number(value), -Number.MAX_SAFE_INTEGER), Number.MAX_SAFE_INTEGER);

/** An input's position, or the name of an attribute or input: opsets turn the one into the other. */
export type Key = number | string;

export interface Application {
  readonly op: Op;
  readonly signature: Signature;
  readonly inputs: readonly (Fact | undefined)[];
  /** For each output slot, whether the node produces it. */
  readonly outputs: readonly boolean[];
  /** Whether the analysis may take `left ≤ right` to hold. Without it, nothing is assumed. */
  readonly grants?: (left: D.Dim, right: D.Dim) => boolean;
}

/** More shapes than this are broadcast in two halves. */
const MANY_SHAPES = 8;

export class OpContext {
  readonly requirements: Requirement[] = [];
  /** What `lapse` has been told. */
  readonly lapses: string[] = [];

  constructor(readonly applied: Application) {}

  get version(): number {
    return this.applied.op.version;
  }

  get inputCount(): number {
    return this.applied.inputs.length;
  }

  get outputCount(): number {
    return this.applied.outputs.length;
  }

  wants(output: number): boolean {
    return this.applied.outputs[output] === true;
  }

  /** Whether an input is given, or an attribute is written or has a default. */
  has(key: Key): boolean {
    return this.attributeValue(key) !== undefined || this.applied.inputs[this.slotOf(key)] !== undefined;
  }

  fact(key: Key): Fact {
    return this.applied.inputs[this.slotOf(key)] ?? this.fail(`${this.describe(key)} is missing`);
  }

  /** The facts of the inputs that are given. */
  facts(): Fact[] {
    return this.applied.inputs.filter((fact) => fact !== undefined);
  }

  dtype(key: Key): DType {
    return known(this.fact(key).dtype);
  }

  /** With `rank`, the input must have that many axes, and is taken to have them where its rank is unknown. */
  shape(key: Key, rank?: number): readonly D.Dim[] {
    const { shape } = this.fact(key);
    if (rank === undefined) return known(shape);
    if (!shape) return Array.from({ length: rank }, () => D.fresh("unknown"));
    return shape.length === rank
      ? shape
      : this.fail(`${this.describe(key)} must have ${rank} axes, not ${shape.length}`, "shape");
  }

  rank(key: Key): number {
    return this.shape(key).length;
  }

  /** The contents of a constant input. During evaluation, every input is one. */
  tensor(key: Key): Tensor {
    return known(this.fact(key).constant).tensor();
  }

  /** Integers that may be computed from sizes. An entry that depends on data is a fresh "value" symbol. */
  dims(key: Key): readonly D.Dim[] {
    if (this.attributeValue(key) !== undefined || this.fact(key).constant) return this.list(key, saturate);
    const count = sizeOf(concrete(this.shape(key)));
    if (count > MAX_VALUES) throw UNDETERMINED;
    return this.fact(key).values ?? Array.from({ length: count }, () => D.fresh("value"));
  }

  ints(key: Key, fallback?: readonly number[]): readonly number[] {
    return fallback && !this.has(key) ? fallback : concrete(this.dims(key));
  }

  floats(key: Key, fallback?: readonly number[]): readonly number[] {
    return fallback && !this.has(key) ? fallback : this.list(key, Number);
  }

  strings(key: Key, fallback?: readonly string[]): readonly string[] {
    return fallback && !this.has(key) ? fallback : this.list(key, String);
  }

  int(key: Key, fallback?: number): number {
    return this.single(key, this.ints(key, fallback === undefined ? undefined : [fallback]));
  }

  float(key: Key, fallback?: number): number {
    return this.single(key, this.floats(key, fallback === undefined ? undefined : [fallback]));
  }

  string(key: Key, fallback?: string): string {
    return this.single(key, this.strings(key, fallback === undefined ? undefined : [fallback]));
  }

  /** False where this version has no such attribute. */
  flag(name: string): boolean {
    return this.int(name, 0) !== 0;
  }

  /** One of `options`; the first where the attribute is absent and has no default. */
  choice<const T extends string>(name: string, options: readonly T[]): T {
    const value = this.string(name, options[0]);
    const option = options.find((candidate) => candidate === value);
    return option ?? this.unsupported(`${name} is ${quote(value)}; it can be ${options.join(", ")}`, "attribute");
  }

  /** An attribute as written. */
  attribute<K extends AttributeKind>(name: string, kind: K): AttributeValues[K] | undefined {
    const attribute = this.applied.op.attributes.get(name);
    return attribute?.kind === kind ? (attribute.value as AttributeValues[K]) : undefined;
  }

  body(name: string): Model {
    return this.attribute(name, "graph") ?? this.fail(`the body ${quote(name)} is missing`);
  }

  /** An axis counted from the front. */
  axis(axis: number, rank: number): number {
    if (axis < -rank || axis >= rank) this.fail(`axis ${axis} is out of range for ${rank} axes`, "axis");
    return axis < 0 ? axis + rank : axis;
  }

  /** Distinct axes, each counted from the front. */
  axes(axes: readonly number[], rank: number): number[] {
    const counted = axes.map((axis) => this.axis(axis, rank));
    return new Set(counted).size === axes.length ? counted : this.fail(`[${axes.join(", ")}] repeats an axis`, "axis");
  }

  /** Requires two dims to be equal, and gives the one that says more. */
  equal(left: D.Dim, right: D.Dim, complaint: Complaint): D.Dim {
    if (D.equals(left, right)) return left;
    this.require({ relation: "equal", left, right, complaint }, D.knownDifferent(left, right));
    return vagueness(right) < vagueness(left) ? right : left;
  }

  /** Requires an input to have this shape, and gives for each axis the dim that says more. */
  shaped(key: Key, expected: readonly D.Dim[]): D.Dim[] {
    const given = this.shape(key, expected.length);
    const complaint = () => `${this.describe(key)} is ${D.formatShape(given)}, but must be ${D.formatShape(expected)}`;
    return given.map((dim, axis) => this.equal(dim, expected[axis], complaint));
  }

  atMost(left: D.Dim, right: D.Dim, complaint: Complaint, kind?: FaultKind): void {
    if (D.knownAtMost(left, right)) return;
    this.require({ relation: "atMost", left, right, complaint }, D.bounds(D.sub(left, right))[0] > 0, kind);
  }

  /**
   * Asks whether a simpler fact may rest on `left ≤ right`, which the op itself does not need. If this returns false,
   * the definition must give a fact that is true either way.
   */
  assumeAtMost(left: D.Dim, right: D.Dim, complaint: Complaint): boolean {
    if (D.knownAtMost(left, right)) return true;
    if (D.bounds(D.sub(left, right))[0] > 0 || !this.applied.grants?.(left, right)) return false;
    this.requirements.push({ relation: "atMost", left, right, complaint, isAssumed: true });
    return true;
  }

  /** As `assumeAtMost`, for `left = right`. */
  assumeEqual(left: D.Dim, right: D.Dim, complaint: Complaint): boolean {
    if (D.knownDifferent(left, right)) return false;
    return this.assumeAtMost(left, right, complaint) && this.assumeAtMost(right, left, (a, b) => complaint(b, a));
  }

  /** A computed dim as the size of an axis: it must not be negative, and if data decides it, it is a new symbol. */
  size(dim: D.Dim): D.Dim {
    if (dependsOnData(dim)) return D.fresh("data");
    this.atMost(0, dim, (_, size) => `an axis would have the size ${size}`);
    return dim;
  }

  /** The shape to which these broadcast. */
  broadcast(...shapes: (readonly D.Dim[])[]): D.Dim[] {
    return this.broadcastAll(shapes);
  }

  /** The same for a list of any length, which the stack would not hold as arguments. */
  broadcastAll(shapes: readonly (readonly D.Dim[])[]): D.Dim[] {
    // Taken one by one, each of many symbolic sizes would bring a requirement that names all those before it.
    if (shapes.length > MANY_SHAPES) {
      const half = shapes.length >> 1;
      return this.broadcast(this.broadcastAll(shapes.slice(0, half)), this.broadcastAll(shapes.slice(half)));
    }
    const result = new Array<D.Dim>(shapes.reduce((rank, { length }) => Math.max(rank, length), 0)).fill(1);
    const complaint: Complaint = (a, b) =>
      `shapes ${shapes.map(D.formatShape).join(" and ")} do not broadcast: ${a} meets ${b}`;
    for (const shape of shapes) {
      for (let index = 0; index < shape.length; index++) {
        const axis = index + result.length - shape.length;
        const right = shape[index];
        const left = result[axis];
        if (right === 1 || D.equals(left, right)) continue;
        if (left !== 1) {
          const fails = D.knownDifferent(left, right) && D.knownDifferent(left, 1) && D.knownDifferent(right, 1);
          this.require({ relation: "broadcasts", left, right, complaint }, fails);
        }
        result[axis] = D.broadcast(left, right);
      }
    }
    return result;
  }

  /** Requires `shape` to broadcast to `target` without changing it. */
  broadcastTo(shape: readonly D.Dim[], target: readonly D.Dim[]): void {
    const complaint = () => `shape ${D.formatShape(shape)} does not broadcast to ${D.formatShape(target)}`;
    if (shape.length > target.length) this.fail(complaint(), "shape");
    for (const [axis, dim] of this.broadcast(shape, target).entries()) this.equal(target[axis], dim, complaint);
  }

  /** The node breaks the specification, but onnxruntime runs it, and the definition goes on to read it the same way. */
  lapse(message: string): void {
    if (!this.lapses.includes(message)) this.lapses.push(message);
  }

  /** The model is invalid. Whoever applies the definition adds the node's name and facts. */
  fail(message: string, kind?: FaultKind): never {
    throw new InvalidModelError(message, { kind });
  }

  unsupported(message: string, kind?: FaultKind): never {
    throw new UnsupportedError(message, { kind });
  }

  private require(requirement: Requirement, fails: boolean, kind: FaultKind = "shape"): void {
    if (fails) this.fail(requirement.complaint(D.format(requirement.left), D.format(requirement.right)), kind);
    this.requirements.push(requirement);
  }

  private slotOf(key: Key): number {
    return typeof key === "number" ? key : inputNamed(this.applied.signature, key);
  }

  private describe(key: Key): string {
    const name = typeof key === "number" ? this.applied.signature.inputs[key]?.name : key;
    return name === undefined ? `input ${key}` : `${this.slotOf(key) < 0 ? "attribute" : "input"} ${name}`;
  }

  private attributeValue(key: Key): unknown {
    if (typeof key === "number") return undefined;
    return this.applied.op.attributes.get(key)?.value ?? this.applied.signature.attributes.get(key)?.fallback;
  }

  private list<T>(key: Key, change: (item: unknown) => T): T[] {
    const value = this.attributeValue(key);
    return mapElements(value === undefined ? this.tensor(key).data : Array.isArray(value) ? value : [value], change);
  }

  private single<T>(key: Key, values: readonly T[]): T {
    return values.length === 1 ? values[0] : this.fail(`${this.describe(key)} must be one value, not ${values.length}`);
  }
}

/** Lower for a dim that says more: a number, then one of the inputs' sizes, then of data, then an open one. */
export function vagueness(dim: D.Dim): number {
  if (typeof dim === "number") return 0;
  return isOpen(dim) ? 3 : D.symbolsOf(dim).some(({ kind }) => kind === "data") ? 2 : 1;
}

/**
 * Analyses a body on these inputs and what it captures. Gives its outputs' facts, in which each symbol made inside is
 * a new one, or the error if the body contradicts its facts and so cannot run.
 */
export type InferBody = (body: Model, inputs: readonly Fact[]) => Fact[] | InvalidModelError;

export class InferContext extends OpContext {
  constructor(
    applied: Application,
    readonly inferBody: InferBody,
  ) {
    super(applied);
  }
}

/** An op's request to run one of its bodies. One that runs its body again and again numbers each `turn`. */
export interface BodyRun {
  readonly body: Model;
  readonly inputs: readonly Value[];
  readonly turn?: number;
}

/** Work that yields each body that it needs run, and is resumed with that body's outputs. So a body may take its time. */
export type BodyRuns<Result> = Generator<BodyRun, Result, Value[]>;

/** What an op that is being evaluated needs of the run around it. */
export interface Surroundings {
  /** For the shapes of a body that runs zero times. */
  readonly inferBody: InferBody;
  /** The value in this run of a dim from the model's analysis, if the shapes that the node is given tell it. */
  readonly sizeOf?: (dim: D.Dim) => number | undefined;
  /** The turn that each enclosing loop is on, outermost first. */
  readonly turns: readonly number[];
}

export class EvalContext extends InferContext {
  readonly turns: readonly number[];
  readonly sizeOf: Surroundings["sizeOf"];

  constructor(
    applied: Application,
    private readonly values: readonly (Value | undefined)[],
    /** What `infer` made of the outputs. */
    readonly inferred: readonly Fact[],
    { inferBody, sizeOf, turns }: Surroundings,
  ) {
    super(applied, inferBody);
    this.turns = turns;
    this.sizeOf = sizeOf;
  }

  /** An input of any kind. */
  value(slot: number): Value {
    return this.values[slot] ?? this.fail(`input ${slot} is missing`);
  }

  /** The inputs that are given. */
  tensors(): Tensor[] {
    return this.values.filter((value) => value instanceof Tensor);
  }

  outputShape(slot = 0): readonly number[] {
    return concrete(known(this.inferred[slot]?.shape));
  }

  outputType(slot = 0): DType {
    return known(this.inferred[slot]?.dtype);
  }

  /** Zeros of the output's type and shape, to be filled through `data`. */
  allocate(slot = 0): Tensor {
    return Tensor.zeros(this.outputShape(slot), this.outputType(slot));
  }

  /** Row-major values, converted to the output's type and given its shape. */
  result(values: Parameters<typeof Tensor.from>[0], slot = 0): Tensor {
    return Tensor.from(values, this.outputShape(slot), this.outputType(slot));
  }
}
