/** Finds the batch among the axes of a model's inputs. */
import { AxisMaps } from "../../analysis/axis-maps.ts";
import * as D from "../../dims/index.ts";
import { InputError, quote } from "../../errors.ts";
import { dimName } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model, Port } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp, storedValue } from "../../graph/op.ts";
import type { AxisOf } from "../../ops/axes.ts";
import { signatureOf } from "../../ops/registry.ts";
import { inputNamed } from "../../ops/signature.ts";
import { onlyMoves } from "../../ops/traits.ts";
import { choices } from "../../suggest.ts";
import { range } from "../../tensor/shape.ts";
import { followsFromSizes } from "./costs.ts";

/** By the name of an input: the axis that has the batch, or `null` if all rows share the input. */
export type BatchAxes = Readonly<Record<string, number | null>>;

/** What some node takes an axis for: the steps or the samples of a recurrent layer, or something that it needs whole. */
type Use = "steps" | "samples" | "whole";

/** The axes of a graph, in classes of those that run together. */
class AxisClasses {
  private readonly parents = new Map<string, string>();
  private readonly uses = new Set<string>();

  constructor(private readonly model: Model) {
    const maps = new AxisMaps(model);
    const uses: [OutletId, number, Use][] = [];
    for (const node of model.order().filter((reader) => !followsFromSizes(reader))) {
      const paths = maps.of(model, node).filter(({ passage }) => passage.kind === "each");
      for (const { inputs, outputs } of paths) {
        const [first, ...others] = outputs.map(({ slot, axis }) => [node.output(slot), axis] as const);
        if (!first) continue;
        // An axis of size 1 that is broadcast has nothing in common with the others.
        const isStretched = ({ slot, axis, broadcasts }: AxisOf) =>
          broadcasts && this.sizeOf(node.input(slot), axis) === 1 && this.sizeOf(...first) !== 1;
        const operands = inputs
          .filter((input) => !isStretched(input))
          .map(({ slot, axis }) => [node.input(slot), axis] as const);
        for (const end of [...others, ...operands]) this.parents.set(this.classOf(...end), this.classOf(...first));
      }
      const passed = new Set(paths.flatMap(({ inputs }) => inputs.map(({ slot, axis }) => `${slot} ${axis}`)));
      for (const [slot, source] of node.inputs.entries()) {
        for (const axis of range((source && model.fact(source).shape?.length) ?? 0)) {
          const use = useOf(node, slot, axis, passed.has(`${slot} ${axis}`));
          if (source && use) uses.push([source, axis, use]);
        }
      }
    }
    for (const [outlet, axis, use] of uses) this.uses.add(`${this.classOf(outlet, axis)} ${use}`);
  }

  classOf(outlet: OutletId, axis: number): string {
    let key = `${outlet.node} ${outlet.slot} ${axis}`;
    for (let parent = this.parents.get(key); parent !== undefined && parent !== key; parent = this.parents.get(key)) {
      this.parents.set(key, this.parents.get(parent) ?? parent);
      key = parent;
    }
    return key;
  }

  has(outlet: OutletId, axis: number, use: Use): boolean {
    return this.uses.has(`${this.classOf(outlet, axis)} ${use}`);
  }

  private sizeOf(outlet: OutletId, axis: number): D.Dim | undefined {
    return this.model.fact(outlet).shape?.[axis];
  }
}

function useOf({ op }: Node, slot: number, axis: number, isPassed: boolean): Use | undefined {
  const signature = signatureOf(op);
  if (signature && inputNamed(signature, "initial_h") >= 0)
    return isPassed ? "samples" : slot === 0 && axis < 2 ? "steps" : undefined;
  if (isPassed || !signature) return undefined;
  if (isOp(op, "Loop", "Scan")) return isOp(op, "Loop") && slot < 2 ? "whole" : undefined;
  return onlyMoves(op) && slot === 0 ? undefined : "whole";
}

function checkGiven(model: Model, given: BatchAxes): void {
  const names = model.inputs.map(({ name }) => name);
  for (const [name, axis] of Object.entries(given)) {
    const port = model.inputs.find((input) => input.name === name);
    if (!port) throw new InputError(`the model has no input ${quote(name)}${choices(name, names)}`);
    if (axis === null) continue;
    const fact = model.fact(port.outlet);
    if (!Number.isInteger(axis) || axis < 0 || axis >= (fact.shape?.length ?? 0)) {
      throw new InputError(`the input ${quote(name)} is ${Fact.format(fact)}, so it has no axis ${axis} for the batch`);
    }
    if (storedValue(model.node(port.outlet.node).op)) {
      throw new InputError(`the input ${quote(name)} has a default, which would fit only one size of batch`);
    }
  }
}

/**
 * The batch axis of each input of an analysed model that has one. The first input with two axes leads. Its batch is its
 * first axis, unless a recurrent layer steps along that. Another input has the batch on an axis of that size which runs
 * with the leader's, or else on its first.
 */
export function findBatchAxes(model: Model, given: BatchAxes): Map<Port, number> {
  checkGiven(model, given);
  const classes = new AxisClasses(model);
  const shapeOf = ({ outlet }: Port) => model.fact(outlet).shape ?? [];
  const stated = ({ name }: Port) => (Object.hasOwn(given, name) ? given[name] : undefined);
  const ports = model.inputs.filter(
    (port) => shapeOf(port).length > 0 && stated(port) !== null && !storedValue(model.node(port.outlet.node).op),
  );
  const leader =
    ports.find((port) => stated(port) !== undefined) ?? ports.find((port) => shapeOf(port).length > 1) ?? ports[0];
  if (!leader)
    throw new InputError("no input of the model has an axis for the batch: state their shapes with --input-fact");
  const samplesOf = (port: Port) =>
    range(shapeOf(port).length).find((axis) => classes.has(port.outlet, axis, "samples"));
  const leading = stated(leader) ?? samplesOf(leader) ?? Number(classes.has(leader.outlet, 0, "steps"));
  const size = shapeOf(leader)[leading];

  function axisOf(port: Port): number | undefined {
    const [shape, { outlet, type }] = [shapeOf(port), port];
    const mayBeBatch = (axis: number) => !(D.isStatic([shape[axis], size]) && shape[axis] !== size);
    const axes = range(shape.length).filter(mayBeBatch);
    const joined = axes.find((axis) => classes.classOf(outlet, axis) === classes.classOf(leader.outlet, leading));
    const found = joined ?? axes.find((axis) => classes.has(outlet, axis, "samples"));
    if (found !== undefined) return found;
    if (typeof size !== "number" && shape.some((dim) => D.equals(dim, size)))
      return shape.findIndex((dim) => D.equals(dim, size));
    // A size may equal the batch's by chance, as that of a bias for 3 channels does in a batch of 3.
    const runsWithOther = (axis: number) => classes.classOf(leader.outlet, axis) === classes.classOf(outlet, 0);
    if (size !== 1 && typeof size === "number" && range(shapeOf(leader).length).some(runsWithOther)) return undefined;
    const isNameless = typeof shape[0] !== "number" && !(type?.shape && dimName(type.shape[0]));
    const isAlike = D.equals(shape[0], size) || (typeof size !== "number" && isNameless);
    // A vector that some node needs whole is a setting, such as a size or a sample rate.
    return isAlike && (shape.length > 1 || !classes.has(outlet, 0, "whole")) ? 0 : undefined;
  }

  return new Map(
    ports.flatMap((port) => {
      const axis = port === leader ? leading : (stated(port) ?? axisOf(port));
      return axis === undefined ? [] : [[port, axis] as const];
    }),
  );
}
