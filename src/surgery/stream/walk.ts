/** Follows the time axis through the original, node by node, and adds each node's work to the step. */
import { AxisMaps } from "../../analysis/axis-maps.ts";
import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import { InputError, present, printable, quote, TgcError, UnsupportedError } from "../../errors.ts";
import { typeOfFact } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model, Port } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp, isStructural } from "../../graph/op.ts";
import { concrete, isUndetermined, known } from "../../ops/context.ts";
import { isRandom } from "../../ops/traits.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { rampOf } from "./ops/framing.ts";
import { NEEDS_WHOLE_SIGNAL, streamNode } from "./ops/index.ts";
import { openingsOf } from "./ops/openings.ts";
import { INTO_BODY } from "./ops/scans.ts";
import { confirmed, type Signal } from "./signal.ts";
import type { Extent, Opening, Result, Site } from "./site.ts";
import type { Step } from "./step.ts";
import { ChunkMisfit, refuse } from "./timeline.ts";

/** A node in the way. It stops the conversion only if an output needs the tensor, and not merely its shape. */
class Obstacle extends UnsupportedError {}

const CUT_ADVICE = "stream the parts before and after it, which --outputs and --inputs choose";

/** Throws again an error that is no reason for a refusal. */
function obstacleAt(node: Node, error: unknown): Obstacle {
  if (error instanceof Obstacle) return error;
  if (error instanceof ChunkMisfit) error.node = String(node);
  const isVague = isUndetermined(error);
  if (!isVague && (!(error instanceof TgcError) || error instanceof InputError)) throw error;
  const reason = isVague ? "some of its sizes or settings are known only when it runs" : (error as Error).message;
  return new Obstacle(`cannot stream ${node}: ${reason}\n  ${CUT_ADVICE}`, { node: node.label });
}

const isSize = ({ outputs }: Node) => outputs.every(({ fact }) => fact.constant ?? fact.values ?? fact.ratios);

export interface StreamedPort {
  readonly port: Port;
  /** Absent for an input without a time axis. */
  readonly signal?: Signal;
}

export class Walk {
  readonly inputs: StreamedPort[];
  readonly outputs: Required<StreamedPort>[];
  /** The node whose first frames depend on the length of the signal, if there is one. */
  lengthDependent?: Node;
  private readonly signals = new Map<OutletId, Signal>();
  private readonly stills = new Map<OutletId, OutletId>();
  private readonly obstacles = new Map<OutletId, Obstacle>();
  /** Each also has an obstacle, which holds for every reader but a Concat and the nodes that make further openings. */
  private readonly openings = new Map<OutletId, Opening>();
  /** The tensors that come from an input without a time axis, and have the same value in every step. */
  private readonly fed = new Set<OutletId>();
  private readonly maps: AxisMaps;

  constructor(
    private readonly source: Model,
    readonly step: Step,
  ) {
    this.maps = new AxisMaps(source);
    this.inputs = source.inputs.map((port) => this.addInput(port));
    const order = source.order();
    for (const node of order) if (!isStructural(node.op, "Input")) this.visit(node);
    this.outputs = source.outputs.map((port) => this.addOutput(port));
    for (const node of order) this.adoptRequirements(node);
  }

  private addInput(port: Port): StreamedPort {
    const { step, source } = this;
    const { timeline } = step;
    const { name, outlet } = port;
    const fact = source.fact(outlet);
    const dims = fact.shape ?? [];
    const axis = dims.findIndex((dim) => D.equals(dim, timeline.length));
    if (dims.some((dim, index) => index !== axis && timeline.mentions(dim))) {
      throw new UnsupportedError(
        `cannot stream the input ${quote(name)}: it is ${Fact.format(fact)}, with two time axes`,
      );
    }
    if (axis < 0) {
      const input = step.input(name, fact, source.node(outlet.node).op);
      this.stills.set(outlet, input);
      this.fed.add(outlet);
      return { port: { ...port, outlet: input } };
    }
    const shape = dims.with(axis, timeline.chunk);
    requireFixedSizes(shape, `the input ${quote(name)}`);
    const chunk = Fact.tensor(fact.dtype, shape);
    const tensor = step.input(name, chunk);
    const signal = { tensor, axis, frames: timeline.chunk, delay: 0, length: timeline.length, rows: 1 };
    this.signals.set(outlet, signal);
    const type = { ...port.type, ...typeOfFact(chunk) };
    return { port: { ...port, outlet: tensor, type }, signal };
  }

  private addOutput(port: Port): Required<StreamedPort> {
    const { name, outlet } = port;
    const given = this.signals.get(outlet);
    const fail = (why: string): never => {
      throw new UnsupportedError(`cannot stream the output ${quote(name)}: ${why}; choose the others with --outputs`);
    };
    const obstacle = this.obstacles.get(outlet);
    if (obstacle) throw obstacle;
    if (!given) return fail("it has no time axis");
    if (given.rows > 1) fail("a reshape has merged its time axis with an earlier one");
    this.step.label = name;
    const signal = confirmed(this.step, given, 0);
    return { port: { ...port, outlet: signal.tensor, type: port.type && { ...port.type, shape: undefined } }, signal };
  }

  private adoptRequirements(node: Node): void {
    try {
      for (const requirement of node.requirements) this.step.timeline.adopt(requirement);
    } catch (error) {
      throw obstacleAt(node, error);
    }
  }

  private visit(node: Node): void {
    const { step } = this;
    const { multiple } = step.timeline;
    step.label = node.label;
    try {
      this.add(node);
    } catch (error) {
      const obstacle = obstacleAt(node, error);
      for (const { id } of node.outputs) this.obstacles.set(id, obstacle);
    }
    if (node.outputs.some(({ id }) => this.obstacles.has(id))) this.addOpenings(node);
    if (step.timeline.multiple !== multiple) this.lengthDependent ??= node;
  }

  /** Finds the openings among the outputs of a node that is in the way. */
  private addOpenings(node: Node): void {
    if (isSize(node) || isRandom(node.op) || node.unsupported !== undefined || node.captures.length > 0) return;
    try {
      const readsSignal = node.sources().some((outlet) => this.signals.has(outlet));
      const openings = readsSignal ? openingsOf(this.siteOf(node, false)) : this.computedOpenings(node);
      for (const [slot, opening] of openings.entries()) if (opening) this.openings.set(node.output(slot), opening);
    } catch (error) {
      // The node's obstacle stays, with the reason that was found first.
      obstacleAt(node, error);
    }
  }

  /** Whatever is computed from openings and no signal is an opening too. */
  private computedOpenings(node: Node): Opening[] {
    const read = node.sources().flatMap((outlet) => this.openings.get(outlet) ?? []);
    if (read.length === 0) return [];
    const readyChunk = read.reduce((last, opening) => Math.max(last, opening.readyChunk), 0);
    const inputs = node.inputs.map((outlet) => outlet && (this.openings.get(outlet)?.tensor ?? this.still(outlet)));
    return this.step.graph.copy(node, inputs, []).map((tensor) => ({ tensor, readyChunk }));
  }

  private add(node: Node): void {
    const { source, step } = this;
    const sources = node.sources();
    const blocked = sources.filter((outlet) => this.obstacles.has(outlet) && !source.fact(outlet).constant);
    // Arithmetic on sizes is not done in the step. Its readers take what they need from the facts.
    if (blocked.length > 0 && isSize(node))
      refuse("it computes with the length of the signal, which is known only at its end");
    for (const outlet of blocked) {
      const isUsable = source.fact(outlet).values || (isOp(node.op, "Concat") && this.openings.has(outlet));
      if (!isUsable) throw this.obstacles.get(outlet);
    }
    if (isRandom(node.op)) refuse("it would draw other numbers in a stream");
    const isFed = sources.some((outlet) => this.fed.has(outlet));
    const readsSignal = sources.some((outlet) => this.signals.has(outlet));
    const makesSignal = node.outputs.some(({ fact }) => fact.shape?.some((dim) => step.timeline.grows(dim)));
    if (readsSignal || makesSignal) {
      if (node.unsupported !== undefined) refuse(node.unsupported);
      if (node.captures.some((outlet) => this.signals.has(outlet))) refuse(INTO_BODY);
      const site = this.siteOf(node, isFed);
      if (site.timed.length > 0 || makesSignal) {
        this.addSignals(site, isFed);
        return;
      }
    }
    const inputs = node.inputs.map((outlet) => outlet && this.still(outlet));
    for (const [slot, outlet] of step.graph.copy(node, inputs, this.captures(node)).entries()) {
      this.stills.set(node.output(slot), outlet);
      if (isFed || !node.op.deterministic) this.fed.add(node.output(slot));
    }
  }

  private addSignals(site: Site, isFed: boolean): void {
    const { node } = site;
    const results = streamNode(site);
    for (const { id, name } of node.outputs) {
      if (name === undefined || !this.source.isRead(id)) continue;
      const result = results[id.slot];
      const signal = result && this.signalOf(id, result);
      if (signal) this.signals.set(id, { ...signal, ramp: rampOf(site, signal) });
      else this.obstacles.set(id, obstacleAt(node, new UnsupportedError(`for ${quote(name)}, ${NEEDS_WHOLE_SIGNAL}`)));
      if (isFed && result?.isUniform) this.fed.add(id);
    }
  }

  private siteOf(node: Node, isFed: boolean): Site {
    const { source, step } = this;
    const map = this.maps.of(source, node);
    const signalAt = (slot: number) => this.signals.get(node.input(slot));
    const pathsOf = (slot: number) =>
      map.filter(({ inputs }) => inputs.some((input) => input.slot === slot && input.axis === signalAt(slot)?.axis));
    const isUnread = (slot: number) => pathsOf(slot)[0]?.passage.kind === "unread";
    const signalSlots = [...node.inputs.keys()].filter((slot) => node.inputs[slot] && signalAt(slot));
    const timed = signalSlots.filter((slot) => !isUnread(slot));
    const [path] = timed.length > 0 ? pathsOf(timed[0]) : [];
    return {
      node,
      op: contextOf(source, node),
      step,
      timed,
      path: timed.every((slot) => pathsOf(slot).includes(path)) ? path : undefined,
      earliest: isFed ? 0 : Number.NEGATIVE_INFINITY,
      signal: (slot) => signalAt(slot) ?? refuse(`its input ${timed[0]} changes with time`),
      still: (slot) => {
        const outlet = node.inputs[slot];
        if (timed.includes(slot)) refuse(`its input ${slot} changes with time`);
        return outlet && this.still(outlet);
      },
      opening: (slot) => this.openings.get(node.input(slot)),
      extent: (slot = 0) => this.extentOf(node.output(slot)),
      copy: (inputs, op) => (op ? step.graph.add(op, inputs) : step.graph.copy(node, inputs, this.captures(node))),
    };
  }

  private captures(node: Node): OutletId[] {
    return node.captures.map((outlet) => this.still(outlet));
  }

  /** A tensor without a time axis, or a signal of which only the type matters. A size becomes a constant. */
  private still(outlet: OutletId): OutletId {
    const { step } = this;
    const copy = this.stills.get(outlet) ?? this.signals.get(outlet)?.tensor;
    if (copy) return copy;
    const { constant, values, dtype, shape } = this.source.fact(outlet);
    if (constant) return step.graph.constant(constant);
    if (!values) throw present(this.obstacles.get(outlet));
    const numbers = values.map((dim) => step.timeline.fixed(dim));
    return step.graph.constant(Tensor.from(numbers, concrete(known(shape)), dtype));
  }

  private extentOf(outlet: OutletId): Extent {
    const { timeline } = this.step;
    const fact = this.source.fact(outlet);
    const dims = known(fact.shape);
    const symbols = dims.flatMap(D.symbolsOf);
    if (symbols.some(({ kind }) => kind !== "input"))
      refuse(`tgc cannot tell all sizes of its result, ${Fact.format(fact)}`);
    const others = symbols.filter(({ name }) => name !== timeline.symbol).map(({ name }) => D.symbol(name));
    requireFixedSizes(others, String(this.source.node(outlet.node)));
    const axes = [...dims.keys()].filter((axis) => timeline.grows(dims[axis]));
    if (axes.length === 0) refuse(`its result, ${Fact.format(fact)}, does not grow with the signal`);
    if (axes.length > 1) refuse(`its result, ${Fact.format(fact)}, relates every frame to every other`);
    const [axis] = axes;
    const shape = dims.map((dim, index) => (index === axis ? timeline.framesOf(dim) : timeline.fixed(dim)));
    if (shape.includes(0)) refuse(`its result, ${Fact.format(fact)}, is empty`);
    return { axis, length: dims[axis], shape };
  }

  private signalOf(outlet: OutletId, { tensor, delay, rows = 1, margin, fill, isUniform }: Result): Signal {
    const { axis, length, shape } = this.extentOf(outlet);
    const made = this.step.shape(tensor);
    if (!D.sameDims(made, shape)) {
      refuse(`a chunk would give it the shape ${D.formatShape(made)}, but its result grows by ${D.formatShape(shape)}`);
    }
    const frames = shape[axis] / rows;
    return { tensor, axis, frames, delay: delay + 0, length: D.floorDiv(length, rows), rows, margin, fill, isUniform };
  }
}

function requireFixedSizes(dims: readonly D.Dim[], place: string): void {
  const names = [...new Set(dims.flatMap(D.symbolsOf).map(({ name }) => name))];
  if (names.length === 0) return;
  const advice = names.map((name) => `--set ${printable(name)}=1`).join(" ");
  throw new InputError(
    `cannot stream ${place}: states have fixed shapes, but it also has the symbolic size ${names.map(quote).join(" and ")}; ` +
      `fix that, as with ${advice}`,
  );
}
