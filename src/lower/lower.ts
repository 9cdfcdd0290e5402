/** Turns an analysed graph into steps. */

import { Analysis } from "../analysis/index.ts";
import { contextOf } from "../analysis/node-context.ts";
import { Sensitivities } from "../analysis/sensitivity.ts";
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp, opName } from "../graph/op.ts";
import type { Interpreter } from "../interpreter/interpreter.ts";
import { type Pointwise, pointwise, type Schedule, type View } from "../backends/cpu/index.ts";
import { ifDetermined, known } from "../ops/context.ts";
import type * as F from "../tensor/formula.ts";
import { Weight } from "../tensor/weight.ts";
import type { Machine } from "../runtime/machine.ts";
import { distinct } from "../runtime/sizes.ts";
import type { Plan } from "../runtime/steps.ts";
import { type Attention, findAttentions, innerNodes, lowerAttention, type Surroundings } from "./ops/attention.ts";
import { type Bridge, backwards, findBridges, forwards } from "./fuse/bridges.ts";
import { GRIDS } from "./ops/resample/grids.ts";
import {
  type Frame,
  findGroups,
  formulaOfNode,
  type Group,
  isRelabelling,
  lastOf,
  nodesOf,
  roundedWhereItMatters,
} from "./fuse/groups.ts";
import { INDEXING } from "./ops/indexing.ts";
import { asView, MOVES } from "./ops/layout.ts";
import { NORMALISATIONS, REDUCTIONS } from "./ops/reduce/reductions.ts";
import { type Lowering, Operands, type Producer, type Site } from "./lowering.ts";
import { PATTERNS } from "./ops/source.ts";
import { Placement } from "./placement.ts";
import { PRODUCTS } from "./ops/product/matmul.ts";
import { dropUnneeded } from "../runtime/lower/prune.ts";
import { QUANTISED } from "./ops/product/quantised.ts";
import { RECURRENT } from "./ops/recurrent.ts";
import { RESIZES } from "./ops/resample/resize.ts";
import { SCANS } from "./ops/reduce/scans.ts";
import { type Surveyed, survey } from "./survey.ts";
import { TRANSPOSED } from "./ops/window/transposed.ts";
import { Values } from "./values.ts";
import { inStages, isWide } from "./ops/elementwise.ts";
import { CONVOLUTIONS, POOLS } from "./ops/window/windows.ts";

/** The ops that can take an epilogue. */
const PRODUCERS = new Map(
  Object.entries({ ...PRODUCTS, ...CONVOLUTIONS, ...QUANTISED, ...TRANSPOSED, ...NORMALISATIONS }),
);
const LOWERINGS = new Map<string, Lowering>([
  ...PRODUCERS,
  ...Object.entries({
    ...MOVES,
    ...INDEXING,
    ...PATTERNS,
    ...RECURRENT,
    ...RESIZES,
    ...GRIDS,
    ...SCANS,
    ...REDUCTIONS,
    ...POOLS,
  }),
]);

const isViews = (lowered: readonly View[] | Producer): lowered is readonly View[] => Array.isArray(lowered);

/** The ops whose kernels may refuse their data. */
const CHECKING = new Set(Object.keys({ ...INDEXING, ...RECURRENT }));

/** A group whose output has yet to be written. It has a head only with a producer. */
interface Begun extends Group {
  readonly producer?: Producer;
}

type Places = Pick<Placement, "place">;

/** An elementwise result lies as its fullest input does. */
function orderOfFullest(inputs: readonly View[]): number[] | undefined {
  const spread = ({ shape, strides }: View) =>
    strides.filter((stride, axis) => stride !== 0 && shape[axis] !== 1).length;
  const rank = (view: View) => 2 * spread(view) + Number(!view.region.constant);
  const [fullest] = inputs.toSorted((a, b) => rank(b) - rank(a));
  return fullest && D.axisOrder(fullest);
}

class Lowerer implements Surroundings {
  readonly values: Values;
  readonly schedule: Schedule;
  readonly nodes: Map<Node, Surveyed>;
  readonly groups: Map<Node, Group>;
  readonly bridges: Map<Group, Bridge>;
  readonly sensitivities: Sensitivities;
  private readonly attentions: Map<Node, Attention>;
  private readonly placement: Placement;
  /** What is computed at load cannot lie in a part of what a run computes. */
  private readonly apart: Places = { place: (outlet, order) => this.placement.apart(outlet, order) };

  constructor(
    readonly model: Model,
    private readonly machine: Machine,
    interpreter: Interpreter,
  ) {
    const { nodes, binds } = survey(model);
    this.schedule = machine.schedule;
    this.nodes = nodes;
    this.sensitivities = new Sensitivities(model, new Analysis(model.functions));
    const isProducer = ({ op }: Node) => PRODUCERS.has(opName(op));
    // A Softmax takes an epilogue only within an attention.
    this.groups = findGroups(model, nodes, (node) => isProducer(node) || isOp(node.op, "Softmax"));
    this.attentions = findAttentions(model, nodes, this.groups);
    const inner = new Set([...this.attentions.values()].flatMap(innerNodes));
    this.bridges = findBridges(model, nodes, this.groups, isProducer, inner);
    const isReady = (node: Node) =>
      nodes.get(node)?.role === "planned" &&
      [...node.sources(), node.output()].every((outlet) => this.values.areBound(model.fact(outlet).shape ?? []));
    this.placement = new Placement(model, nodes, machine.schedule, isReady);
    this.values = new Values(model, machine, interpreter, this.placement, binds);
  }

  run(): void {
    const { model, values } = this;
    const bridged = [...this.bridges.values()].flatMap(({ from, steps }) => [...nodesOf(from), ...steps]);
    const absorbed = new Set([...[...this.attentions.values()].flatMap(innerNodes), ...bridged]);
    for (const [node, { role, guards, binds }] of this.nodes) {
      for (const guard of guards) values.segment.guards.push(guard);
      if (absorbed.has(node)) continue;
      const group = this.groups.get(node) ?? { head: node, members: [] };
      if (role === "open") values.interpret(node);
      else if (role === "planned" && lastOf(group) === node) this.lowerGroup(group);
      // An output that leaves at once is still in the cache, and its memory can serve the next.
      if (role === "planned") for (const { id } of node.outputs) if (model.isOutput(id)) values.bringOut(id);
      if (binds.length > 0) values.beginSegment(binds);
    }
    for (const { outlet } of model.outputs) values.bringOut(outlet);
  }

  private lowerGroup(group: Group): void {
    const bridge = this.bridges.get(group);
    if (bridge) {
      const before = this.begin(bridge.from);
      if (before && this.finishAcross(before, bridge, group)) return;
      if (before) this.finish(before);
      for (const step of bridge.steps) this.lowerNode(step, this.placement);
    }
    const begun = this.begin(group);
    if (begun) this.finish(begun);
  }

  /** Does what can be done before the output has a place, and at load all that weights alone decide. */
  private begin({ head, members }: Group): Begun | undefined {
    const attention = head && this.attentions.get(head);
    if (attention) return { head, members, producer: lowerAttention(this, attention) };
    if (head && this.isFixed({ head, members: [] })) {
      this.schedule.atLoad(() => {
        const producer = this.lowerNode(head, this.apart);
        if (producer) this.finish({ head, members: [], producer }, this.apart);
      });
    } else {
      const producer = head && this.lowerNode(head, this.placement);
      if (producer) return { head, members, producer };
    }
    if (members.length === 0) return undefined;
    if (!this.isFixed({ members })) return { members };
    this.schedule.atLoad(() => this.finish({ members }, this.apart));
    return undefined;
  }

  /** An index that is out of range is reported by a run, and so a node that checks indices waits for one. */
  private isFixed(group: Group): boolean {
    const nodes = nodesOf(group);
    const isReady = (source: OutletId) => nodes.includes(this.model.node(source.node)) || this.values.isFixed(source);
    return nodes.every(
      (node) =>
        !CHECKING.has(opName(node.op)) &&
        node.sources().every(isReady) &&
        node.outputs.every(({ fact }) => D.isStatic(fact.shape ?? [])),
    );
  }

  private finish(begun: Begun, places: Places = this.placement): void {
    const { producer } = begun;
    const [work, outlet] = [this.workOf(begun, producer?.tail), lastOf(begun).output()];
    // Such as a Cast to the type that a value already has.
    if (!producer && work.formula.op === "input") {
      this.values.define(outlet, work.inputs[work.formula.index]);
      return;
    }
    const output = places.place(outlet, producer ? producer.order : orderOfFullest(work.inputs));
    this.emit(begun, work, output);
    this.values.define(outlet, output);
  }

  /** Runs `after` in the shape of the group before the bridge. False if some view of it has no strides in that shape. */
  private finishAcross(before: Begun, bridge: Bridge, after: Group): boolean {
    const { model, values } = this;
    const { producer } = before;
    const [shape, outlet] = [known(lastOf(before).outputs[0].fact.shape), lastOf(after).output()];
    const order = producer ? producer.order : orderOfFullest(this.workOf(before).inputs);
    const seen = forwards(model, bridge, D.denseLayout(shape, order));
    if (!seen) return false;
    const whole = { ...before, members: [...before.members, ...bridge.steps, ...after.members] };
    const isOperand = (source: OutletId) => !whole.members.includes(model.node(source.node));
    const moved = (view: View) => backwards(model, bridge, D.broadcastLayout(view, seen.shape));
    const operands = after.members.flatMap((node) => node.sources()).filter(isOperand);
    if (!operands.every((source) => model.fact(source).constant?.size === 1 || moved(values.view(source))))
      return false;
    const place = this.placement.place(outlet, D.axisOrder(seen));
    const output = moved(place);
    if (!output) return false;
    const show = (view: View, reader: Node) => (after.members.includes(reader) ? present(moved(view)) : view);
    this.emit(whole, this.workOf(whole, producer?.tail, { shape, show }), output);
    values.define(outlet, place);
    return true;
  }

  private emit(begun: Begun, work: Pointwise, output: View): void {
    const { head, members, producer } = begun;
    if (producer) producer.emit(output, work);
    else pointwise(this.schedule, { ...work, output });
    const attention = head && this.attentions.get(head);
    this.values.flush(attention ? [head, ...innerNodes(attention), ...members] : nodesOf(begun));
  }

  workOf(group: Group, tail?: Producer["tail"], frame?: Frame): Pointwise {
    const { head, members } = group;
    const operands = new Operands(frame?.shape ?? known(lastOf(group).outputs[0].fact.shape));
    const formulas = new Map<OutletId, F.Formula>();
    const held = (outlet: OutletId, formula: F.Formula) => roundedWhereItMatters(this.sensitivities, outlet, formula);
    if (head) {
      const result = operands.result(known(head.outputs[0].fact.dtype));
      formulas.set(head.output(), held(head.output(), tail?.(result, operands.of) ?? result));
    }
    for (const node of members) {
      const shown = (view: View) => frame?.show(view, node) ?? view;
      const leaf = (outlet: OutletId) =>
        formulas.get(outlet) ?? held(outlet, operands.of(shown(this.values.view(outlet))));
      formulas.set(
        node.output(),
        isRelabelling(node) ? leaf(node.input()) : held(node.output(), formulaOfNode(this.model, node, leaf)),
      );
    }
    return { formula: present(formulas.get(lastOf(group).output())), inputs: operands.views };
  }

  /** Lowers a node, unless it is a producer: that is given back, for its group to finish. */
  private lowerNode(node: Node, places: Places): Producer | undefined {
    const { values } = this;
    const site = this.siteOf(node, places);
    const lowering = LOWERINGS.get(opName(node.op)) ?? (isWide(node) ? inStages : asView);
    const lowered = ifDetermined(() => lowering(site));
    if (lowered && !isViews(lowered)) return lowered;
    values.flush([node]);
    const isComplete = (views: readonly View[]) =>
      node.outputs.every(({ id, name }) => name === undefined || views[id.slot]) &&
      views.every(({ strides, offset }) => values.areBound([...strides, offset]));
    if (!lowered || !isComplete(lowered)) values.interpret(node);
    // A fact may spell a size in another way than the view does, and readers compare spellings.
    else
      for (const [slot, view] of lowered.entries())
        values.define(node.output(slot), { ...view, shape: site.outputShape(slot) });
    return undefined;
  }

  private siteOf(node: Node, places: Places): Site {
    return {
      op: contextOf(this.model, node),
      schedule: this.schedule,
      input: (slot) => this.values.view(node.input(slot)),
      outputShape: (slot = 0) => known(node.outputs[slot].fact.shape),
      output: (order, slot = 0) => places.place(node.output(slot), order),
      constant: (tensor) => this.machine.viewOf(Weight.of(tensor)),
    };
  }
}

export function lower(model: Model, machine: Machine, interpreter: Interpreter): Plan {
  const lowerer = new Lowerer(model, machine, interpreter);
  try {
    lowerer.run();
  } finally {
    // After a failure, the launches of a node that was half lowered must not end up in the next program.
    machine.takeLaunches();
  }
  const segments = lowerer.values.segments.map((segment) => ({ ...segment, guards: distinct(segment.guards) }));
  const [inputs, outputs] = [model.inputs, model.outputs].map((ports) => ports.map(({ outlet }) => outlet));
  return dropUnneeded({ inputs, outputs, segments });
}
