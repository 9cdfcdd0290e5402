import { InputError } from "../errors.ts";
import { checkOptions } from "../options.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import { checkEdges } from "./check-edges.ts";
import { chooseInputs, chooseOutputs } from "./cut.ts";
import { type Declaration, type Notes, typeOfFact } from "./declared.ts";
import { Fact } from "./fact.ts";
import { InletId, OutletId } from "./ids.ts";
import { Node, type Outlet } from "./node.ts";
import { type Attribute, bodiesOf, initializerOp, inputOp, mapBodies, type Op } from "./op.ts";
import { evaluationOrder, liveNodes, pruneCaptures } from "./order.ts";
import { computeSame } from "./same.ts";

/** A public name of the model. It belongs to the model and not to a node, so no rewrite can lose it. */
export interface Port extends Declaration {
  readonly name: string;
  readonly outlet: OutletId;
}

/** A model-local function. Its body's inputs and outputs are its parameters and results. */
export interface LocalFunction {
  readonly domain: string;
  readonly name: string;
  readonly overload?: string;
  /** Attributes that a call may give, each with its default if it has one. */
  readonly attributes: ReadonlyMap<string, Attribute | undefined>;
  readonly body: Model;
}

/** What a file says of the model as a whole. */
export interface Properties {
  readonly producerName?: string;
  readonly producerVersion?: string;
  readonly domain?: string;
  readonly modelVersion?: bigint;
  readonly notes?: Notes;
}

export interface ModelOptions {
  readonly name?: string;
  readonly irVersion?: number;
  /** The opset of each domain; "" is the standard one. */
  readonly opsets?: Iterable<readonly [string, number]>;
}

/** The model's own view of a list that everyone else may only read. */
const edit = <T>(list: readonly T[]) => list as T[];

/**
 * A graph of nodes. Edges change only through its methods, which keep both directions in step.
 *
 * Analysis needs the operators, and they need the graph, so the methods that analyse are abstract here. Every model is
 * an `AnalysableModel` of `src/analysis`, which the library exports under the name `Model`.
 */
export abstract class Model {
  name: string;
  irVersion: number;
  readonly opsets: Map<string, number>;
  functions: readonly LocalFunction[] = [];
  properties: Properties = {};
  /** Of the graph; those of the whole model are among its properties. */
  notes?: Notes;
  /** Set by analysis on a body that contradicts its facts, and so cannot be run with these inputs. */
  contradiction?: string;

  /** By id, with a gap where a node was removed. */
  private slots: (Node | undefined)[] = [];
  /** Where each inlet stands in its source's successors, so that unhooking costs the same at any fan-out. */
  private places: { inputs: number[]; captures: number[] }[] = [];
  private inputPorts: Port[] = [];
  private outputPorts: Port[] = [];
  private outputsByOutlet = new Map<OutletId, number[]>();

  constructor(options: ModelOptions = {}) {
    checkOptions("Model", options, { name: "string", irVersion: "number", opsets: "object" });
    const { name = "main", irVersion = 10, opsets = [["", 21]] } = options;
    this.name = name;
    this.irVersion = irVersion;
    this.opsets = new Map(opsets);
  }

  /** A new list of the nodes, by id. */
  get nodes(): Node[] {
    return this.slots.filter(Boolean) as Node[];
  }

  /** The id that the next node will get. Ids stay valid until `compact`. */
  get nextId(): number {
    return this.slots.length;
  }

  has(node: Node): boolean {
    return this.slots[node.id] === node;
  }

  /** Undefined where the node has been removed. */
  nodeAt(id: number): Node | undefined {
    return this.slots[id];
  }

  node(id: number): Node {
    const node = this.slots[id];
    if (!node) throw new RangeError(`the model has no node ${id}`);
    return node;
  }

  outlet(id: OutletId): Outlet {
    const outlet = this.node(id.node).outputs[id.slot];
    if (!outlet) throw new RangeError(`${this.node(id.node)} has no output ${id.slot}`);
    return outlet;
  }

  findNode(name: string): Node | undefined {
    return this.slots.find((node) => node?.name === name);
  }

  /** The outlet of a tensor, by its own or its public name. */
  findOutlet(name: string): OutletId | undefined {
    const port = [...this.inputPorts, ...this.outputPorts].find((port) => port.name === name);
    return port?.outlet ?? this.nodes.flatMap((node) => node.outputs).find((outlet) => outlet.name === name)?.id;
  }

  /** Adds a node that reads `inputs`. By default it has one output, named as the node is. */
  addNode(
    name: string,
    op: Op,
    inputs: readonly (OutletId | undefined)[] = [],
    outputNames: readonly (string | undefined)[] = [name],
  ): Node {
    for (const source of inputs) if (source) this.outlet(source);
    const node = new Node(this.slots.length, name, op, outputNames);
    this.slots.push(node);
    this.places.push({ inputs: [], captures: [] });
    for (let slot = 0; slot < inputs.length; slot++) this.addEdge(inputs[slot], InletId.of(node.id, slot));
    return node;
  }

  addInput(name: string, fact?: Fact): OutletId {
    const outlet = this.addNode(name, inputOp()).output();
    if (fact) Object.assign(this.outlet(outlet), { fact, given: fact });
    this.inputPorts.push({ name, outlet, type: fact && typeOfFact(fact) });
    return outlet;
  }

  addConstant(name: string, value: Tensor | Weight): OutletId {
    const weight = value instanceof Weight ? value : Weight.of(value);
    const [outlet] = this.addNode(name, initializerOp({ weight })).outputs;
    outlet.fact = Fact.constant(weight);
    return outlet.id;
  }

  addOutput(name: string, outlet: OutletId, declaration: Declaration = {}): void {
    this.outlet(outlet);
    this.indexOutputs(outlet, [this.outputPorts.push({ ...declaration, name, outlet }) - 1]);
  }

  /** Connects an outlet to an inlet, unhooking what fed it before. No source marks an optional input as omitted. */
  addEdge(source: OutletId | undefined, inlet: InletId): void {
    const node = this.node(inlet.node);
    const sources = edit(inlet.captured ? node.captures : node.inputs);
    if (!(inlet.slot >= 0 && inlet.slot <= sources.length)) {
      throw new RangeError(`cannot connect slot ${inlet.slot} of ${node} before slot ${sources.length}`);
    }
    if (inlet.captured && !source) throw new RangeError(`a capture of ${node} cannot be omitted`);
    const successors = source && edit(this.outlet(source).successors);
    this.unhook(sources[inlet.slot], inlet);
    sources[inlet.slot] = source;
    if (successors) this.placesOf(inlet)[inlet.slot] = successors.push(inlet) - 1;
  }

  /** Disconnects the op's own inputs. What its bodies capture stays. */
  clearInputs(node: Node): void {
    for (let slot = 0; slot < node.inputs.length; slot++) this.unhook(node.inputs[slot], InletId.of(node.id, slot));
    edit(node.inputs).length = 0;
  }

  setCaptures(node: Node, sources: readonly OutletId[]): void {
    if (node.captures.length + sources.length === 0) return;
    for (const [slot, source] of node.captures.entries()) this.unhook(source, InletId.capture(node.id, slot));
    edit(node.captures).length = 0;
    for (const [slot, source] of sources.entries()) this.addEdge(source, InletId.capture(node.id, slot));
  }

  /** Makes `inlets`, by default all readers of `from`, and every model output at `from`, read `to`. */
  reroute(from: OutletId, to: OutletId, inlets: readonly InletId[] = [...this.outlet(from).successors]): void {
    if (from === to) return;
    for (const inlet of inlets) this.addEdge(to, inlet);
    const indices = this.outputsByOutlet.get(from);
    if (!indices) return;
    this.outputsByOutlet.delete(from);
    for (const index of indices) this.outputPorts[index] = { ...this.outputPorts[index], outlet: to };
    this.indexOutputs(to, indices);
  }

  /** Whether a node or the model's caller reads an outlet. */
  isRead(outlet: OutletId): boolean {
    return this.outlet(outlet).successors.length > 0 || this.isOutput(outlet);
  }

  /** Removes a node whose outputs nothing reads. */
  removeNode(node: Node): void {
    if (node.outputs.some(({ id }) => this.isRead(id))) throw new RangeError(`${node} is still read`);
    this.clearInputs(node);
    this.setCaptures(node, []);
    this.slots[node.id] = undefined;
  }

  get inputs(): readonly Port[] {
    return this.inputPorts;
  }

  set inputs(ports: readonly Port[]) {
    this.inputPorts = [...ports];
  }

  get outputs(): readonly Port[] {
    return this.outputPorts;
  }

  set outputs(ports: readonly Port[]) {
    this.outputPorts = [];
    this.outputsByOutlet = new Map();
    for (const port of ports) this.addOutput(port.name, port.outlet, port);
  }

  isOutput(outlet: OutletId): boolean {
    return this.outputsByOutlet.has(outlet);
  }

  /** Makes these tensors or nodes the inputs, which cuts off what computed them. Choose the outputs first. */
  setInputNames(names: readonly string[]): void {
    chooseInputs(this, names);
  }

  /** Makes these tensors or nodes the outputs, which cuts off what comes after. */
  setOutputNames(names: readonly string[]): void {
    chooseOutputs(this, names);
  }

  fact(outlet: OutletId): Fact {
    return this.outlet(outlet).fact;
  }

  /** States a fact. An input's replaces its declared type; any other must agree with what analysis finds. */
  setFact(outlet: OutletId, fact: Fact): void {
    Object.assign(this.outlet(outlet), { fact, given: fact });
    const index = this.inputPorts.findIndex((port) => port.outlet === outlet);
    if (index >= 0) this.inputPorts[index] = { ...this.inputPorts[index], type: typeOfFact(fact) };
  }

  /** Infers every fact afresh. A contradiction throws an error that names the node and both sides. */
  abstract analyse(): this;

  /** Improves one node's facts from those of its inputs, and says whether any changed. */
  abstract analyseNode(node: Node | string): boolean;

  /** A model of the same class with no nodes, from which copies are made. */
  abstract createEmpty(options: ModelOptions): Model;

  /** The outlets whose type or shape is still unknown. */
  unknownOutlets(): OutletId[] {
    const outlets = this.nodes.flatMap((node) => node.outputs);
    return outlets.filter(({ name, fact }) => name !== undefined && !Fact.isComplete(fact)).map(({ id }) => id);
  }

  /** The nodes that the outputs need, or all of them, each after what it reads. Throws on a cycle. */
  order(scope: "needed" | "all" = "needed"): Node[] {
    return evaluationOrder(this, scope === "all" ? this.nodes : liveNodes(this));
  }

  /** Whether two nodes are sure to give the same values: one deterministic op on the same inputs. */
  computeSame(a: Node, b: Node): boolean {
    return computeSame(a, b);
  }

  /** Drops what no output needs, in bodies too, and numbers the rest in evaluation order. Earlier ids become void. */
  compact(): this {
    for (const node of this.order()) {
      for (const body of bodiesOf(node.op)) body.compact();
      pruneCaptures(this, node);
    }
    const inputs = this.inputPorts.map(({ outlet }) => this.node(outlet.node));
    const { slots, places, inputPorts, outputPorts, outputsByOutlet } = this.copyOf(
      [...new Set([...inputs, ...this.order()])],
      (op) => op,
    );
    return Object.assign(this, { slots, places, inputPorts, outputPorts, outputsByOutlet });
  }

  /** A copy that shares only what is immutable, such as weights. */
  clone(): Model {
    return this.copyOf(this.nodes, (op) => mapBodies(op, (body) => body.clone()));
  }

  /** Throws unless every edge is mirrored in both directions, in bodies too. */
  checkEdges(): void {
    checkEdges(this);
  }

  private copyOf(nodes: readonly Node[], copyOp: (op: Op) => Op): Model {
    const { functions, properties, notes, contradiction } = this;
    const copy = Object.assign(this.createEmpty({ name: this.name, irVersion: this.irVersion, opsets: this.opsets }), {
      functions,
      properties,
      notes,
      contradiction,
    });
    const ids = new Int32Array(this.nextId);
    for (const node of nodes) {
      const names = node.outputs.map(({ name }) => name);
      ids[node.id] = copy.addNode(node.name, copyOp(node.op), [], names).takeKnowledge(node).id;
    }
    const moved = ({ node, slot }: OutletId) => OutletId.of(ids[node], slot);
    for (const { id, inputs, captures } of nodes) {
      for (let slot = 0; slot < inputs.length; slot++) {
        const source = inputs[slot];
        copy.addEdge(source && moved(source), InletId.of(ids[id], slot));
      }
      copy.setCaptures(copy.node(ids[id]), captures.map(moved));
    }
    copy.inputs = this.inputPorts.map((port) => ({ ...port, outlet: moved(port.outlet) }));
    copy.outputs = this.outputPorts.map((port) => ({ ...port, outlet: moved(port.outlet) }));
    return copy;
  }

  private placesOf(inlet: InletId): number[] {
    const places = this.places[inlet.node];
    return inlet.captured ? places.captures : places.inputs;
  }

  private unhook(source: OutletId | undefined, inlet: InletId): void {
    if (!source) return;
    const successors = edit(this.outlet(source).successors);
    const place = this.placesOf(inlet)[inlet.slot];
    const last = successors[successors.length - 1];
    successors[place] = last;
    this.placesOf(last)[last.slot] = place;
    successors.pop();
  }

  private indexOutputs(outlet: OutletId, indices: readonly number[]): void {
    const listed = this.outputsByOutlet.get(outlet) ?? [];
    for (const index of indices) listed.push(index);
    this.outputsByOutlet.set(outlet, listed);
  }
}

/** For the library's entry points, whose callers may have no type checker. */
export function requireModel(given: Model): Model {
  if (given instanceof Model) return given;
  throw new InputError("expected a Model, as `await load(path)` and `optimize(model).model` give");
}
