/** What the viewer's page can ask about a model, and the answers. All of it is plain JSON. */

/** Unique within one model, bodies included. It is the same each time that the model is opened with the same options. */
export type NodeId = string;

/** The id of the node that gives a tensor, and the slot of that output. */
export type TensorId = `${NodeId}:${number}`;

/** A number, or an expression over the model's symbols as `D.parse` reads it. */
export type Size = number | string;

/** What is known of a value. An absent field is unknown. */
export interface FactData {
  readonly kind?: "tensor" | "sequence" | "optional" | "map";
  /** A tensor's element type, or a map's key type. */
  readonly dtype?: string;
  /** A size that is unknown, or that data decides, is null. */
  readonly shape?: readonly (Size | null)[];
  /** The contents of a small tensor that is computed from sizes, such as the output of a Shape. */
  readonly values?: readonly (Size | null)[];
  /** No input changes the contents. */
  readonly isConstant?: true;
  /** What holds for each item of a sequence, the value of an optional, or the values of a map. */
  readonly element?: FactData;
}

export interface TensorData {
  readonly id: TensorId;
  readonly name: string;
  readonly fact: FactData;
}

/** A count that follows from the sizes. */
export interface FigureData {
  readonly value: Size;
  /** A part that is unknown, or that data decides, has been left out. */
  readonly isLowerBound?: true;
}

export interface AttributeData {
  readonly name: string;
  /** The value as text, shortened if it is long. */
  readonly text: string;
}

export interface NodeData {
  readonly id: NodeId;
  /** The node's name, or that of its first tensor if it has none. Names need not be unique. */
  readonly name: string;
  /** As in "Conv" or "com.microsoft.Gelu". */
  readonly op: string;
  /**
   * `input`: an input of its graph. `weight`: an initializer or a Constant node. `capture`: in a body, a tensor of the
   * graph around it. `unreadable`: it stands in for a part of the file that could not be read.
   */
  readonly role: "op" | "input" | "weight" | "capture" | "unreadable";
  /** The kind of work that its op does, such as "product", "window", "activation" or "layout". */
  readonly family?: string;
  /** The modules that it lies in, outermost first, where the exporter has noted them: ["model", "model.layers.0"]. */
  readonly scope?: readonly string[];
  /** Tensors of the same graph, in the op's order. An omitted optional input is null. */
  readonly inputs: readonly (TensorId | null)[];
  /** What the op's specification calls each of the inputs, where tgc knows the op. */
  readonly inputNames?: readonly string[];
  /** Tensors of the same graph that its bodies read. */
  readonly captures?: readonly TensorId[];
  /** For a `capture`, or an `input` of a function: the tensor of the graph around it that it stands for. */
  readonly outer?: TensorId;
  readonly outputs: readonly TensorData[];
  readonly attributes: readonly AttributeData[];
  /** The bodies of an If, a Loop or a Scan, or the body of the function that it calls, with the facts of this call. */
  readonly bodies?: readonly GraphData[];
  /** Arithmetic, with that of its bodies. Absent where it is 0. */
  readonly flops?: FigureData;
  /** The bytes of its outputs. */
  readonly bytes?: FigureData;
  /** The `weight` question can be asked of it. So it can of an input that has a default. */
  readonly hasWeight?: true;
  /** The values of a weight of a few elements, as text. A saved page has only those that decide shapes. */
  readonly preview?: string;
  /** How it contradicts its inputs. */
  readonly fault?: string;
  /** Remarks for the reader: its doc string, why tgc cannot run it, or why its function cannot be opened. */
  readonly notes?: readonly string[];
}

export interface GraphData {
  /** The model's own name, the attribute that holds a body, or the name of a function. */
  readonly name: string;
  /** Each comes after those that it reads. */
  readonly nodes: readonly NodeData[];
  readonly outputs: readonly { readonly name: string; readonly tensor: TensorId }[];
}

export interface ModelData {
  /** The file's name, without its folder. */
  readonly file: string;
  readonly graph: GraphData;
  /** The symbols of the inputs' sizes, each with a value to start from. */
  readonly symbols: readonly { readonly name: string; readonly usual: number }[];
  /** Rows for an overview: the producer, opsets, metadata and so on. */
  readonly properties: readonly { readonly name: string; readonly text: string }[];
  readonly parameters: number;
  readonly weightBytes: number;
  readonly flops: FigureData;
  /** The most bytes of activations that are alive at once. */
  readonly peakBytes: FigureData;
  readonly faults: readonly { readonly message: string; readonly node?: NodeId }[];
  /** The data files that the model names and that were not found. Its graph is whole without them. */
  readonly missingFiles: readonly string[];
}

export interface FindingData {
  readonly rule: string;
  readonly severity: string;
  readonly message: string;
  readonly fix: string;
  readonly node?: NodeId;
}

/** Nodes that run as one kernel, or one node that the interpreter runs. Views and what follows from the sizes are in none. */
export interface KernelData {
  /** As in "matmul", "attention" or "interpret". */
  readonly kind: string;
  readonly nodes: readonly NodeId[];
}

export interface Timing {
  readonly engine: string;
  /** The median time of a run. */
  readonly milliseconds: number;
  readonly kernels: readonly (KernelData & { readonly milliseconds: number })[];
}

export interface Optimized {
  readonly model: ModelData;
  /** The nodes of the original that are gone, each with the rule that took it. */
  readonly removed: readonly { readonly node: NodeId; readonly rule: string }[];
  /** The nodes of the optimised model that are new, each with the rule that made it. */
  readonly added: readonly { readonly node: NodeId; readonly rule: string }[];
  /** The nodes that both have. */
  readonly kept: readonly (readonly [before: NodeId, after: NodeId])[];
  /** Each rule that applied, the most frequent first. */
  readonly rules: readonly { readonly name: string; readonly count: number }[];
}

export interface WeightData {
  readonly elements: number;
  /** The first elements, as text. */
  readonly first: readonly string[];
  readonly zeros: number;
  /** NaNs and infinities, which `range` leaves out. */
  readonly nonFinite: number;
  /** Absent for text, and where no element is finite. */
  readonly range?: {
    readonly min: number;
    readonly max: number;
    readonly mean: number;
    readonly deviation: number;
    /** The counts of equal bins from `min` to `max`. */
    readonly histogram: readonly number[];
  };
}

/** One property that differs. A side is absent where that model lacks the property. */
export interface ChangeData {
  readonly what: string;
  readonly before?: string;
  readonly after?: string;
}

export interface DiffData {
  /** Whether nothing differs but for names that no caller can see. */
  readonly same: boolean;
  readonly second: ModelData;
  /** Of the model as a whole: its interface, opsets, metadata and functions. */
  readonly changes: readonly ChangeData[];
  /** Nodes and weights. `before` is of the first model, and `after` of the second. */
  readonly nodes: readonly {
    readonly status: "added" | "removed" | "changed";
    readonly before?: NodeId;
    readonly after?: NodeId;
    readonly changes: readonly ChangeData[];
  }[];
  /** The nodes that both have, changed or not. */
  readonly kept: readonly (readonly [before: NodeId, after: NodeId])[];
}

/** The models that a node's id may belong to. */
export type Side = "first" | "optimized" | "second";

/** Each question with its arguments and its answer. Only `graph` is sure to be quick. */
export interface Questions {
  graph(args: Record<string, never>): { readonly model: ModelData; readonly secondFile?: string };
  findings(args: Record<string, never>): readonly FindingData[];
  kernels(args: Record<string, never>): readonly KernelData[];
  optimized(args: Record<string, never>): Optimized;
  /** A symbol that is left out has its usual value. */
  timing(args: { readonly sizes: Readonly<Record<string, number>> }): Timing;
  weight(args: { readonly side: Side; readonly node: NodeId }): WeightData;
  /** Only where `graph` gives a `secondFile`. */
  diff(args: Record<string, never>): DiffData;
}

export type Question = keyof Questions;
export type Arguments<Q extends Question> = Parameters<Questions[Q]>[0];
export type Answer<Q extends Question> = ReturnType<Questions[Q]>;

/** An answer on its way to the page, or why there is none. */
export type Reply<T> = { readonly answer: T } | { readonly error: string };

/** The questions whose answers a saved page holds. */
export const RECORDED = ["graph", "findings", "kernels", "optimized", "diff"] as const satisfies readonly Question[];

/** What a page carries beside its script: each is JSON, in the element whose id is `tgc-` and its name. */
export interface Embedded {
  /** A page with neither field waits for files. */
  readonly source: {
    readonly isServed?: true;
    readonly recorded?: Readonly<Partial<Record<Question, Reply<unknown>>>>;
  };
  /** The script of the layout worker. */
  readonly layout: string;
  /** The script of the worker for dropped files, compressed with gzip, in base64. */
  readonly inspector: string;
}

/** The page's connection to a model. A promise that it rejects has an `Error` whose message is fit to show. */
export interface Source {
  ask<Q extends Question>(question: Q, args: Arguments<Q>): Promise<Answer<Q>>;
  /** The optimised model, followed by its data file if it has one. */
  download(): Promise<File[]>;
  /** Why this source can never answer something, if it cannot. A saved page has no weights, say. */
  lacks(question: Question | "download"): string | undefined;
}
