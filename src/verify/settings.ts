/**
 * A setting is a constant or an attribute that acts only on some data, as a threshold, a bound or a row of a table does.
 * Where two models differ in one, it is not enough that its node runs. The run has to be one on which the old value and
 * the new one give that node different results.
 */
import * as D from "../dims/index.ts";
import { printable, TgcError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import type { Interpreter } from "../interpreter/interpreter.ts";
import { definitionOf } from "../ops/registry.ts";
import { movesInput } from "../ops/traits.ts";
import { isFloat } from "../tensor/dtype.ts";
import { range, sameShape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import { compareValues } from "./compare.ts";
import { hasPlainShape } from "./dependence.ts";
import type { ChangedAttribute, ChangedConstant, Difference } from "./differences.ts";
import type { Aim } from "./edges.ts";
import type { EvaluatedNode } from "./evaluator.ts";
import type { Steering, Wish } from "./steering.ts";

/** A pair of nodes, and the settings in which they differ. */
export interface ChangedSettings {
  readonly before: Node;
  readonly after: Node;
  readonly constants: readonly ChangedConstant[];
  readonly attributes: readonly ChangedAttribute[];
}

/** A list of integers that is no longer than this holds axes or sizes, which act on all the data. */
const MAX_AXES = 16;

/** Exporters write any integer from here on for "to the end". */
const ENDLESS = 2 ** 31 - 1;

/** The numbers in an attribute or a constant. */
function numbersIn(value: unknown): ArrayLike<number> {
  if (value instanceof Weight) return value.dtype === "string" ? [] : value.tensor().numbers();
  return [value].flat().flatMap((item) => (typeof item === "number" || typeof item === "bigint" ? [Number(item)] : []));
}

/** The places at which two lists differ by more than the rounding of a float32. */
function changedPlaces(a: ArrayLike<number>, b: ArrayLike<number>, areFloats: boolean): number[] {
  const clamped = (x: number) => Math.max(-ENDLESS, Math.min(x, ENDLESS));
  const isNear = (x: number, y: number) =>
    areFloats
      ? Object.is(x, y) || Math.abs(x - y) <= 2 ** -22 * Math.min(Math.abs(x), Math.abs(y))
      : clamped(x) === clamped(y);
  const places: number[] = [];
  for (let at = 0; at < a.length; at++) if (!isNear(a[at], b[at])) places.push(at);
  return places;
}

/** Whether an integer operand may cap a size that depends on data, as the most boxes to keep does. */
function limitsData(graph: Model, node: Node, slot: number): boolean {
  const { fact } = node.outputs[0];
  if (!movesInput(node.op, 0)) return !hasPlainShape(fact);
  if (!isOp(node.op, "Slice") || slot > 2) return false;
  const whole = graph.fact(node.input()).shape ?? [];
  return whole.some((dim, axis) => !hasPlainShape({ shape: [dim] }) && !D.equals(dim, fact.shape?.[axis] ?? dim));
}

function isSettingOperand(graph: Model, node: Node, { slot, before, after }: ChangedConstant): boolean {
  const definition = definitionOf(node.op);
  // The weights of a product act on every input.
  if (definition?.flops || before.dtype !== after.dtype || before.size !== after.size) return false;
  if (before.size > 1 && !sameShape(before.shape, after.shape)) return false;
  const areFloats = isFloat(before.dtype);
  if (!(areFloats || definition?.formula || movesInput(node.op, slot) || limitsData(graph, node, slot))) return false;
  return before.dtype === "string" || changedPlaces(numbersIn(before), numbersIn(after), areFloats).length > 0;
}

function isSettingAttribute(node: Node, other: Node, { name, before, after }: ChangedAttribute): boolean {
  const { kind } = node.op.attributes.get(name) ?? other.op.attributes.get(name) ?? {};
  if (before === undefined || after === undefined) return false;
  if (kind === "float") return changedPlaces(numbersIn(before), numbersIn(after), true).length > 0;
  return kind === "ints"
    ? numbersIn(before).length > MAX_AXES
    : kind === "floats" || kind === "strings" || kind === "tensor";
}

/** `graph` holds the first node of the pair. */
export function changedSettings(graph: Model, { before, after, ...changes }: Difference): ChangedSettings | undefined {
  if (!before || !after) return undefined;
  const constants = changes.constants.filter((change) => isSettingOperand(graph, before, change));
  const attributes = changes.attributes.filter((change) => isSettingAttribute(before, after, change));
  return constants.length + attributes.length > 0 ? { before, after, constants, attributes } : undefined;
}

/** Whether a turn of either node of the pair would have gone otherwise with its partner's settings. */
export function settingsMatter(change: ChangedSettings, step: EvaluatedNode, interpreter: Interpreter): boolean {
  const side = step.node === change.before ? "after" : "before";
  const swapped = [...step.inputs];
  for (const constant of change.constants) swapped[constant.slot] = constant[side].tensor();
  try {
    // The turn may have run on kernels, which round in their own way.
    const own = interpreter.runNode(step.graph, step.node, step.inputs);
    const other = interpreter.runNode(step.graph, change.attributes.length > 0 ? change[side] : step.node, swapped);
    return own.some((value, slot) => {
      const counterpart = other[slot];
      return value && counterpart && !compareValues(value, counterpart, { atol: 0, rtol: 0 }).agrees;
    });
  } catch (error) {
    if (error instanceof TgcError) return true;
    throw error;
  }
}

/** The entries along the axis of a Gather in which its table has changed. */
function changedRows({ node }: EvaluatedNode, { before, after }: ChangedConstant): number[] {
  const axis = (Number(node.op.attributes.get("axis")?.value ?? 0) + before.shape.length) % before.shape.length;
  const stride = sizeOf(before.shape.slice(axis + 1));
  const places = changedPlaces(numbersIn(before), numbersIn(after), isFloat(before.dtype));
  return [...new Set(places.map((place) => Math.floor(place / stride) % before.shape[axis]))];
}

/** Leads a node's indices to the rows that have changed, and its other inputs to values among its old and new settings. */
export function aimAtSettings(change: ChangedSettings, step: EvaluatedNode, steering: Steering): Aim {
  const { random } = steering;
  const pick = (values: ArrayLike<number>) => values[Math.floor(random() * values.length)];
  const table = isOp(step.node.op, "Gather") ? change.constants.find(({ slot }) => slot === 0) : undefined;
  const rows = table && changedRows(step, table);
  const changed = (rows ? [] : [...change.constants, ...change.attributes]).flatMap((setting) => {
    const [a, b] = [setting.before, setting.after].map(numbersIn);
    return changedPlaces(a, b, true).map((at) => [a[at], b[at] ?? a[at]]);
  });
  const unchanged = [...step.node.op.attributes.values()].flatMap(({ kind, value }) =>
    kind === "floats" ? value : [],
  );
  const draw = (way: number) => {
    if (rows) return pick(rows);
    const [a, b] = changed[Math.floor(random() * changed.length)] ?? [0, 1];
    if (way === 0) return random();
    return way === 1 && unchanged.length > 0 && random() < 0.8
      ? pick(unchanged) + random() - 0.5
      : a + (b - a) * (3 * random() - 1);
  };
  const wishes = (): Wish[] => {
    const way = pick(range(3));
    const tensors = step.inputs.filter((value) => value instanceof Tensor).filter((value) => steering.canSteer(value));
    return tensors.map((tensor) => ({ tensor, values: new Float64Array(tensor.size).map(() => draw(way)) }));
  };
  return { size: 1, wishes };
}

/** Such as "input 3 is 0.99 in place of 0.45". */
export function describeSettings({ constants, attributes }: ChangedSettings): string {
  const short = (x: number) => Number(x.toPrecision(7));
  const describe = (what: string, before: unknown, after: unknown) => {
    const [a, b] = [before, after].map(numbersIn);
    if (a.length === 1 && b.length === 1) return `${what} is ${short(b[0])} in place of ${short(a[0])}`;
    return `${what} has other values`;
  };
  return [
    ...constants.map(({ slot, before, after }) => describe(`input ${slot}`, before, after)),
    ...attributes.map(({ name, before, after }) => describe(printable(name), before, after)),
  ].join(", and ");
}
