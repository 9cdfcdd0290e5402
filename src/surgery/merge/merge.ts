/** Joins two models, so that outputs of the first feed inputs of the second. */
import { host } from "#host";
import { declareOutputs } from "../../../passes/declarations.ts";
import { leastIrVersion } from "../../../passes/upgrade/ir-version.ts";
import { withOpsets } from "../../../passes/upgrade/with-opset.ts";
import { analyseForRewriting } from "../../analysis/index.ts";
import { InputError, InvalidModelError, quote, UnsupportedError } from "../../errors.ts";
import { joinBytes } from "../../formats/bytes.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import { within } from "../../formats/within.ts";
import type { Notes } from "../../graph/declared.ts";
import type { OutletId } from "../../graph/ids.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { allGraphs } from "../../graph/op.ts";
import { checkOptions } from "../../options.ts";
import { listNames } from "../../suggest.ts";
import { deepCopy, renameTensors } from "../edit/names.ts";
import { isStreamed } from "../stream/manifest.ts";
import { settleAxes, settleFunctions, settleNodes, settleTensors } from "./clashes.ts";
import { type Connection, fitJoints, guarded, type JointEnds, jointsOf } from "./joints.ts";

export interface MergeOptions {
  /** For outputs of the first model, the inputs of the second that they feed. Only pairs can name an output twice. */
  readonly connect: Readonly<Record<string, string>> | Iterable<Connection>;
  /** The connected outputs stay outputs. */
  readonly keepOutputs?: boolean;
}

export interface Merged {
  readonly model: Model;
  /** What became of inputs, outputs, axes and opsets, where that is not as in the two models. */
  readonly notes: string[];
}

type Pair = readonly [first: Model, second: Model];

const SIDES = ["the first model", "the second model"];

function connectionsOf({ connect = [] }: Partial<MergeOptions>, [a, b]: Pair): Connection[] {
  const pairs: unknown[] = Symbol.iterator in connect ? [...connect] : Object.entries(connect);
  const isPair = (pair: unknown): pair is Connection =>
    Array.isArray(pair) && pair.length === 2 && pair.every((name) => typeof name === "string");
  if (pairs.length > 0 && pairs.every(isPair)) return pairs;
  const [outputs, inputs] = [a.outputs, b.inputs].map((ports) => listNames(ports.map(({ name }) => name)));
  throw new InputError(`connect an output of the first model (${outputs}) to an input of the second (${inputs})`);
}

/** Analysed copies of the models in these opsets. */
function inOpsets(models: Pair, opsets: ReadonlyMap<string, number>): Pair {
  const [a, b] = models.map((model, side) =>
    within(
      () => SIDES[side],
      () => {
        const imports = allGraphs(model).flatMap((graph) => [...graph.opsets]);
        const moved = imports.filter(([domain, version]) => version !== (opsets.get(domain) ?? version));
        const changes = new Map(moved.map(([domain]) => [domain, opsets.get(domain) as number]));
        const copy = deepCopy(changes.size > 0 ? withOpsets(model, changes, Infinity) : model);
        analyseForRewriting(copy);
        return copy;
      },
    ),
  );
  return [a, b];
}

/** Each domain takes the newer of its opsets. If the older model cannot go up, the other goes down. */
function inCommonOpsets(models: Pair, notes: string[]): Pair {
  const newest = new Map<string, number>();
  for (const [domain, version] of models.flatMap(allGraphs).flatMap(({ opsets }) => [...opsets])) {
    newest.set(domain, Math.max(version, newest.get(domain) ?? 0));
  }
  const standard = models.flatMap(({ opsets }) => opsets.get("") ?? []);
  let copies: Pair;
  try {
    copies = inOpsets(models, newest);
  } catch (error) {
    if (!(error instanceof UnsupportedError) || new Set(standard).size < 2) throw error;
    try {
      copies = inOpsets(models, newest.set("", Math.min(...standard)));
    } catch (second) {
      throw second instanceof UnsupportedError ? error : second;
    }
  }
  for (const [side, { opsets }] of models.entries()) {
    for (const [domain, version] of opsets) {
      const now = copies[side].opsets.get(domain) ?? version;
      if (now !== version)
        notes.push(`${SIDES[side]} went from opset ${version} to ${now}${domain && ` of ${quote(domain)}`}`);
    }
  }
  return copies;
}

/** Adds the nodes and ports of `b` to `a`. `places` has the value in `a` of each input that `b` no longer has. */
function graft(a: Model, b: Model, places: Map<OutletId, OutletId>): void {
  const place = (outlet: OutletId) => places.get(outlet) as OutletId;
  for (const node of b.order("all")) {
    if (places.has(node.outputs[0]?.id)) continue;
    const names = node.outputs.map(({ name }) => name);
    const inputs = node.inputs.map((source) => source && place(source));
    const twin = a.addNode(node.name, node.op, inputs, names).takeKnowledge(node);
    a.setCaptures(twin, node.captures.map(place));
    for (const { id } of node.outputs) places.set(id, twin.output(id.slot));
  }
  a.inputs = [...a.inputs, ...b.inputs.map((port) => ({ ...port, outlet: place(port.outlet) }))];
  a.outputs = [...a.outputs, ...b.outputs.map((port) => ({ ...port, outlet: place(port.outlet) }))];
  a.functions = [...a.functions, ...b.functions];
  for (const [domain, version] of b.opsets) a.opsets.set(domain, version);
}

/** Protobuf reads two encoded messages, one after the other, as one that has the entries of both. */
function joinedNotes(first: Notes | undefined, second: Notes | undefined, notes: string[]): Notes | undefined {
  if (!first || !second) return first ?? second;
  const own = new Map(first.metadata);
  const lost = second.metadata?.filter(([key, value]) => (own.get(key) ?? value) !== value).map(([key]) => key) ?? [];
  if (lost.length > 0) notes.push(`both models have the metadata ${listNames(lost)}; the first one's is kept`);
  const both = <T>(a: readonly T[] | undefined, b: readonly T[] | undefined) => (a && b ? [...a, ...b] : (a ?? b));
  return {
    ...first,
    doc: [...new Set([first.doc, second.doc])].filter(Boolean).join("\n\n") || undefined,
    metadata: both(
      first.metadata,
      second.metadata?.filter(([key]) => !own.has(key)),
    ),
    annotations: both(first.annotations, second.annotations),
    unread: first.unread && second.unread ? joinBytes([first.unread, second.unread]) : (first.unread ?? second.unread),
  };
}

/** Saving must know every file that the weights lie in, so as to leave it alone. */
function joinedProperties(first: FileProperties, second: FileProperties, notes: string[]): FileProperties {
  const origins = [first.origin, second.origin].filter((origin) => origin !== undefined);
  const dataFiles = [...new Set(origins.flatMap((origin) => origin.dataFiles))];
  // Both models may have one location, such as "model.onnx.data", in different folders.
  const openFiles = new Map(
    origins.flatMap(({ path, openFiles }) =>
      [...openFiles].map(([name, file]) => [host.beside(path, name), file] as const),
    ),
  );
  return {
    ...first,
    notes: joinedNotes(first.notes, second.notes, notes),
    unimported: undefined,
    hadExternalData: first.hadExternalData || second.hadExternalData,
    origin: origins[0] && { ...origins[0], dataFiles, openFiles },
  };
}

/** Takes the ports of the joints away, and gives the value in `a` for each such input of `b`. */
function openJoints(a: Model, b: Model, joints: readonly JointEnds[], keepOutputs: boolean, notes: string[]) {
  const places = new Map(joints.map((ends) => [ends.input.outlet, guarded(a, ends, notes)]));
  b.inputs = b.inputs.filter(({ outlet }) => !places.has(outlet));
  const connected = new Set(joints.flatMap(({ joint }) => (joint.isShared || keepOutputs ? [] : [joint.source])));
  for (const { name, outlet, type, notes } of a.outputs) {
    if (connected.has(name)) a.outlet(outlet).declared ??= { type, notes };
  }
  a.outputs = a.outputs.filter(({ name }) => !connected.has(name));
  const shared = joints.flatMap(({ joint }) => (joint.isShared ? [joint.input] : []));
  if (shared.length > 0) notes.push(`both models read the input${shared.length > 1 ? "s" : ""} ${listNames(shared)}`);
  return places;
}

/** One model that runs `first`, and then `second` on its results. The arguments stay as they were. */
export function merge(first: Model, second: Model, options: MergeOptions): Merged {
  checkOptions("merge", options ?? {}, { connect: "object", keepOutputs: "boolean" });
  const models = [requireModel(first), requireModel(second)] as const;
  const wanted = jointsOf(first, second, connectionsOf(options ?? {}, models));
  const trained = models.findIndex(({ properties }) => properties.notes?.training);
  if (trained >= 0) throw new UnsupportedError(`${SIDES[trained]} has training steps; export it for inference`);
  // Two streams would share their states, which have the same names, and the stated delays would no longer hold.
  const streamed = models.findIndex(isStreamed);
  if (streamed >= 0) {
    throw new UnsupportedError(`${SIDES[streamed]} takes chunks; merge the original models, and stream the result`);
  }
  const notes: string[] = [];
  const [a, b] = inCommonOpsets(models, notes);
  const joints = fitJoints(a, b, wanted, notes);
  try {
    settleAxes(a, b, joints, notes);
    const places = openJoints(a, b, joints, options.keepOutputs ?? false, notes);
    settleTensors(a, b, notes);
    settleNodes(a, b);
    settleFunctions(b, a);
    settleFunctions(a, b);
    // What the second model notes of a connected input now concerns the value that feeds it.
    const fed = [...places].filter(([input]) => !b.isOutput(input));
    renameTensors(b, new Map(fed.map(([input, value]) => [b.outlet(input).name ?? "", a.outlet(value).name ?? ""])));
    graft(a, b, places);
    analyseForRewriting(a);
  } catch (error) {
    if (!(error instanceof InvalidModelError)) throw error;
    const message = `the second model cannot run on what the first gives it\n${joints.join("\n")}\n${error.message}`;
    throw new InputError(message, { cause: error });
  }
  declareOutputs(a);
  a.notes = joinedNotes(a.notes, b.notes, notes);
  a.properties = joinedProperties(a.properties, b.properties, notes);
  a.irVersion = Math.max(a.irVersion, b.irVersion, leastIrVersion(a));
  return { model: a, notes };
}
