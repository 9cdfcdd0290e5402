/** Rewrites a node for another opset, keeping its meaning. */
import { applicationOf, type Builder } from "../../src/analysis/index.ts";
import { present, printable, TgcError, UnsupportedError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { opName } from "../../src/graph/op.ts";
import { known, OpContext } from "../../src/ops/context.ts";
import type { ComposerInput, Parameter, Parameters } from "../../src/ops/definition.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { signatureAt } from "../../src/ops/spell.ts";

type RestatedInputs = readonly (OutletId | undefined)[];

/** A node that is being rewritten. */
interface Old {
  readonly op: OpContext;
  readonly graph: Builder;
  /** The opset to write in. */
  readonly version: number;
  readonly inputs: RestatedInputs;
  /** The attributes, with the defaults that have changed since. */
  readonly parameters: Parameters;
  /** The same op in the new opset, with these parameters changed. */
  respell(changes?: Parameters, inputs?: readonly ComposerInput[]): OutletId[];
}

type Rewrite = (old: Old) => readonly OutletId[];

function refuse(reason: string): never {
  throw new UnsupportedError(reason);
}

function composed({ op, graph, inputs }: Old) {
  const compose = definitionOf(op.applied.op)?.compose ?? refuse("its meaning has changed");
  return compose(op, graph, ...(inputs as OutletId[])).map(known);
}

/** In the older opsets, these ops work on all the axes from `axis` on. */
function overTrailingAxes({ op, graph, inputs: [x], respell }: Old) {
  const axis = op.int("axis");
  const rank = x && graph.fact(x).shape?.length;
  if (axis === -1 || axis + 1 === rank) return respell({ axis: -1 });
  const [rows] = respell({ axis: -1 }, [graph.op("Flatten", [x], { axis })]);
  return [graph.op("Reshape", [rows, graph.op("Shape", [x])], { allowzero: 1 })];
}

const scalesOf = (graph: Builder, scales: OutletId | undefined) =>
  scales && graph.fact(scales).constant?.tensor().numbers();

/** The nearest entry was found by rounding down when enlarging, and up when shrinking. */
function upsampling({ op, graph, inputs: [x, given], parameters }: Old) {
  const scales = given ?? graph.op("Constant", [], { value_floats: parameters.scales ?? refuse("it has no scales") });
  const mode = op.string("mode");
  const factors = scalesOf(graph, scales);
  const mayShrink = op.applied.op.type === "Resize" && mode === "nearest" && !factors?.every((scale) => scale >= 1);
  if (mayShrink && !factors?.every((scale) => scale <= 1)) {
    refuse("it may shrink one axis and enlarge another, and rounds differently for each");
  }
  const style = { mode, coordinate_transformation_mode: "asymmetric", nearest_mode: mayShrink ? "ceil" : "floor" };
  return [graph.op("Resize", [x, undefined, scales], style)];
}

function resizing({ op, graph, version, inputs, respell }: Old) {
  const mode = op.string("coordinate_transformation_mode");
  if (mode === "tf_half_pixel_for_nn") refuse(`${mode} has been removed`);
  // An empty tensor stood for an omitted input.
  const given = inputs.map((input, slot) =>
    slot > 0 && input && graph.fact(input).shape?.[0] === 0 ? undefined : input,
  );
  const readsLength = mode === "align_corners" || mode === "tf_crop_and_resize";
  if (version >= 19 && readsLength && given[2] && !scalesOf(graph, given[2])?.every(Number.isInteger)) {
    refuse(`${mode} treats scales that are not whole differently`);
  }
  return respell({}, given);
}

function inference({ op, parameters, respell }: Old) {
  if ((op.version < 7 && !parameters.is_test) || parameters.spatial === 0)
    refuse("it is in training or per-element mode");
  return respell({ is_test: undefined, spatial: undefined });
}

/** How to rewrite an op across an opset in which its meaning changed. The first that applies does all the work. */
const UPGRADES: readonly (readonly [name: string, changedIn: number, rewrite: Rewrite])[] = [
  ["Softmax", 13, overTrailingAxes],
  ["LogSoftmax", 13, overTrailingAxes],
  ["Hardmax", 13, overTrailingAxes],
  ["Resize", 11, upsampling],
  ["Resize", 13, resizing],
  ["Resize", 19, resizing],
  ["Dropout", 12, inference],
  [
    "BatchNormalization",
    14,
    (old) => (old.op.applied.outputs.includes(true, 1) ? refuse("it is in training mode") : inference(old)),
  ],
  ["GroupNormalization", 21, composed],
  ["MeanVarianceNormalization", 9, composed],
  ["Scan", 9, () => refuse("it has a batch axis")],
  ["Concat", 4, ({ parameters, respell }) => respell({ axis: parameters.axis ?? 1 })],
  ["TopK", 10, ({ op, respell }) => respell({ k: [op.int("k")] })],
  ["RoiAlign", 16, ({ respell }) => respell({ coordinate_transformation_mode: "output_half_pixel" })],
  ["GridSample", 20, ({ op, respell }) => respell({ mode: op.string("mode").replace(/^bi/, "") })],
  [
    "Pad",
    11,
    ({ parameters: { pads, paddings, value }, respell }) =>
      respell({ pads: pads ?? paddings, constant_value: value, paddings: undefined, value: undefined }),
  ],
  [
    "Split",
    18,
    ({ op, inputs, parameters, respell }) =>
      respell(inputs[1] || parameters.split ? {} : { num_outputs: op.applied.outputs.length }),
  ],
];

/** Deprecated ops, in whatever opset. */
const SUCCESSORS = new Map<string, Rewrite>([
  ["Upsample", upsampling],
  ["Scatter", ({ graph, inputs, parameters }) => [graph.op("ScatterElements", inputs, parameters)]],
]);

/** The changes of meaning since opset 18 that an op cannot be taken back across. */
const ONE_WAY = new Map([
  ["DFT", 20],
  ["GridSample", 20],
  ["GroupNormalization", 21],
]);

/** A Cast has these for the 8-bit floats alone, which its signature admits in the same opsets. */
const FLOAT8_ATTRIBUTES = ["saturate", "round_mode"];

/** The opset that dropped an operator which has no successor of the same form. */
const REMOVED_IN = new Map([
  ["ai.onnx.ml.TreeEnsembleClassifier", 5],
  ["ai.onnx.ml.TreeEnsembleRegressor", 5],
]);

/** Attributes that never changed a result, and have gone. */
const HINTS = { consumed_inputs: undefined, broadcast: undefined, output_sequence: undefined };

function rewrite(node: Node, graph: Builder, version: number, inputs: RestatedInputs): readonly OutletId[] | undefined {
  const factOf = (outlet: OutletId) => graph.fact(present(inputs[node.inputs.indexOf(outlet)]));
  const applied = applicationOf(node, factOf) ?? refuse("tgc does not know this operator");
  const from = node.op.version;
  const name = opName({ ...node.op, isOldForm: false });
  if (version >= (REMOVED_IN.get(name) ?? Infinity)) refuse("it has been removed");
  const changedIn = ONE_WAY.get(name) ?? 0;
  if (version < changedIn && changedIn <= from) refuse("its meaning has changed");
  const target = signatureAt(name, version).attributes;
  const parameters: Record<string, Parameter> = {};
  let isSame = true;
  for (const [key, { kind, fallback }] of applied.signature.attributes) {
    const written = node.op.attributes.get(key)?.value as Parameter;
    const isKept = target.get(key)?.kind === kind;
    const keepsDefault = isKept && String(target.get(key)?.fallback) === String(fallback);
    // An attribute that came later means by default what the op meant without it.
    const cameLater = version < from && !target.has(key);
    const isIdle = cameLater
      ? name === "Cast" && FLOAT8_ATTRIBUTES.includes(key)
      : !isKept && key === "axes" && String(written) === "";
    if (isIdle && written !== undefined) isSame = false;
    else parameters[key] = written ?? (keepsDefault || cameLater ? undefined : fallback);
    if (parameters[key] !== undefined && (!isKept || written === undefined)) isSame = false;
  }
  const old: Old = {
    op: new OpContext(applied),
    graph,
    version,
    inputs,
    parameters,
    respell(changes, terms = inputs) {
      const given = Object.entries({ ...parameters, ...HINTS, ...changes }).filter(([, value]) => value !== undefined);
      return graph.ops(name, terms, Object.fromEntries(given), applied.outputs.lastIndexOf(true) + 1);
    },
  };
  const { withdrawn } = definitionOf(node.op) ?? {};
  const isGone = withdrawn && !withdrawn.successor && version >= withdrawn.opset;
  if (node.op.isOldForm || isGone) return composed(old);
  const crossed = UPGRADES.find(([type, opset]) => type === name && from < opset && opset <= version);
  const special = SUCCESSORS.get(name) ?? crossed?.[2];
  if (special) return special(old);
  return isSame ? undefined : old.respell();
}

/**
 * Stages what replaces a node in the opset of `graph`, which is 18 or later in the standard domain.
 * Undefined where the node means the same there as it stands.
 */
export function restate(
  node: Node,
  graph: Builder,
  version: number,
  inputs = node.inputs,
): readonly OutletId[] | undefined {
  if (version === node.op.version) return undefined;
  try {
    const outputs = rewrite(node, graph, version, inputs);
    const changed = outputs?.some((outlet, slot) => {
      const isRead = !graph.model.has(node) || graph.model.isRead(node.output(slot));
      return isRead && Fact.conflicts(graph.fact(outlet), node.outputs[slot].fact);
    });
    return changed ? refuse("an output has another type or shape there") : outputs;
  } catch (error) {
    if (!(error instanceof TgcError)) throw error;
    const what = `${node} of opset ${node.op.version} cannot be written in opset ${version}`;
    const advice = `Export the model in opset ${Math.max(version, node.op.version)}`;
    throw new UnsupportedError(`${what}: ${printable(error.message)}. ${advice}`, { cause: error });
  }
}
