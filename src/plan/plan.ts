/** A plan: what a graph computes, as a list of calls over buffers. It is data, and knows no device. */
import type { Dim } from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Weight } from "../tensor/weight.ts";
import type { PlanBuffer, View } from "./buffers.ts";
import type { Capacity } from "./caches.ts";
import type { Guard } from "./guards.ts";
import type { KernelWork } from "./kernel-calls.ts";

/** Names a host value: one that JavaScript holds, such as an input, an output or a sequence. */
export type ValueId = number;

/** A node of the graph, for messages and the profile. */
export interface Origin {
  readonly name: string;
  readonly op: string;
  /** The user's node that it stands for, as a message names it. */
  readonly described: string;
}

/** Work for a backend's device, with the nodes that it comes from. */
export interface DeviceCall {
  readonly kind: string;
  readonly nodes: readonly Origin[];
}

export type KernelCall = KernelWork & DeviceCall;

/** A copy between a host value and a view. The view of a download is row-major, unless it is a cache's. */
export interface Transfer {
  readonly kind: "upload" | "download";
  readonly value: ValueId;
  readonly view: View;
  /**
   * For the past or the present of a cache: the position of the past among the inputs, and the axis that grows. The
   * upload comes before any call that touches the buffer, and the download after them all.
   */
  readonly cache?: { readonly input: number; readonly axis: number };
}

/** Makes a tensor that no input's elements change: a weight, or numbers that follow from the sizes. */
export interface KnownCall {
  readonly kind: "known";
  readonly value: ValueId;
  readonly dtype: DType;
  readonly shape: readonly Dim[];
  readonly contents: Weight | readonly Dim[];
}

/** Makes a key for a `random` call: two int32 words, which are new on each run. */
export interface KeyCall {
  readonly kind: "key";
  readonly nodes: readonly Origin[];
  readonly value: ValueId;
}

/** The plan of a body. Its inputs are the body's own, and then these of the node's captures. */
export interface BodyPlan {
  readonly plan: Plan;
  readonly captures: readonly number[];
}

/** Runs one node in JavaScript, on host values. A `branch` is an If, and a `loop` a Loop or a Scan. */
export interface NodeCall {
  readonly kind: "interpret" | "branch" | "loop";
  readonly nodes: readonly Origin[];
  /** A graph whose last node is the one to run. */
  readonly graph: Model;
  /** The node's inputs, and then its captures. */
  readonly inputs: readonly (ValueId | undefined)[];
  readonly outputs: readonly ValueId[];
  /** The results depend on nothing but the sizes, so they are kept from one run to the next. */
  readonly dependsOnSizesOnly: boolean;
  /** For `interpret`: why no kernel does the work. */
  readonly reason?: string;
  /** The reason is only that this backend lacks a kernel, so another backend may do better than the interpreter. */
  readonly lacksKernel?: boolean;
  /** For each of the node's bodies. It is absent where only a run can tell which variant of the body to lower. */
  readonly bodies: readonly (BodyPlan | undefined)[];
}

export const nodeOf = ({ graph }: NodeCall): Node => graph.node(graph.nextId - 1);

/** A call that needs no kernel. */
export type HostCall = Transfer | KnownCall | KeyCall | NodeCall;

const HOST_KINDS: readonly string[] = ["upload", "download", "known", "key", "interpret", "branch", "loop"];

export const isHostCall = (call: HostCall | DeviceCall): call is HostCall => HOST_KINDS.includes(call.kind);

/** A lone symbol whose value is read off a host tensor: the size of an axis, or an element by its row-major position. */
export type MeasuredSymbol = { readonly symbol: Dim; readonly value: ValueId } & (
  | { readonly axis: number }
  | { readonly element: number }
);

/** A lone symbol that stands for a dim, whose own symbols are bound before it. */
export interface DerivedSymbol {
  readonly symbol: Dim;
  readonly equals: Dim;
}

export type SymbolSource = MeasuredSymbol | DerivedSymbol;

export const isMeasured = (source: SymbolSource): source is MeasuredSymbol => "value" in source;

/**
 * Room for the results of a loop whose turns cannot be counted beforehand. If the loop uses all of it, its segment runs
 * again with a greater scale.
 */
export interface Room {
  /** A lone symbol, which is 1 at first. */
  readonly scale: Dim;
  /** The turns that there is room for. */
  readonly capacity: Dim;
  /** An int64 that the segment downloads, and that the next binds: the turns that have run. */
  readonly used: ValueId;
}

/** Calls whose sizes are all known when the first begins. A size that depends on data ends a segment. */
export interface Segment<Call extends DeviceCall> {
  /** The symbols that get their values just before this segment. */
  readonly binds: readonly SymbolSource[];
  /** A run that breaks one is refused. The kernels rely on them to stay in bounds. */
  readonly guards: readonly Guard[];
  readonly calls: readonly (Call | HostCall)[];
  readonly room?: Room;
}

export interface PlanInput {
  readonly value: ValueId;
  readonly fact: Fact;
}

/** Where each constant buffer's contents come from: a weight, or the calls that write it at load. */
export type ConstantTable<Call extends DeviceCall> = ReadonlyMap<PlanBuffer, Weight | readonly Call[]>;

/** The form of a plan. A backend may keep it, with calls of its own in place of the kernel calls. */
export interface Outline<Call extends DeviceCall = DeviceCall> {
  /** By the model's inputs. One that the caller leaves out is absent. */
  readonly inputs: readonly (PlanInput | undefined)[];
  readonly outputs: readonly ValueId[];
  /** The plan is only for inputs that fit its facts and meet these. Other inputs need another variant. */
  readonly conditions: readonly Guard[];
  /**
   * The plan also assumes something of the inputs' values, and a run fails where that is false. Such a run is repeated
   * with the variant that assumes nothing.
   */
  readonly isSpeculative?: boolean;
  /** It is the plan of a body. Its results stay within the run, so they may share memory with its inputs. */
  readonly isBody?: boolean;
  /** Symbols that get their values with those of the first segment. */
  readonly capacities?: readonly Capacity[];
  readonly constants: ConstantTable<Call>;
  readonly segments: readonly Segment<Call>[];
}

export type Plan = Outline<KernelCall>;

export const callsOf = <Call extends DeviceCall>({ segments }: Pick<Outline<Call>, "segments">): (Call | HostCall)[] =>
  segments.flatMap(({ calls }) => calls);
