/**
 * Products of bytes. A tile multiplies packed operands a and w, which may still have zero points y and z. Then
 * Σ (a - y)(w - z) = Σ a w - y Σ w - z Σ (a - y), and the last sum is a product with ones.
 */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, isKnownAtLoad, type View } from "../../../plan/buffers.ts";
import type { Epilogue, IntegerConvSpec, IntegerMatmulSpec } from "../../../plan/kernel-calls.ts";
import { insideOf, marginsOf, paddedShape } from "../../../plan/margins.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Schedule } from "../schedule.ts";
import { integerTileFor } from "../tiles/choice.ts";
import { INTEGER_TILES, type IntegerTileName } from "../tiles/index.ts";
import { asElements, packTerms } from "../tiles/packing.ts";
import { offsetOfBytes, packBytePanels } from "../tiles/panels.ts";
import type { ZeroPoint } from "../tiles/tile.ts";
import { padded } from "./channels-last.ts";
import { asProduct, byGroups } from "./conv.ts";
import { pointwise } from "./pointwise.ts";
import { type ProductViews, productOfPanels } from "./product.ts";
import { convInFloats, suitsFloats } from "./thin-conv.ts";

const SUMS: Epilogue = { formula: F.input(0, "int32"), inputs: [] };

/** A zero point as a number, if it is one constant. */
function simplified(s: Schedule, zero: ZeroPoint = 0): ZeroPoint {
  const weight = typeof zero === "number" ? undefined : s.weightIn(zero.buffer);
  return weight?.size === 1 ? Number(weight.tensor().numbers()[0]) : zero;
}

/** totals · factor. The factor is read from memory, so that layers of one width share the kernel. */
const scaledAtLoad = (s: Schedule, totals: View, factor: number): View =>
  s.packed(totals, `times ${factor}`, () => {
    const output = s.allocate("int32", totals.shape, { constant: true });
    const factors = D.broadcastLayout(s.constant(Tensor.scalar(factor, "int32")), totals.shape);
    pointwise(s, { formula: F.mul(F.input(0, "int32"), F.input(1, "int32")), inputs: [totals, factors], output });
    return output;
  });

/** (zero - offset) · totals, where the tile has already subtracted `offset` from the operand. */
function correctionOf(s: Schedule, zero: ZeroPoint, offset: number, totals: View): Epilogue {
  const total = F.input(0, "int32");
  if (typeof zero !== "number") {
    return { formula: F.mul(total, F.sub(F.cast(F.input(1, zero.dtype), "int32"), offset)), inputs: [totals, zero] };
  }
  if (isKnownAtLoad(totals)) return { formula: total, inputs: [scaledAtLoad(s, totals, zero - offset)] };
  return { formula: F.mul(total, zero - offset), inputs: [totals] };
}

/** The epilogue, extended to subtract a correction from the sums first. The correction's views broadcast to the output. */
function corrected({ formula, inputs }: Epilogue, output: View, correction: Epilogue): Epilogue {
  const added = correction.inputs.map((view) => D.broadcastLayout(view, output.shape));
  const result = F.sub(F.input(added.length + inputs.length, "int32"), correction.formula);
  return {
    formula: F.withInputs(formula, (index, dtype) =>
      index === inputs.length ? result : F.input(added.length + index, dtype),
    ),
    inputs: [...added, ...inputs],
  };
}

/** `a` holds packed elements, and `b` bytes. The views of the zero points broadcast to the output. */
interface IntegerProduct extends ProductViews {
  readonly tile: IntegerTileName;
  readonly inputZero: ZeroPoint;
  readonly weightZero: ZeroPoint;
}

function integerProduct(s: Schedule, name: string, spec: IntegerProduct): void {
  const { a, b, output, batchRank, tile, inputZero, weightZero } = spec;
  const { offsetOfA } = INTEGER_TILES[tile];
  /** Σ (a - y) w */
  function multiply(weights: View, result: View, work: Epilogue): void {
    const { panels, totals } = packBytePanels(s, weights, batchRank, tile);
    const rowAxes = result.shape.slice(batchRank, -1).map(() => 1);
    const perColumn = {
      ...totals,
      shape: totals.shape.toSpliced(batchRank, 0, ...rowAxes),
      strides: totals.strides.toSpliced(batchRank, 0, ...rowAxes.map(() => 0)),
    };
    const epilogue =
      inputZero === offsetOfA ? work : corrected(work, result, correctionOf(s, inputZero, offsetOfA, perColumn));
    productOfPanels(s, name, { a, b: panels, output: result, epilogue, batchRank, tile });
  }
  const offsetOfB = offsetOfBytes(b.dtype);
  if (weightZero === offsetOfB) {
    multiply(b, output, spec.epilogue);
    return;
  }
  const ones = D.broadcastLayout(s.constant(Tensor.scalar(1, "int8")), b.shape.with(-1, 1));
  const totalsOfRows = s.allocate("int32", output.shape.with(-1, 1));
  multiply(ones, totalsOfRows, SUMS);
  multiply(b, output, corrected(spec.epilogue, output, correctionOf(s, weightZero, offsetOfB, totalsOfRows)));
}

export function integerMatmul(s: Schedule, spec: IntegerMatmulSpec): void {
  const { output, epilogue } = spec;
  const tile = integerTileFor(s, spec.b, spec.b.shape.length - 2);
  const terms = INTEGER_TILES[tile].termsOfA(s, spec.a, simplified(s, spec.inputZero));
  const summed = { axis: spec.a.shape.length - 1, groups: 1 };
  const elements =
    (terms.formula.op === "input" && asElements(spec.a, summed)) ||
    packTerms(s, terms, summed, (shape) => s.allocate("int32", shape));
  const batch = output.shape.slice(0, -2);
  const [a, b] = [elements, spec.b].map((view) => D.broadcastLayout(view, [...batch, ...view.shape.slice(-2)]));
  const zeros = { inputZero: terms.zero, weightZero: simplified(s, spec.weightZero) };
  integerProduct(s, "matmul", { a, b, output, epilogue, batchRank: batch.length, tile, ...zeros });
}

/** The input of a convolution as padded elements of A, and the zero point that those still have. */
function packedImage(s: Schedule, spec: IntegerConvSpec, tile: IntegerTileName): { image: View; zero: ZeroPoint } {
  const margins = marginsOf(spec);
  const terms = INTEGER_TILES[tile].termsOfA(s, spec.input, simplified(s, spec.inputZero));
  const { zero } = terms;
  const summed = { axis: 1, groups: spec.groups };
  let room = spec.room && asElements(spec.room, summed);
  const withinMargins = (shape: readonly D.Dim[]) => {
    room = s.allocate("int32", paddedShape(shape, margins), { order: channelsLastOrder(shape.length) });
    return insideOf(room, shape, margins);
  };
  const elements =
    (terms.formula.op === "input" && asElements(spec.input, summed)) || packTerms(s, terms, summed, withinMargins);
  // Padding stands for the number 0, so it holds the zero point.
  const byte = typeof zero === "number" ? s.constant(Tensor.scalar(zero, "uint8")) : zero;
  return { image: padded(s, elements, margins, { room, byte }), zero };
}

export function integerConv(s: Schedule, spec: IntegerConvSpec): void {
  const { output, groups } = spec;
  const tile = integerTileFor(s, spec.weights, 1);
  if (suitsFloats(spec, tile)) {
    convInFloats(s, { ...spec, inputZero: simplified(s, spec.inputZero) === 0 ? undefined : spec.inputZero });
    return;
  }
  const { image, zero } = packedImage(s, spec, tile);
  const asResult = (point: ZeroPoint) =>
    typeof point === "number" ? point : byGroups(D.broadcastLayout(point, output.shape), groups);
  const zeros = { inputZero: asResult(zero), weightZero: asResult(simplified(s, spec.weightZero)) };
  integerProduct(s, "conv", { ...asProduct({ ...spec, input: image }), tile, ...zeros });
}
