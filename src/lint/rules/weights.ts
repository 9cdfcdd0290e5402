/** The values and types of weights. */
import { fingerprint } from "../../../passes/clean/fingerprint.ts";
import { shapeOperands } from "../../analysis/shape-operands.ts";
import { quote } from "../../errors.ts";
import type { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { graphsOf, isOp, isStructural, storedValue } from "../../graph/op.ts";
import { isRelabelling } from "../../ops/traits.ts";
import { DTYPES, isFloat } from "../../tensor/dtype.ts";
import type { Weight } from "../../tensor/weight.ts";
import { atNode, atTensor } from "../breach.ts";
import { extremesOf } from "../extremes.ts";
import { formatAmount } from "../measures.ts";
import { readersOf } from "../readers.ts";
import type { LintRule } from "../rule.ts";

/** What an initializer, a default, a Constant or a fill holds. Of a sparse tensor, the values that it lists. */
function weightOf({ op, outputs }: Node): Weight | undefined {
  if (!isStructural(op) && !isOp(op, "Constant", "ConstantOfShape")) return undefined;
  const held = op.attributes.get("value") ?? op.attributes.get("sparse_value");
  if (held?.kind === "tensor" || held?.kind === "sparse_tensor")
    return (held.value.sparse?.values ?? held.value).weight;
  return isOp(op, "Constant") ? outputs[0]?.fact.constant : undefined;
}

function* weightsIn(graphs: readonly Model[]) {
  for (const graph of graphs) {
    for (const node of graph.nodes) {
      const [weight, outlet] = [weightOf(node), node.outputs[0]];
      if (weight && outlet?.name) yield { graph, weight, outlet, name: outlet.name };
    }
  }
}

/** An infinity becomes NaN in these, as soon as it meets a 0 or its opposite. */
const MULTIPLIERS = /MatMul|Gemm|Conv|Einsum|Normalization|LSTM|GRU|RNN|PRelu|^Mul$/;
/** These only pick or compare, so an infinity is a bound, and a lone NaN marks what is missing. */
const SELECTORS = /^(Where|Clip|Min|Max|Less|Greater|Equal|Pad|Cast|Expand|ConstantOfShape)/;

const nonFiniteWeight: LintRule = {
  id: "non-finite-weight",
  severity: "warning",
  description: "A weight holds NaN or an infinity. A mask's -inf, and a bound that is only compared, do not count.",
  fix: "Export from a checkpoint that has not diverged, or in a type that can hold the values.",
  *check({ model, graphs }) {
    for (const { graph, weight, outlet, name } of weightsIn(graphs)) {
      if (!isFloat(weight.dtype)) continue;
      const { nan, positiveInfinity, negativeInfinity } = extremesOf(weight);
      if (!nan && !positiveInfinity && !negativeInfinity) continue;
      const readers = readersOf(graph, outlet.id, model.functions);
      const isMarker = weight.size === 1 && !readers.some((type) => MULTIPLIERS.test(type) || /^(Add|Sub)$/.test(type));
      const isBound =
        readers.length > 0 && readers.every((type) => SELECTORS.test(type) && !(type === "Cast" && weight.size > 1));
      const held = [
        nan && !isMarker && "NaN",
        positiveInfinity && !isMarker && !isBound && "inf",
        negativeInfinity && readers.some((type) => MULTIPLIERS.test(type)) && "-inf",
      ].filter(Boolean);
      if (held.length > 0) yield atTensor("weight", name, `holds ${held.join(" and ")}`, "checkpoint");
    }
  },
};

const subnormalWeight: LintRule = {
  id: "subnormal-weight",
  severity: "warning",
  description: "A weight that is multiplied holds subnormal numbers, on which many CPUs are tens of times slower.",
  fix: "Set them to 0 before export. Or run with `--flush-subnormals`, or onnxruntime's `session.set_denormal_as_zero`.",
  *check({ model, graphs }) {
    for (const { graph, weight, outlet, name } of weightsIn(graphs)) {
      if (!isFloat(weight.dtype) || !extremesOf(weight).subnormal) continue;
      const isMultiplied = readersOf(graph, outlet.id, model.functions).some((type) => MULTIPLIERS.test(type));
      if (isMultiplied) yield atTensor("weight", name, "holds subnormal numbers", "checkpoint");
    }
  },
};

/** Values from here on round to infinity. */
const FLOAT16_OVERFLOW = 65520;

/** The inputs whose large values a node passes on as they are, or in the case of Mul, times a mask. */
function carriedInputs({ op, inputs }: Node): Node["inputs"] {
  if (isOp(op, "Concat", "Where", "Mul")) return inputs;
  return isRelabelling(op) || isOp(op, "Expand") ? inputs.slice(0, 1) : [];
}

function* overflows(graph: Model) {
  const seen = new Set<OutletId>();
  for (const cast of graph.nodes) {
    if (!isOp(cast.op, "Cast", "CastLike") || cast.outputs[0]?.fact.dtype !== "float16") continue;
    const pending = cast.inputs.slice(0, 1);
    for (const source of pending) {
      if (!source || seen.has(source) || graph.fact(source).dtype === "float16") continue;
      seen.add(source);
      const node = graph.node(source.node);
      const weight = isStructural(node.op, "Capture") ? graph.fact(source).constant : weightOf(node);
      const largest = weight && weight.dtype !== "string" && DTYPES[weight.dtype].storage && extremesOf(weight).largest;
      const { name: tensor = "" } = graph.outlet(source);
      if (largest && Math.abs(largest) >= FLOAT16_OVERFLOW) yield { cast, tensor, largest };
      for (const input of carriedInputs(node)) pending.push(input);
    }
  }
}

const float16Overflow: LintRule = {
  id: "float16-overflow",
  severity: "warning",
  description: "A constant is cast to float16, which cannot hold it. It becomes infinite, and then often NaN.",
  fix: "Keep the constant within ±65504, or keep this part of the model in float32.",
  *check({ graphs }) {
    for (const graph of graphs) {
      for (const { cast, tensor, largest } of overflows(graph)) {
        const value = Number(largest.toPrecision(5));
        const complaint = `constant ${quote(tensor)} holds ${value}, which overflows float16`;
        yield { ...atNode(cast, complaint, String(value)), tensor };
      }
    }
  },
};

/** Exporters repeat small constants as a matter of course. */
const MIN_DUPLICATE_BYTES = 1024;
/** Weights that only look alike are compared with this many others, which keeps the work linear. */
const MAX_RIVALS = 4;

const duplicateWeight: LintRule = {
  id: "duplicate-weight",
  severity: "warning",
  description: "Weights of 1 KiB or more are stored twice.",
  fix: "Share one copy. `tgc lint --fix` does that.",
  repair: "tidy",
  *check({ graphs }) {
    for (const graph of graphs) {
      const rivals = new Map<string, { name: string; weight: Weight }[]>();
      for (const { weight, name, outlet } of weightsIn([graph])) {
        if (weight.byteLength < MIN_DUPLICATE_BYTES || outlet.fact.constant !== weight) continue;
        const earlier = rivals.get(fingerprint(weight)) ?? [];
        const twin = earlier.find((rival) => rival.weight.equals(weight));
        const size = formatAmount(weight.byteLength, "B");
        if (twin) yield atTensor("weight", name, `repeats the ${size} of ${quote(twin.name)}`, "weights");
        else rivals.set(fingerprint(weight), [...earlier, { name, weight }].slice(-MAX_RIVALS));
      }
    }
  },
};

const weightAsInput: LintRule = {
  id: "weight-as-input",
  severity: "warning",
  description: "An initializer is also listed as an input. A caller may override it, so no runtime can fold it.",
  fix: "Unless callers do override it, run `tgc optimize --freeze-initializers`.",
  check: ({ model }) =>
    model.inputs
      .filter(({ outlet }) => storedValue(model.node(outlet.node).op) && model.isRead(outlet))
      .map(({ name }) => atTensor("weight", name, "is listed as an input", "export")),
};

const externalShape: LintRule = {
  id: "external-shape",
  severity: "error",
  description: "A tensor that decides a shape lies in a data file, where shape inference cannot read it.",
  fix: "Store it inside the model, or onnxruntime refuses to load it. `tgc lint --fix` does that.",
  repair: "tidy",
  check: ({ model }) =>
    shapeOperands(model)
      .filter(({ tensor }) => tensor.storage === "external")
      .map(({ name, reader }) => ({
        ...atTensor("weight", name, `lies in a data file, but decides the shape at ${reader}`, "data file"),
        node: reader.label,
      })),
};

/** Sizes are often scaled in float64, which is exact and costs nothing. */
const isData = ({ dtype, shape, values }: Fact) =>
  dtype !== undefined && isFloat(dtype) && !values && shape?.length !== 0;

const accidentalFloat64: LintRule = {
  id: "accidental-float64",
  severity: "warning",
  description: "A part of a model of narrower floats is in float64, which is slow, and which many runtimes lack.",
  fix: "Convert the array that brings it in to float32 before export. NumPy's default type is the usual source.",
  *check({ model, faults }) {
    if (faults.some(({ kind }) => kind === "type")) return;
    const outlets = graphsOf(model).flatMap((graph) =>
      graph
        .order()
        .flatMap(({ outputs }) =>
          outputs
            .filter(({ fact }) => isData(fact))
            .map((outlet) => ({ graph, id: outlet.id, name: outlet.name, fact: outlet.fact })),
        ),
    );
    if (outlets.every(({ fact }) => fact.dtype === "float64")) return;
    const isWide = (fact: Fact) => fact.dtype === "float64" && isData(fact);
    for (const { graph, id, name = "", fact } of outlets) {
      const node = graph.node(id.node);
      const isHanded = isStructural(node.op) && graph !== model && !storedValue(node.op);
      if (!isWide(fact) || isHanded || node.sources().some((source) => isWide(graph.fact(source)))) continue;
      const breach = atTensor("tensor", name, "is float64, in a model that otherwise has narrower floats", "float64");
      yield { ...breach, node: isStructural(node.op) ? undefined : node.label };
    }
  },
};

export const WEIGHT_RULES = [
  nonFiniteWeight,
  subnormalWeight,
  float16Overflow,
  duplicateWeight,
  weightAsInput,
  externalShape,
  accidentalFloat64,
];
