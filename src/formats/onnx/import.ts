/** A ModelProto as a Model. Nodes are numbered in the file's order, sorted or not. */

import { AnalysableModel } from "../../analysis/index.ts";
import { type Fault, InvalidModelError, present, printable, quote, TgcError, UnsupportedError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { LocalFunction, Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import {
  type Attribute,
  captureOp,
  faultOp,
  initializerOp,
  inputOp,
  isStructural,
  type Op,
  STRUCTURAL,
} from "../../graph/op.ts";
import { checkNodeCount } from "../../host/heap.ts";
import { createOp } from "../../ops/registry.ts";
import { progress } from "../../progress.ts";
import { dtypeOfCode } from "../../tensor/dtype.ts";
import type { DataFiles } from "../data-files.ts";
import { classified, placed, within } from "../within.ts";
import { importAttributes } from "./attributes.ts";
import type { Proto } from "./messages.ts";
import { type FileNotes, type FileProperties, type FileTensor, notesOf } from "./notes.ts";
import { impliedOpsets, importOpsets, plainDomain } from "./opsets.ts";
import { importSparse, importTensor } from "./tensors.ts";
import { importDeclaration } from "./types.ts";
import { usedNames } from "./used-names.ts";

function notesWithOpsets(type: "Model" | "Function", proto: Proto<"Model" | "Function">): FileNotes | undefined {
  const notes = notesOf(type, proto);
  return proto.opsetImport?.some(({ domain }) => domain === "") ? { ...notes, blankOpsetDomain: true } : notes;
}

/** Takes a fault in place of its being thrown. Import then goes on, with a `faultOp` for the part at fault. */
export type OnFault = (error: TgcError) => void;

interface ImportContext {
  readonly onFault?: OnFault;
  readonly irVersion: number;
  readonly opsets: ReadonlyMap<string, number>;
  /** The domains among `opsets` that the file does not import. */
  readonly implied: ReadonlySet<string>;
  readonly files: DataFiles;
  /** Of all the file's graphs so far. */
  readonly count: { nodes: number };
}

/** Gives a body the capture slot of a name from outside. */
type Capture = (name: string) => number | undefined;

/** The op of a node whose outputs are named and whose attributes are yet to be read. */
const PENDING = inputOp();

const placeOf = ({ opType = "" }: Proto<"Node">, node: Node) => `node ${quote(node.label)} (${printable(opType)})`;

const definer = ({ op, label }: Node) => (op === PENDING ? `node ${quote(label)}` : `an ${op.type.toLowerCase()}`);

const definedTwice = (tensor: string, first: string, second: string) =>
  `the tensor ${quote(tensor)} is defined twice: by ${first} and by ${second}`;

class GraphImporter {
  private readonly model: Model;
  private readonly outlets = new Map<string, OutletId>();
  /** The Constant nodes so far. */
  private readonly constants = new Set<Node>();
  /** The tensors that the graph uses. They are looked for only once an initializer is found to be broken. */
  private used?: ReadonlySet<string | undefined>;
  /** What is known of each initializer whose data file cannot be read. */
  private readonly dataless = new Map<string | undefined, Fact>();

  constructor(
    private readonly context: ImportContext,
    private readonly capture?: Capture,
    /** For a body, how many inputs its node gives it. */
    private readonly fedCount = Number.POSITIVE_INFINITY,
  ) {
    this.model = new AnalysableModel({ irVersion: context.irVersion, opsets: context.opsets });
  }

  run(graph: Proto<"Graph">, notes = notesOf("Graph", graph)): Model {
    const { model } = this;
    model.name = graph.name ?? "";
    const { count } = this.context;
    count.nodes += [graph.node, graph.input, graph.initializer].reduce((sum, list) => sum + (list?.length ?? 0), 0);
    checkNodeCount(count.nodes);
    this.addSources(graph);
    // Every tensor is named before any is looked up, so the order of the nodes does not matter.
    const nodes = (graph.node ?? []).map((proto) => [proto, this.addNode(proto)] as const);
    for (const [proto, node] of nodes) {
      progress("reading");
      if (!model.has(node)) continue;
      try {
        this.connect(proto, node);
      } catch (error) {
        this.report(placed(error, placeOf(proto, node)), { kind: "attribute", node: node.label });
        node.op = faultOp();
      }
    }
    for (const info of graph.output ?? []) {
      const { name = "" } = info;
      const outlet = this.find(name) ?? this.lack(name, `nothing defines the output ${quote(name)}`);
      model.addOutput(name, outlet, importDeclaration(info));
    }
    const strays = this.declare(graph.valueInfo ?? []);
    model.notes = strays.length > 0 ? ({ ...notes, strays } as FileNotes) : notes;
    return model;
  }

  private report(error: unknown, fault: Fault): void {
    classified(error, fault);
    if (!this.context.onFault || !(error instanceof TgcError)) throw error;
    this.context.onFault(error);
  }

  /** Reports a fault that onnxruntime lets pass, to whoever collects faults. It never stops the import. */
  private lapse(message: string, fault: Fault): void {
    this.context.onFault?.(new InvalidModelError(message, { ...fault, isLapse: true }));
  }

  /** Reports a fault of a tensor, and gives what stands for that tensor from now on. */
  private replace(tensor: string, message: string, fault: Fault): OutletId {
    this.report(new InvalidModelError(message), { tensor, origin: tensor, ...fault });
    const outlet = this.model.addNode(tensor, faultOp()).output();
    this.outlets.set(tensor, outlet);
    return outlet;
  }

  private lack(tensor: string, message: string, reader?: Node): OutletId {
    return this.replace(tensor, message, { kind: "undefined-tensor", node: reader?.label });
  }

  /** A weight whose data file cannot be read still has a type and a shape, which its stand-in keeps. */
  private readInitializer(proto: Proto<"Tensor">): FileTensor {
    try {
      return importTensor(proto, this.context.files);
    } catch (error) {
      if (error instanceof TgcError && error.fault.kind === "data-file") {
        this.dataless.set(proto.name, Fact.tensor(dtypeOfCode(proto.dataType ?? 0), proto.dims?.map(Number) ?? []));
      }
      throw error;
    }
  }

  /**
   * A broken initializer has no tensor. One that nothing uses is left out, as onnxruntime never reads it. A fault in
   * external data is always reported, as it may lie in the data file, which can be put right.
   */
  private readStored(
    graph: Proto<"Graph">,
    { name = "", dataLocation }: Proto<"Tensor">,
    tensor: () => FileTensor,
  ): (readonly [string, FileTensor | undefined])[] {
    try {
      return [[name, tensor()]];
    } catch (caught) {
      const error = placed(caught, `initializer ${quote(name)}`);
      const fault = { kind: "weight", tensor: name } as const;
      this.used ??= usedNames(graph);
      if (error instanceof InvalidModelError && !dataLocation && !this.used.has(name)) {
        this.lapse(error.message, fault);
        return [];
      }
      this.report(error, fault);
      return [[name, undefined]];
    }
  }

  /** onnxruntime takes the last of the initializers that share a name, and passes over one that has none. */
  private distinctWeights<T>(weights: readonly (readonly [string, T])[]): Map<string, T> {
    const distinct = new Map<string, T>();
    for (const [name, weight] of weights) {
      if (distinct.has(name)) this.lapseOfRepeat(name, "an initializer", "an initializer");
      if (name) distinct.set(name, weight);
      else this.lapse("an input or initializer has no name", { kind: "structure" });
    }
    return distinct;
  }

  private lapseOfRepeat(tensor: string, first: string, second: string, node?: string): void {
    this.lapse(definedTwice(tensor, first, second), { kind: "duplicate-tensor", tensor, node, origin: tensor });
  }

  private addSources(graph: Proto<"Graph">): void {
    const { files, irVersion } = this.context;
    const all = [
      ...(graph.initializer ?? []).flatMap((proto) => this.readStored(graph, proto, () => this.readInitializer(proto))),
      ...(graph.sparseInitializer ?? []).flatMap((proto) =>
        this.readStored(graph, proto.values ?? {}, () => importSparse(proto, files)),
      ),
    ];
    const stored = this.distinctWeights(all);
    const inputs = new Map(
      (graph.input ?? []).map((info, position) => [info.name ?? "", { ...importDeclaration(info), position }]),
    );
    for (const [position, { name = "" }] of (graph.input ?? []).entries()) {
      if (inputs.get(name)?.position === position) continue;
      const fault = { kind: "duplicate-tensor", tensor: name, origin: name } as const;
      this.report(new InvalidModelError(`the input ${quote(name)} is listed twice`), fault);
    }
    for (const name of inputs.keys()) if (!stored.has(name)) this.addSource(name, inputOp());
    for (const [name, tensor] of stored) {
      const listed = inputs.get(name);
      // Before IR version 4 every weight was listed among the inputs. Tools that raise the version leave it so in bodies.
      const isConstant = irVersion < 4 || (listed !== undefined && listed.position >= this.fedCount);
      const value = tensor && { ...tensor, name: undefined, listed: isConstant ? listed : undefined };
      if (isConstant) inputs.delete(name);
      const op = !value ? faultOp() : inputs.has(name) ? inputOp(value) : initializerOp(value);
      this.model.outlet(this.addSource(name, op)).given = value ? undefined : this.dataless.get(name);
    }
    this.model.inputs = [...inputs].map(([name, { type, notes }]) => ({
      name,
      outlet: present(this.outlets.get(name)),
      type,
      notes,
    }));
  }

  private addSource(name: string, op: Op): OutletId {
    if (!name) this.report(new InvalidModelError("an input or initializer has no name"), { kind: "structure" });
    return this.define(this.model.addNode(name, op)).output();
  }

  private addNode({ name = "", opType, output = [] }: Proto<"Node">): Node {
    const outputNames = output.map((tensor) => tensor || undefined);
    const node = this.model.addNode(name, PENDING, [], outputNames);
    if (opType === "Constant" && output.length === 1) this.supersedeConstant(output[0], node);
    return this.define(node);
  }

  /** To onnxruntime a Constant is one more initializer, so it too takes the place of an earlier one of its name. */
  private supersedeConstant(tensor: string, constant: Node): void {
    const outlet = this.outlets.get(tensor);
    const earlier = outlet && this.model.node(outlet.node);
    this.constants.add(constant);
    if (!earlier || !(isStructural(earlier.op, "Initializer") || this.constants.has(earlier))) return;
    this.lapseOfRepeat(tensor, definer(earlier), definer(constant), constant.label);
    this.outlets.delete(tensor);
    this.model.removeNode(earlier);
  }

  private define(node: Node): Node {
    for (const { name, id } of node.outputs) {
      if (name === undefined) continue;
      const earlier = this.outlets.get(name);
      if (earlier) {
        const message = definedTwice(name, definer(this.model.node(earlier.node)), definer(node));
        const at = node.op === PENDING ? node.label : undefined;
        this.replace(name, message, { kind: "duplicate-tensor", node: at, origin: node.outputs[0].name ?? name });
      } else this.outlets.set(name, id);
    }
    return node;
  }

  private find(name: string): OutletId | undefined {
    const own = this.outlets.get(name);
    const slot = own ? undefined : this.capture?.(name);
    return slot === undefined ? own : this.addSource(name, captureOp(slot));
  }

  private read(name: string, proto: Proto<"Node">, node: Node): OutletId {
    const outlet = this.find(name);
    if (outlet) return outlet;
    const complaint = `it reads the tensor ${quote(name)}, which nothing defines`;
    // An error that is thrown gets its place on the way out.
    return this.lack(name, this.context.onFault ? `${placeOf(proto, node)}: ${complaint}` : complaint, node);
  }

  private connect(proto: Proto<"Node">, node: Node): void {
    const { model, context } = this;
    const { opType: type, input = [] } = proto;
    const domain = plainDomain(proto.domain);
    if (!type) throw new InvalidModelError("it names no operator", { kind: "structure" });
    if (domain === STRUCTURAL)
      throw new UnsupportedError(`the domain ${STRUCTURAL} is tgc's own`, { kind: "structure" });
    for (let slot = 0; slot < input.length; slot++) {
      model.addEdge(input[slot] ? this.read(input[slot], proto, node) : undefined, InletId.of(node.id, slot));
    }
    let slots: Map<OutletId, number> | undefined;
    const capture: Capture = (name) => {
      const source = this.find(name);
      slots ??= new Map();
      if (source && !slots.has(source)) slots.set(source, slots.size);
      return source && slots.get(source);
    };
    const fedCount = domain !== "" ? undefined : type === "If" ? 0 : input.length;
    const attributes = importAttributes(proto.attribute, context.files, (body) =>
      new GraphImporter(context, capture, fedCount).run(body),
    );
    if (slots) model.setCaptures(node, [...slots.keys()]);
    const version = context.opsets.get(domain) ?? 0;
    if (context.implied.has(domain)) {
      const message = `${placeOf(proto, node)}: the model does not import its domain ${quote(domain)}`;
      this.lapse(message, { kind: "opset", node: node.label, origin: domain });
    }
    node.op = createOp({ domain, type, version, overload: proto.overload || undefined, attributes });
    node.notes = notesOf("Node", proto);
  }

  /** Puts each declaration on its outlet, and gives those that have none. */
  private declare(infos: readonly Proto<"ValueInfo">[]): NonNullable<FileNotes["strays"]> {
    return infos.flatMap((info, position) => {
      const declared = { ...importDeclaration(info), name: info.name ?? "", position };
      const outlet = this.outlets.get(declared.name);
      if (outlet) this.model.outlet(outlet).declared = declared;
      return outlet ? [] : [declared];
    });
  }
}

function importFunction(proto: Proto<"Function">, outer: ImportContext): LocalFunction {
  const { name = "", node, valueInfo } = proto;
  const own = importOpsets(proto.opsetImport);
  const onFault: OnFault = (error) => outer.onFault?.(placed(error, `function ${quote(name)}`));
  const implied = new Set([...outer.implied].filter((domain) => !own.has(domain)));
  const context = { ...outer, opsets: new Map([...outer.opsets, ...own]), implied, onFault: outer.onFault && onFault };
  const [input, output] = [proto.input, proto.output].map((names) => names?.map((name) => ({ name })));
  const body = new GraphImporter(context).run(
    { name, node, input, output, valueInfo },
    notesWithOpsets("Function", proto),
  );
  body.opsets.clear();
  for (const [domain, version] of own) body.opsets.set(domain, version);
  const attributes = new Map<string, Attribute | undefined>([
    ...(proto.attribute ?? []).map((key) => [key, undefined] as const),
    ...importAttributes(proto.attributeProto, context.files, (graph) => new GraphImporter(context).run(graph)),
  ]);
  return { domain: plainDomain(proto.domain), name, overload: proto.overload || undefined, attributes, body };
}

export function importModel(proto: Proto<"Model">, files: DataFiles, onFault?: OnFault): Model {
  const { irVersion, graph, opsetImport, producerName, producerVersion, domain, modelVersion } = proto;
  if (!graph) throw new InvalidModelError("it has no graph: it is truncated, or no ONNX model");
  if (irVersion === undefined) throw new InvalidModelError("it gives no IR version");
  const imported = importOpsets(opsetImport);
  if (irVersion < 3 && imported.size === 0) {
    throw new UnsupportedError(`it has IR version ${irVersion} and imports no opset, and tgc reads 3 and newer`);
  }
  if (irVersion < 1) {
    onFault?.(new InvalidModelError(`there is no IR version ${irVersion}`, { kind: "structure", isLapse: true }));
  }
  const implied = impliedOpsets(graph, imported);
  const opsets = new Map([...imported, ...implied]);
  // Opset imports came with IR version 3, so a file that has them is at least that.
  const context = {
    irVersion: Math.max(irVersion, 3),
    opsets,
    implied: new Set(implied.keys()),
    files,
    onFault,
    count: { nodes: 0 },
  };
  const model = new GraphImporter(context).run(graph);
  model.functions = (proto.functions ?? []).map((local) =>
    within(
      () => `function ${quote(local.name ?? "")}`,
      () => importFunction(local, context),
    ),
  );
  const properties: FileProperties = {
    producerName,
    producerVersion,
    domain,
    modelVersion: modelVersion === undefined ? undefined : BigInt(modelVersion),
    unimported: implied.size > 0 ? [...implied.keys()] : undefined,
    notes: notesWithOpsets("Model", proto),
  };
  model.properties = properties;
  return model;
}
