/**
 * Makes the batch of a model dynamic. For any number of rows, the new model gives each row what the old one gave it.
 * `follow.ts` takes the batch through the graph.
 */

import { inlineDecidedIf } from "../../../passes/control/decided.ts";
import { dropUnusedFunctions } from "../../../passes/control/imports.ts";
import { declareOutputs } from "../../../passes/declarations.ts";
import { rewrite } from "../../../passes/optimize.ts";
import { AxisMaps } from "../../analysis/axis-maps.ts";
import { analyseForRewriting, setSymbols } from "../../analysis/index.ts";
import * as D from "../../dims/index.ts";
import { InputError, quote, UnsupportedError } from "../../errors.ts";
import { dimName, typeOfFact } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import { type Model, type Port, requireModel } from "../../graph/model.ts";
import { allGraphs, graphsOf, isOp } from "../../graph/op.ts";
import { ifDetermined } from "../../ops/context.ts";
import { checkOptions } from "../../options.ts";
import { missingInputs } from "../../verify/inputs.ts";
import { chooseSizes } from "../../verify/sizes.ts";
import { rename } from "../edit/rename.ts";
import { placeOutputs } from "./bodies.ts";
import { type BatchPorts, checkRows } from "./check.ts";
import { hasEqualRows } from "./equal-rows.ts";
import { followBatch } from "./follow.ts";
import { BatchedGraph } from "./graph.ts";
import { type BatchAxes, findBatchAxes } from "./inputs.ts";
import { aroundBatch, isAlone, leading, type Placement, placementsAfter } from "./placement.ts";

export interface DynamicBatchOptions {
  /** By the name of an input: the axis that has the batch, or `null` if all rows share the input. Others are found. */
  readonly axes?: BatchAxes;
}

export interface DynamicBatchReport {
  /** The number of rows that was baked in. */
  readonly baked: number;
  /** By name, the axis that has the batch, or `null` for a value that all rows share. Inputs with defaults are left out. */
  readonly inputs: BatchAxes;
  readonly outputs: BatchAxes;
  /** Why the result could not be checked by running rows apart and together. Undefined if it passed that check. */
  readonly unchecked?: string;
}

const ADVICE =
  "cut the model before that node with --outputs; or if the batch is on another axis, say so with --batch-axis INPUT=AXIS";

const FIRST: Placement = { axis: 0, outer: 1, inner: 1 };

/** Fixes each batch axis that the file leaves open at the least size at which the model runs. Gives that size. */
function bake(model: Model, ports: readonly Port[], dims: readonly D.Dim[]): number {
  const fixed = new Set(dims.filter((dim) => typeof dim === "number"));
  if (fixed.size > 1 || fixed.has(0)) {
    const sizes = ports.map(({ name }, index) => `${D.format(dims[index])} in ${quote(name)}`);
    throw new InputError(`the batch axes must have one size, above 0, but have ${sizes.join(", ")}`);
  }
  const symbols = dims.flatMap(D.symbolsOf);
  const size = [...fixed][0] ?? chooseSizes(model, new Map(), () => 1).get(symbols[0].key) ?? 1;
  if (symbols.length > 0) setSymbols(model, new Map(symbols.map(({ name }) => [name, size])));
  return size;
}

/** Only the branch that is taken at the baked size has to work, and the other may not even have the batch. */
function inlineDecidedIfs(model: Model): void {
  const isDecided = (graph: Model) =>
    graph.contradiction !== undefined ||
    graph.nodes.some((node) => isOp(node.op, "If") && graph.fact(node.input()).constant);
  if (!graphsOf(model).some(isDecided)) return;
  rewrite(model, [{ name: "inline", rules: [inlineDecidedIf] }]);
  model.analyse();
}

/** Where a caller expects the batch in an output: on an axis of its own, or else in front. */
function outputPlacement(graph: BatchedGraph, outlet: OutletId): Placement | undefined {
  const { baked } = graph.batching;
  const from = graph.placements.get(outlet);
  const { shape } = graph.fact(outlet);
  if (!shape) return from;
  if (!from) {
    const isTiled =
      shape[0] === baked &&
      (baked === 1 ? shape.length > 1 : ifDetermined(() => hasEqualRows(graph, outlet, shape, FIRST)));
    return isTiled ? FIRST : undefined;
  }
  if (baked > 1 || isAlone(from)) return from;
  const near = placementsAfter(aroundBatch(shape, from)[0], shape, 1).find(isAlone);
  return shape[0] === 1 ? FIRST : (near ?? leading(shape, Math.max(shape.indexOf(1), 0)));
}

/** Changes the model in place, and gives the placement in each output. */
function repair(model: Model, name: string, { baked, inputs }: Omit<BatchPorts, "outputs">): BatchPorts["outputs"] {
  // A repair reads a size from any tensor that has it, so two sizes may count as one only if they are proved equal.
  analyseForRewriting(model);
  const graph = new BatchedGraph(model, { root: model, baked, rows: D.symbol(name), maps: new AxisMaps(model) });
  model.inputs = model.inputs.map((port) => {
    const axis = inputs.get(port.name);
    if (axis === undefined) return port;
    graph.placements.set(port.outlet, { ...FIRST, axis, isSure: true });
    return port.type?.shape ? port : { ...port, type: typeOfFact(model.fact(port.outlet)) };
  });
  const functions = model.functions;
  let outputs: BatchPorts["outputs"] = [];
  try {
    followBatch(graph, () => {
      outputs = model.outputs.map(({ outlet }) => outputPlacement(graph, outlet));
      placeOutputs(graph, outputs);
    });
  } catch (error) {
    if (!(error instanceof UnsupportedError)) throw error;
    throw new UnsupportedError(`the batch cannot be made dynamic: ${error.message}\n  ${ADVICE}`, error.fault);
  }
  if (model.functions !== functions) dropUnusedFunctions(model, []);
  declareOutputs(model.analyse());
  return outputs;
}

/** The model as it is, but for the name of its batch axes. Undefined unless the file leaves all of them open. */
function onlyRenamed(source: Model, dims: readonly D.Dim[], name: string): Model | undefined {
  const symbols = dims.map(D.asSymbol);
  if (!symbols.every((symbol) => symbol !== undefined)) return undefined;
  return rename(source, new Map(symbols.map((symbol) => [symbol.name, name]))).analyse();
}

/**
 * Whether a run on a few rows can show that a model takes any number. It cannot for a branch that it does not take, nor
 * where the size of an output stops growing with the batch, as after a Slice of the first 8 rows.
 */
function isShownByRunning(model: Model, name: string, { outputs }: BatchPorts): boolean {
  const grows = ({ outlet }: Port, slot: number) => {
    const size = model.fact(outlet).shape?.[outputs[slot]?.axis ?? -1];
    return size === undefined || D.exactDiv(size, D.symbol(name)) !== undefined;
  };
  const graphs = allGraphs(model);
  return model.outputs.every(grows) && !graphs.some(({ nodes }) => nodes.some(({ op }) => isOp(op, "If")));
}

/** A model that takes any number of rows, along axes called `name`. The argument stays as it was. */
export async function withDynamicBatch(
  source: Model,
  name: string,
  options: DynamicBatchOptions = {},
): Promise<{ model: Model; report: DynamicBatchReport }> {
  checkOptions("withDynamicBatch", options, { axes: "object" });
  if (typeof name !== "string" || dimName({ value: name }) === undefined || !Number.isNaN(Number(name))) {
    throw new InputError(`the batch axis needs a name, such as "batch", and ${quote(String(name))} is none`);
  }
  const baked = requireModel(source).clone().analyse();
  const axes = findBatchAxes(baked, options.axes ?? {});
  const dims = [...axes].map(([{ outlet }, axis]) => baked.fact(outlet).shape?.[axis] ?? 1);
  const size = bake(baked, [...axes.keys()], dims);
  baked.analyse();
  const clash = baked.inputs.find(({ outlet }) =>
    Fact.symbolsOf(baked.fact(outlet)).some((symbol) => symbol.name === name),
  );
  if (clash)
    throw new InputError(`the input ${quote(clash.name)} has another axis called ${quote(name)}: choose a new name`);
  inlineDecidedIfs(baked);

  const inputs = new Map([...axes].map(([port, axis]) => [port.name, axis]));
  const repaired = baked.clone();
  const ports = { baked: size, inputs, outputs: repair(repaired, name, { baked: size, inputs }) };
  // A model that takes any batch already is left as its author wrote it.
  const untouched = size === 1 ? onlyRenamed(source, dims, name) : undefined;
  const wasDynamic =
    untouched &&
    isShownByRunning(untouched, name, ports) &&
    (await checkRows(baked, untouched, ports)).status === "same";
  const check = wasDynamic ? undefined : await checkRows(baked, repaired, ports);
  if (check?.status === "different") {
    throw new UnsupportedError(`the batch cannot be made dynamic: run apart and together, ${check.reason}`);
  }
  const report = {
    baked: size,
    inputs: Object.fromEntries(
      missingInputs(baked, new Map()).map((port) => [port.name, inputs.get(port.name) ?? null]),
    ),
    outputs: Object.fromEntries(baked.outputs.map((port, slot) => [port.name, ports.outputs[slot]?.axis ?? null])),
    unchecked: check?.status === "skipped" ? check.reason : undefined,
  };
  return { model: wasDynamic ? untouched : repaired, report };
}
