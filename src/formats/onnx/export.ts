/** A Model as a ModelProto whose tensors still hold their contents as weights. */
import { InvalidModelError, quote } from "../../errors.ts";
import { type Notes, typeOfFact } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { LocalFunction, Model, Port } from "../../graph/model.ts";
import { Names } from "../../graph/names.ts";
import type { Node } from "../../graph/node.ts";
import { type Attribute, captureSlot, isStructural, storedValue } from "../../graph/op.ts";
import { exportAttribute } from "./attributes.ts";
import type { Proto } from "./messages.ts";
import { type FileDeclaration, type FileNotes, type FileProperties, type FileTensor, withNotes } from "./notes.ts";
import { withLiveAnnotations, withLiveTraining } from "./references.ts";
import { exportSparse, exportTensor } from "./tensors.ts";
import { exportDeclaration } from "./types.ts";

/** What the main graph, or a function, shares with its bodies. */
interface ExportContext {
  readonly root: Model;
  /** Gains each domain that is used and was not imported. */
  readonly opsets: Map<string, number>;
}

/** What a body sees of the graphs around it. */
interface Outside {
  /** The tensor name at each capture slot. */
  readonly captured: readonly string[];
  has(name: string): boolean;
}

/** What a function sees. It has no initializers either, so its constants are nodes. */
const NOTHING_OUTSIDE: Outside = { captured: [], has: () => false };

/** For a model that imports no standard opset: the first whose Identity takes every kind of value. */
const FALLBACK_OPSET = 16;

type NamedDeclaration = readonly [name: string, declaration: FileDeclaration];

/** Declarations from a file come first, in its order. */
const byPosition = (list: readonly NamedDeclaration[]) =>
  list.toSorted(([, a], [, b]) => (a.position ?? Number.MAX_SAFE_INTEGER) - (b.position ?? Number.MAX_SAFE_INTEGER));

class GraphExporter {
  private readonly tensors: Names;
  private readonly names = new Map<OutletId, string>();
  private readonly nodes: Node[];

  constructor(
    private readonly model: Model,
    private readonly context: ExportContext,
    private readonly outside?: Outside,
  ) {
    this.tensors = new Names(outside?.has);
    this.nodes = model.order("all");
  }

  run(): Proto<"Graph"> {
    const { model } = this;
    const outputNames = this.nameTensors();
    const { constants, inputs, initializer, sparseInitializer } = this.sources();
    const graph = {
      name: model.name || undefined,
      node: [...constants, ...this.operations(), ...this.identities(outputNames)],
      initializer,
      sparseInitializer,
      input: inputs.map(([name, declaration]) => exportDeclaration(name, declaration)),
      output: model.outputs.map((port, index) => exportDeclaration(outputNames[index], this.declarationOf(port))),
      valueInfo: this.valueInfo(),
    };
    return withNotes(graph, model.notes?.annotations ? this.annotatedNotes(outputNames) : model.notes);
  }

  private annotatedNotes(outputNames: readonly string[]): Notes | undefined {
    const written = new Map<string | undefined, string>();
    for (const [outlet, name] of this.names) written.set(this.model.outlet(outlet).name, name);
    for (const [slot, { name }] of this.model.outputs.entries()) written.set(name, outputNames[slot]);
    const outer = (name: string) => (this.outside?.has(name) ? name : undefined);
    return withLiveAnnotations(this.model.notes, (name) => written.get(name) ?? outer(name));
  }

  private nameOf(outlet: OutletId | undefined): string {
    return (outlet && this.names.get(outlet)) ?? "";
  }

  /** Names the ports first, then each tensor whose own name is free, then the rest. Gives the name of each output. */
  private nameTensors(): string[] {
    const { model, names, tensors, outside } = this;
    const namePort = ({ name }: Port) => {
      if (outside) return tensors.fresh(name);
      if (tensors.claim(name)) return name;
      throw new InvalidModelError(
        name ? `two tensors have the public name ${quote(name)}` : "an input or output has no name",
      );
    };
    for (const node of this.nodes) {
      const slot = captureSlot(node.op);
      if (slot !== undefined) names.set(node.output(), (outside ?? NOTHING_OUTSIDE).captured[slot]);
    }
    for (const port of model.inputs) names.set(port.outlet, namePort(port));
    // The main graph may list a name twice. Each result of a body is a tensor of its own.
    const listed = new Map<string, OutletId>();
    const outputNames = model.outputs.map((port) => {
      const isInput = isStructural(model.node(port.outlet.node).op, "Input") && names.get(port.outlet) === port.name;
      const isKept = listed.get(port.name) === port.outlet ? !outside : isInput;
      const name = isKept ? port.name : namePort(port);
      listed.set(port.name, port.outlet);
      if (!names.has(port.outlet)) names.set(port.outlet, name);
      return name;
    });
    const clashing: [OutletId, string][] = [];
    for (const node of this.nodes) {
      for (const { id, name } of node.outputs) {
        if (names.has(id) || (name === undefined && !model.isRead(id) && !isStructural(node.op))) continue;
        if (name && tensors.claim(name)) names.set(id, name);
        else clashing.push([id, name || node.name || node.op.type]);
      }
    }
    for (const [id, stem] of clashing) names.set(id, tensors.fresh(stem));
    return outputNames;
  }

  private declarationOf({ type, notes, outlet }: Port): FileDeclaration {
    return { type: type ?? typeOfFact(this.model.fact(outlet)), notes };
  }

  private sources() {
    const { model, context, outside } = this;
    const inputs = model.inputs.map((port): NamedDeclaration => [this.nameOf(port.outlet), this.declarationOf(port)]);
    const constants: Proto<"Node">[] = [];
    const initializer: Proto<"Tensor">[] = [];
    const sparseInitializer: Proto<"SparseTensor">[] = [];
    const listed: NamedDeclaration[] = [];
    const ports = new Set(model.inputs.map(({ outlet }) => outlet.node));
    const isOld = context.root.irVersion < 4;
    for (const node of model.nodes.filter(({ op }) => isStructural(op))) {
      const stored: FileTensor | undefined = storedValue(node.op);
      const name = this.nameOf(node.output());
      const isPort = ports.has(node.id);
      if (!stored) {
        if (isPort || !isStructural(node.op, "Input") || !model.isRead(node.output())) continue;
        // A cut leaves behind inputs that only dead nodes read.
        inputs.push([name, { type: typeOfFact(node.outputs[0].fact) }]);
      } else if (!isPort && outside && (isOld || outside === NOTHING_OUTSIDE)) {
        const value: Attribute = { kind: stored.sparse ? "sparse_tensor" : "tensor", value: stored };
        const attribute = [exportAttribute(stored.sparse ? "sparse_value" : "value", value, () => ({}))];
        constants.push(this.standardNode({ opType: "Constant", output: [name], attribute }));
      } else {
        if (stored.sparse) sparseInitializer.push(exportSparse(stored, name));
        else initializer.push(exportTensor(stored, name));
        if (isOld && !isPort) listed.push([name, { ...stored.listed, type: typeOfWeight(stored) }]);
      }
    }
    for (const entry of byPosition(listed)) inputs.splice(entry[1].position ?? inputs.length, 0, entry);
    return { constants, inputs, initializer, sparseInitializer };
  }

  private standardNode(node: Proto<"Node">): Proto<"Node"> {
    const { opsets, root } = this.context;
    if (!opsets.has("")) opsets.set("", root.opsets.get("") ?? FALLBACK_OPSET);
    return node;
  }

  private operations(): Proto<"Node">[] {
    const nodes = this.nodes.filter(({ op }) => !isStructural(op));
    const taken = new Names();
    const keeps = nodes.map(({ name }) => name === "" || taken.claim(name));
    return nodes.map((node, index) => this.operation(node, keeps[index] ? node.name : taken.fresh(node.name)));
  }

  private operation(node: Node, name: string): Proto<"Node"> {
    const { domain, type, version, overload, attributes } = node.op;
    const { context } = this;
    if (version > 0 && !context.opsets.has(domain)) context.opsets.set(domain, version);
    const output = node.outputs.map(({ id }) => this.nameOf(id));
    const exportBody = (body: Model) =>
      new GraphExporter(body, context, {
        captured: node.captures.map((source) => this.nameOf(source)),
        // A node's own outputs do not exist yet while its body runs.
        has: (tensor) => this.tensors.has(tensor) && !output.includes(tensor),
      }).run();
    const proto = {
      name: name || undefined,
      opType: type,
      domain: domain || undefined,
      overload,
      input: node.inputs.map((source) => this.nameOf(source)),
      output,
      attribute: [...attributes].map(([key, attribute]) => exportAttribute(key, attribute, exportBody)),
    };
    return withNotes(proto, node.notes);
  }

  /** A tensor has one name, so each further public name needs a node. */
  private identities(outputNames: readonly string[]): Proto<"Node">[] {
    const sources = new Map(this.model.outputs.map(({ outlet }, index) => [outputNames[index], this.nameOf(outlet)]));
    return [...sources]
      .filter(([name, source]) => name !== source)
      .map(([name, source]) => this.standardNode({ opType: "Identity", input: [source], output: [name] }));
  }

  private valueInfo(): Proto<"ValueInfo">[] {
    const { model } = this;
    const entries: NamedDeclaration[] = [];
    for (const { id, name, declared } of this.nodes.flatMap((node) => node.outputs)) {
      const written = this.nameOf(id);
      // A port has its own declaration, which a renamed tensor's must not contradict.
      if (declared && written && (written === name || !model.isOutput(id))) entries.push([written, declared]);
    }
    const notes: FileNotes | undefined = model.notes;
    const used = new Set(notes?.strays && this.names.values());
    for (const stray of notes?.strays ?? []) if (!used.has(stray.name)) entries.push([stray.name, stray]);
    return byPosition(entries).map(([name, declaration]) => exportDeclaration(name, declaration));
  }
}

/** The type under which an initializer is listed as an input: the file's, while it is still true. */
function typeOfWeight({ weight, listed }: FileTensor) {
  const type = listed?.type;
  const fits =
    type?.shape?.length === weight.shape.length &&
    type.shape.every(({ value }, axis) => typeof value !== "number" || value === weight.shape[axis]);
  return type?.dtype === weight.dtype && (fits || !type.shape) ? type : typeOfFact(Fact.constant(weight));
}

const exportOpsets = ({ opsets }: ExportContext, blank: boolean | undefined): Proto<"OperatorSet">[] =>
  [...opsets].map(([domain, version]) => ({ domain: domain || (blank ? "" : undefined), version }));

function exportFunction({ name, domain, overload, attributes, body }: LocalFunction, root: Model): Proto<"Function"> {
  const context = { root, opsets: new Map(body.opsets) };
  const { node, input, output, valueInfo } = new GraphExporter(body, context, NOTHING_OUTSIDE).run();
  const exportBody = (graph: Model) => new GraphExporter(graph, context, NOTHING_OUTSIDE).run();
  const notes: FileNotes | undefined = body.notes;
  const proto = {
    name,
    domain: domain || undefined,
    overload,
    input: input?.map((info) => info.name ?? ""),
    output: output?.map((info) => info.name ?? ""),
    attribute: [...attributes.keys()].filter((key) => !attributes.get(key)),
    attributeProto: [...attributes].flatMap(([key, value]) => (value ? [exportAttribute(key, value, exportBody)] : [])),
    node,
    valueInfo,
    opsetImport: exportOpsets(context, notes?.blankOpsetDomain),
  };
  return withNotes(proto, notes);
}

export function exportModel(model: Model): Proto<"Model"> {
  const { producerName, producerVersion, domain, modelVersion, unimported }: FileProperties = model.properties;
  const notes: FileNotes | undefined = model.properties.notes;
  const context = { root: model, opsets: new Map(model.opsets) };
  const proto = {
    irVersion: model.irVersion,
    producerName,
    producerVersion,
    domain,
    modelVersion,
    graph: new GraphExporter(model, context).run(),
    functions: model.functions.map((local) => exportFunction(local, model)),
    opsetImport: exportOpsets(context, notes?.blankOpsetDomain).filter(
      ({ domain }) => !domain || !unimported?.includes(domain),
    ),
  };
  return withNotes(proto, withLiveTraining(notes, proto.graph));
}
