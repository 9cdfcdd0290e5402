/** The places where the first model feeds the second, and what must hold there. */
import { sizeNames } from "../../../passes/adapt.ts";
import { Analysis, analyseForRewriting, setSymbols } from "../../analysis/index.ts";
import { inputFacts } from "../../analysis/inputs.ts";
import * as D from "../../dims/index.ts";
import { InputError, quote } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model, Port } from "../../graph/model.ts";
import { storedValue } from "../../graph/op.ts";
import { choices } from "../../suggest.ts";

export type Connection = readonly [output: string, input: string];

/** An input of the second model, and the port of the first that feeds it. */
export interface Joint {
  readonly source: string;
  readonly input: string;
  /** Whether the source is the first model's input of the same name, and not an output. */
  readonly isShared: boolean;
}

const named = (ports: readonly Port[], name: string) => ports.find((port) => port.name === name);

function requirePort(ports: readonly Port[], name: string, lack: string, isReversed: boolean): void {
  if (named(ports, name)) return;
  const known = ports.map((port) => port.name);
  const hint = isReversed ? "; name the first model's output, and then the second model's input" : choices(name, known);
  throw new InputError(`${lack} named ${quote(name)}${hint}`);
}

/** The connections that were asked for, and then the inputs that both models have. */
export function jointsOf(a: Model, b: Model, connections: readonly Connection[]): Joint[] {
  const sources = new Map<string, string>();
  for (const [source, input] of connections) {
    const isReversed = Boolean(named(a.outputs, input) && named(b.inputs, source));
    requirePort(a.outputs, source, "the first model has no output", isReversed);
    requirePort(b.inputs, input, "the second model has no input", isReversed);
    const earlier = sources.get(input) ?? source;
    if (earlier !== source) {
      throw new InputError(
        `the input ${quote(input)} is connected to both ${quote(earlier)} and ${quote(source)}; keep one`,
      );
    }
    sources.set(input, source);
  }
  const shared = b.inputs.filter(({ name }) => !sources.has(name) && named(a.inputs, name));
  return [
    ...[...sources].map(([input, source]) => ({ source, input, isShared: false })),
    ...shared.map(({ name }) => ({ source: name, input: name, isShared: true })),
  ];
}

/** A joint between two analysed models. */
export class JointEnds {
  readonly source: Port;
  readonly input: Port;
  readonly given: Fact;
  readonly wanted: Fact;

  constructor(
    a: Model,
    b: Model,
    readonly joint: Joint,
  ) {
    const slot = b.inputs.findIndex(({ name }) => name === joint.input);
    this.source = named(joint.isShared ? a.inputs : a.outputs, joint.source) as Port;
    this.input = b.inputs[slot];
    this.given = a.fact(this.source.outlet);
    this.wanted = inputFacts(b)[slot];
  }

  /** The axes on which the second model takes one size, and the first may give others. */
  get narrowedAxes(): { axis: number; size: number; given: D.Dim | undefined }[] {
    return (this.wanted.shape ?? []).flatMap((size, axis) => {
      const given = this.given.shape?.[axis];
      return typeof size === "number" && given !== size ? [{ axis, size, given }] : [];
    });
  }

  /** Both facts, as lines of an error. */
  toString(): string {
    const role = this.joint.isShared ? "input" : "output";
    return (
      `  the first model's ${role} ${quote(this.source.name)}: ${Fact.format(this.given)}\n` +
      `  the second model's input ${quote(this.input.name)}: ${Fact.format(this.wanted)}`
    );
  }
}

const conflict = (a: Fact, b: Fact): boolean =>
  Fact.conflicts(a, b) || Boolean(a.element && b.element && conflict(a.element, b.element));

function checkJoint(a: Model, b: Model, ends: JointEnds): void {
  const { source, input, isShared } = ends.joint;
  const apart = "rename one of them with tgc convert --rename";
  if (conflict(ends.given, ends.wanted)) {
    const problem = isShared
      ? `both models have an input ${quote(input)}, but no value fits both; ${apart}`
      : `the output ${quote(source)} does not fit the input ${quote(input)}`;
    throw new InputError(`${problem}\n${ends}`);
  }
  if (!isShared) return;
  const first = storedValue(a.node(ends.source.outlet.node).op)?.weight;
  const second = storedValue(b.node(ends.input.outlet.node).op)?.weight;
  if (first && second ? !first.equals(second) : first !== second) {
    throw new InputError(`both models have an input ${quote(input)}, but not with one default; ${apart}`);
  }
}

/**
 * Checks the joints of two analysed models. Where the second takes one size for an axis that is an axis of the first
 * one's inputs, that axis gets this size.
 */
export function fitJoints(a: Model, b: Model, joints: readonly Joint[], notes: string[]): JointEnds[] {
  const checked = () =>
    joints.map((joint) => {
      const ends = new JointEnds(a, b, joint);
      checkJoint(a, b, ends);
      return ends;
    });
  const before = checked();
  const free = sizeNames(a);
  const sizes = new Map<string, number>();
  for (const ends of before) {
    for (const { size, given = 0 } of ends.narrowedAxes) {
      const symbol = D.asSymbol(given);
      if (symbol?.kind !== "input" || !free.has(symbol.name) || sizes.has(symbol.name)) continue;
      sizes.set(symbol.name, size);
      notes.push(
        `the axis ${quote(symbol.name)} is now ${size}, as the second model's ${quote(ends.input.name)} takes no other size`,
      );
    }
  }
  if (sizes.size === 0) return before;
  setSymbols(a, sizes);
  analyseForRewriting(a);
  return checked();
}

/**
 * The value for the second model. A runtime checked the fixed sizes of its input, and the model may rely on them, so a
 * Split into one part now fails on any other.
 */
export function guarded(a: Model, ends: JointEnds, notes: string[]): OutletId {
  const patch = new Analysis(a.functions).builder(a, () => `${ends.input.name}_check`);
  const result = ends.narrowedAxes.reduce((x, { axis, size }) => {
    notes.push(
      `a run fails unless axis ${axis} of ${quote(ends.source.name)} is ${size}, as the second model takes no other size`,
    );
    if (!a.opsets.has("")) a.opsets.set("", 13);
    return patch.op("Split", [x], { axis, split: [size] });
  }, ends.source.outlet);
  patch.commit();
  return result;
}
