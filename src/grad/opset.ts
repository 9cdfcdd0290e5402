/** Restates standard ops in another opset, so that the forward and the backward nodes share one. */
import { Analysis, applicationOf } from "../analysis/analysis.ts";
import type { Builder } from "../analysis/builder.ts";
import { UnsupportedError } from "../errors.ts";
import { InletId, type OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { type Attribute, bodiesOf, isStructural, type Op } from "../graph/op.ts";
import { ifDetermined, known, OpContext } from "../ops/context.ts";
import { softmaxAxes } from "../ops/reduce/softmax.ts";
import { createOp, signatureOf } from "../ops/registry.ts";
import { inputNamed } from "../ops/signature.ts";
import { makeOp } from "../ops/spell.ts";
import { Tensor } from "../tensor/tensor.ts";

/** Gradients are written in this opset or a later one. It has the scatters that add, and axes as inputs. */
const LEAST_OPSET = 18;

/** The opsets in which an op changed by more than an attribute turning into an input, and that `adapt` cannot bridge. */
const BREAKS = new Map([
  ["DFT", 20],
  ["GridSample", 20],
  ["GroupNormalization", 21],
  ["Scan", 9],
]);

/** A Cast has these for the 8-bit floats alone, which its signature admits in the same opsets. */
const FLOAT8_ATTRIBUTES = ["saturate", "round_mode"];

interface Form {
  readonly op: Op;
  readonly inputs: readonly (OutletId | undefined)[];
}

interface Draft {
  type: string;
  readonly attributes: Map<string, Attribute>;
  readonly inputs: (OutletId | undefined)[];
}

function refuse(node: Node, version: number): never {
  throw new UnsupportedError(
    `gradients are written in opset ${version}, in which tgc cannot restate ${node} of opset ${node.op.version}; ` +
      `export the model at opset ${LEAST_OPSET} or later`,
  );
}

/** Before opset 11, the nearest entry was found by rounding down when enlarging, and up when shrinking. */
function adaptFirstResize(op: OpContext, draft: Draft): boolean {
  const scales = ifDetermined(() => op.floats("scales"));
  const shrinks = scales?.some((scale) => scale < 1);
  draft.type = "Resize";
  draft.inputs.splice(1, 0, undefined);
  draft.attributes.set("coordinate_transformation_mode", { kind: "string", value: "asymmetric" });
  draft.attributes.set("nearest_mode", { kind: "string", value: shrinks ? "ceil" : "floor" });
  return (
    op.string("mode") === "linear" ||
    (op.string("mode") === "nearest" && scales !== undefined && !(shrinks && scales.some((scale) => scale > 1)))
  );
}

/** Keeps the meaning of the ops whose defaults or names changed. False where that cannot be done. */
function adapt(op: OpContext, draft: Draft, version: number): boolean {
  const { type, attributes, inputs } = draft;
  const crosses = (change: number) => op.version < change !== version < change;
  if (crosses(BREAKS.get(type) ?? 0) || op.version < 7) return false;
  if (type === "Scatter") draft.type = "ScatterElements";
  if (type === "Cast") for (const name of FLOAT8_ATTRIBUTES) if (version < op.version) attributes.delete(name);
  if (type === "Split" && crosses(18) && !op.has("split")) {
    attributes.set("num_outputs", { kind: "int", value: op.outputCount });
  }
  if (type === "RoiAlign" && crosses(16)) {
    attributes.set("coordinate_transformation_mode", { kind: "string", value: "output_half_pixel" });
  }
  if (type === "BatchNormalization" && crosses(14)) {
    attributes.delete("spatial");
    return op.outputCount === 1 && op.int("spatial", 1) === 1;
  }
  if (type === "Dropout" && crosses(10)) return !op.wants(1);
  if (type === "Upsample" || (type === "Resize" && crosses(11))) return adaptFirstResize(op, draft);
  if (type === "Resize" && crosses(13)) {
    for (const slot of [1, 2]) if (op.has(slot) && op.fact(slot).shape?.includes(0)) inputs[slot] = undefined;
    return op.string("coordinate_transformation_mode") !== "tf_half_pixel_for_nn";
  }
  return true;
}

/** The same computation in another opset. The constants that take the place of attributes go into `graph`. */
export function restated(graph: Builder, node: Node, sources: Form["inputs"], version: number): Form {
  const applied = applicationOf(node, (outlet) => graph.fact(known(sources[node.inputs.indexOf(outlet)])));
  const draft: Draft = { type: node.op.type, attributes: new Map(node.op.attributes), inputs: [...sources] };
  if (!applied || !adapt(new OpContext(applied), draft, version)) refuse(node, version);
  const { type, attributes, inputs } = draft;
  const signature = signatureOf({ domain: "", type, version }) ?? refuse(node, version);
  for (const [name, { kind, value }] of attributes) {
    if (signature.attributes.has(name)) continue;
    const slot = inputNamed(signature, type === "Pad" && name === "value" ? "constant_value" : name);
    if (slot < 0) refuse(node, version);
    const dtype =
      kind === "float" ? (applied.inputs[0]?.dtype ?? refuse(node, version)) : kind === "floats" ? "float32" : "int64";
    const numbers = [value].flat() as number[];
    if (numbers.length > 0)
      inputs[slot] = graph.constant(Tensor.from(numbers, kind === "float" ? [] : undefined, dtype));
    attributes.delete(name);
  }
  return { op: createOp({ domain: "", type, version, attributes }), inputs: Array.from(inputs) };
}

/** Before opset 13, a row of Softmax and its kin runs from `axis` to the last axis. */
function restatedRows(graph: Builder, node: Node): Form {
  const op = new OpContext(known(applicationOf(node, (outlet) => graph.fact(outlet))));
  const x = node.input();
  if (ifDetermined(() => softmaxAxes(op))?.length === 1) {
    return { op: makeOp(node.op.type, { axis: -1 }, LEAST_OPSET), inputs: [x] };
  }
  const rows = graph.op(node.op.type, [graph.op("Flatten", [x], { axis: op.int("axis") })], { axis: -1 });
  return { op: makeOp("Reshape", { allowzero: 1 }, LEAST_OPSET), inputs: [rows, graph.op("Shape", [x])] };
}

/** Every graph's changes, to be made once it is sure that all of them can be. */
function planRaise(model: Model): (() => void)[] {
  const old = model.opsets.get("");
  model.opsets.set("", LEAST_OPSET);
  try {
    const graph = new Analysis().builder(model, () => `opset${LEAST_OPSET}`);
    const standard = model.nodes.filter(({ op }) => op.domain === "" && !isStructural(op));
    const edits = standard.map((node) => {
      const isRowwise = node.op.version < 13 && ["Softmax", "LogSoftmax", "Hardmax"].includes(node.op.type);
      const { op, inputs } = isRowwise ? restatedRows(graph, node) : restated(graph, node, node.inputs, LEAST_OPSET);
      return () => {
        node.op = op;
        for (const [slot, source] of inputs.entries()) model.addEdge(source, InletId.of(node.id, slot));
      };
    });
    const inner = model.nodes.flatMap(({ op }) => bodiesOf(op)).flatMap(planRaise);
    return [() => graph.commit(), () => model.opsets.set("", LEAST_OPSET), ...edits, ...inner];
  } finally {
    if (old !== undefined) model.opsets.set("", old);
  }
}

/** Raises an analysed model to the least opset of gradients, in place. Every outlet keeps its id and its value. */
export function raiseOpset(model: Model): void {
  if ((model.opsets.get("") ?? 0) >= LEAST_OPSET) return;
  if (model.functions.length > 0) {
    throw new UnsupportedError(`a model with functions needs opset ${LEAST_OPSET} for gradients; optimise it first`);
  }
  for (const edit of planRaise(model)) edit();
  model.irVersion = Math.max(model.irVersion, 8);
}
