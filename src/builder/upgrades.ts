/** Says in a newer opset what a node says in its own. */
import { applicationOf, type Builder } from "../analysis/index.ts";
import { UnsupportedError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { OpContext } from "../ops/context.ts";
import type { Parameter, Parameters, Term } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { signatureAt } from "../ops/spell.ts";

/** A node that is being rewritten. */
interface Old {
  readonly op: OpContext;
  readonly graph: Builder;
  readonly inputs: readonly (OutletId | undefined)[];
  /** The attributes, with the defaults that have changed since. */
  readonly parameters: Parameters;
  /** The same op in the new opset, with these parameters changed. */
  respell(changes?: Parameters, inputs?: readonly Term[]): OutletId[];
}

/** How to rewrite an op from before the opset in which its meaning changed. */
type Upgrade = readonly [changedIn: number, rewrite: (old: Old) => readonly (OutletId | undefined)[]];

function refuse(reason: string): never {
  throw new UnsupportedError(reason);
}

function composed({ op, graph, inputs }: Old) {
  const compose = definitionOf(op.applied.op)?.compose ?? refuse("its meaning has changed");
  return compose(op, graph, ...(inputs as OutletId[]));
}

/** These ran over all the axes from `axis` on. */
function overTrailingAxes({ op, graph, inputs: [x], respell }: Old) {
  const axis = op.int("axis");
  const rank = x && graph.fact(x).shape?.length;
  if (axis === -1 || axis + 1 === rank) return respell({ axis: -1 });
  const [rows] = respell({ axis: -1 }, [graph.op("Flatten", [x], { axis })]);
  return [graph.op("Reshape", [rows, graph.op("Shape", [x])], { allowzero: 1 })];
}

const scalesOf = (graph: Builder, scales: OutletId | undefined) =>
  scales && graph.fact(scales).constant?.tensor().numbers();

function upsampling({ op, graph, inputs: [x, given], parameters }: Old) {
  const scales = given ?? graph.op("Constant", [], { value_floats: parameters.scales ?? refuse("it has no scales") });
  const mode = op.string("mode");
  if (op.applied.op.type === "Resize" && mode === "nearest" && !scalesOf(graph, scales)?.every((scale) => scale >= 1)) {
    refuse("it may shrink an axis, and then rounds in a way of its own");
  }
  const style = { mode, coordinate_transformation_mode: "asymmetric", nearest_mode: "floor" };
  return [graph.op("Resize", [x, undefined, scales], style)];
}

function resizing(old: Old) {
  const { op, graph, inputs, respell } = old;
  if (op.version < 11) return upsampling(old);
  const mode = op.string("coordinate_transformation_mode");
  if (mode === "tf_half_pixel_for_nn") refuse(`${mode} has been removed`);
  // An empty tensor stood for an omitted input.
  const given = inputs.map((input, slot) =>
    slot > 0 && input && graph.fact(input).shape?.[0] === 0 ? undefined : input,
  );
  const readsLength = mode === "align_corners" || mode === "tf_crop_and_resize";
  if (readsLength && given[2] && !scalesOf(graph, given[2])?.every(Number.isInteger)) {
    refuse(`${mode} treats scales that are not whole differently`);
  }
  return respell({}, given);
}

function inference({ op, parameters, respell }: Old) {
  if ((op.version < 7 && !parameters.is_test) || parameters.spatial === 0)
    refuse("it is in training or per-element mode");
  return respell({ is_test: undefined, spatial: undefined });
}

const UPGRADES = new Map<string, Upgrade>([
  ["Softmax", [13, overTrailingAxes]],
  ["LogSoftmax", [13, overTrailingAxes]],
  ["Hardmax", [13, overTrailingAxes]],
  ["Upsample", [11, upsampling]],
  ["Resize", [19, resizing]],
  ["Dropout", [12, inference]],
  [
    "BatchNormalization",
    [14, (old) => (old.op.applied.outputs.includes(true, 1) ? refuse("it is in training mode") : inference(old))],
  ],
  ["GroupNormalization", [21, composed]],
  ["Scan", [9, () => refuse("it has a batch axis")]],
  ["Scatter", [11, ({ graph, inputs, parameters }) => [graph.op("ScatterElements", inputs, parameters)]]],
  ["Concat", [4, ({ parameters, respell }) => respell({ axis: parameters.axis ?? 1 })]],
  ["TopK", [10, ({ op, respell }) => respell({ k: [op.int("k")] })]],
  ["RoiAlign", [16, ({ respell }) => respell({ coordinate_transformation_mode: "output_half_pixel" })]],
  ["GridSample", [20, ({ op, respell }) => respell({ mode: op.string("mode").replace(/^bi/, "") })]],
  [
    "Pad",
    [
      11,
      ({ parameters: { pads, paddings, value }, respell }) =>
        respell({ pads: pads ?? paddings, constant_value: value, paddings: undefined, value: undefined }),
    ],
  ],
  [
    "Split",
    [
      18,
      ({ op, inputs, parameters, respell }) =>
        respell(inputs[1] || parameters.split ? {} : { num_outputs: op.applied.outputs.length }),
    ],
  ],
]);

/** The opset that dropped an operator which has no successor of the same form. */
const REMOVED_IN = new Map([
  ["ai.onnx.ml.TreeEnsembleClassifier", 5],
  ["ai.onnx.ml.TreeEnsembleRegressor", 5],
]);

/** Attributes that never changed a result, and have gone. */
const HINTS = { consumed_inputs: undefined, broadcast: undefined, output_sequence: undefined };

/** Stages what replaces a node in a newer opset. Undefined where the node means the same there as it stands. */
export function upgrade(node: Node, graph: Builder, version: number): readonly (OutletId | undefined)[] | undefined {
  const applied = applicationOf(node, (outlet) => graph.fact(outlet)) ?? refuse("tgc does not know this operator");
  const name = opName({ ...node.op, isOldForm: false });
  if (version >= (REMOVED_IN.get(name) ?? Infinity)) refuse("it has been removed");
  const newer = signatureAt(name, version).attributes;
  const parameters: Record<string, Parameter> = {};
  let isSame = true;
  for (const [key, { kind, fallback }] of applied.signature.attributes) {
    const written = node.op.attributes.get(key)?.value as Parameter;
    const isKept = newer.get(key)?.kind === kind;
    const keepsDefault = isKept && String(newer.get(key)?.fallback) === String(fallback);
    parameters[key] = written ?? (keepsDefault ? undefined : fallback);
    if (parameters[key] !== undefined && (!isKept || written === undefined)) isSame = false;
  }
  const old: Old = {
    op: new OpContext(applied),
    graph,
    inputs: node.inputs,
    parameters,
    respell(changes, inputs = node.inputs) {
      const given = Object.entries({ ...parameters, ...HINTS, ...changes }).filter(([, value]) => value !== undefined);
      return graph.ops(name, inputs, Object.fromEntries(given), applied.outputs.lastIndexOf(true) + 1);
    },
  };
  if (node.op.isOldForm) return composed(old);
  const special = UPGRADES.get(name);
  if (special && node.op.version < special[0]) return special[1](old);
  return isSame ? undefined : old.respell();
}
