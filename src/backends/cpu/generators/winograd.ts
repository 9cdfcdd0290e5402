/**
 * 3 by 3 convolutions in fewer multiplications. A patch d of n by n inputs gives m by m outputs, n = m + 2, as
 * Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A, which is one matrix product for each of the patch's n² cells.
 * The outputs that `winograd-checks.ts` doubts are then computed again, as plain sums.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Epilogue } from "../../../plan/kernel-calls.ts";
import type { LoopAxis } from "../../../plan/loop-axes.ts";
import { CACHE_LINE, type Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { constant, type IrOperand, type IrValue, lift } from "../ir/value.ts";
import { advance, blockOf, estimate, evenPart, unravel } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector, streamsAlong } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { leastPitch, packPanels } from "../tiles/float-panels.ts";
import { tileShape } from "../tiles/index.ts";
import { MAX_ROWS, multiplyRows, ROW_TABLE_BYTES, tabulateDepth } from "../tiles/multiply.ts";
import { channelsLast } from "./channels-last.ts";
import { widened } from "./pointwise.ts";
import {
  emitIsTrained,
  isDoubtful,
  MARGINS,
  type MeasuredPatch,
  measureNoise,
  windowMargins,
} from "./winograd-checks.ts";
import {
  combine,
  combinePatchRows,
  identity,
  type OutputSide,
  type Runs,
  transformsFor,
} from "./winograd-transforms.ts";

export interface WinogradSpec {
  /** [N, C, H, W] */
  readonly input: View;
  /** [O, C, 3, 3], constant. */
  readonly weights: View;
  readonly output: View;
  readonly padsBefore: readonly D.Dim[];
  readonly epilogue: Epilogue;
  readonly side: OutputSide;
}

const MIN_CHANNELS = 16;
/** The number of patches that must share a transformed weight to repay the cost of reading it. */
const MIN_PATCHES = 24;
/**
 * The most elements in a layer's transformed weights. They take 4 times the original's memory for a side of 4, and 1.8
 * times for 2.
 */
const MAX_TRANSFORMED = 1.25 * 2 ** 20;
const MAX_BLOCK_COLUMNS = 128;
/** About how many elements the L2 cache holds, and how many of those may be weights that several tasks read. */
const L2_ELEMENTS = 240 * 1024;
const CACHED_WEIGHTS = 160 * 1024;
const MIN_TASKS = 8;

const patchGrid = ([batch, , ...extents]: readonly D.Dim[], side: number) => [
  batch,
  ...extents.map((extent) => D.ceilDiv(extent, side)),
];

/** The side of the output patch that is fastest for a dense 3 by 3 convolution, if any beats the direct product. */
export function winogradSide(
  { lanes }: Target,
  outputs: number,
  channels: number,
  outputShape: readonly D.Dim[],
): OutputSide | undefined {
  if (Math.min(outputs, channels) < MIN_CHANNELS || channels % lanes !== 0) return undefined;
  return ([4, 2] as const).find((side) => {
    const [, height, width] = patchGrid(outputShape, side);
    const fills = outputShape.slice(2).every((extent) => estimate(extent) >= side);
    const patches = estimate(height) * estimate(width);
    return fills && patches >= MIN_PATCHES && (side + 2) ** 2 * outputs * channels <= MAX_TRANSFORMED;
  });
}

/**
 * G g Gᵀ, from [panel, 3, 3, channel, column] to [n, n, panel, channel, column], whose panels may have fewer columns. A
 * task is a channel of a panel.
 */
function emitWeights(k: KernelBuilder, { from, to, side }: { from: View; to: View; side: OutputSide }): LaunchSize {
  const { weight } = transformsFor(side);
  const [panels, , , channels, columns] = from.shape.map(estimate);
  const pitch = estimate(to.shape[4]);
  const [panel, channel] = unravel(k, k.task, [panels, channels]);
  const source = Pointer.to(k, "read", from).plus(
    panel
      .mul(9 * channels)
      .add(channel)
      .mul(columns),
  );
  const target = Pointer.to(k, "write", to).plus(k.task.mul(pitch));
  const half = new Pointer("float32", k.scratch);
  const n = side + 2;
  const tap = channels * columns;
  const cell = panels * channels * pitch;
  k.for(0, 3, 1, (x) => {
    combine(k, weight, [source.plus(x.mul(tap)), 3 * tap], [half.plus(x.mul(columns)), 3 * columns], columns);
  });
  k.for(0, n, 1, (i) => {
    combine(k, weight, [half.plus(i.mul(3 * columns)), columns], [target.plus(i.mul(n * cell)), cell], pitch);
  });
  return { tasks: panels * channels, scratchBytes: 4 * n * 3 * columns };
}

/**
 * Cuts the work into tasks of `height` patches by `width` outputs. Tasks that share patches each transform them again.
 */
function blockShape(target: Target, patches: number, channels: number, outputs: number, cells: number) {
  const { rows, columns } = tileShape(target);
  const rowTiles = Math.ceil(patches / rows);
  const panels = Math.ceil(outputs / columns);
  const widthUpTo = (limit: number) => columns * evenPart(panels, Math.ceil(limit / columns));
  const tilesIn = (elements: number, width: number) =>
    Math.floor(elements / ((cells + 1) * Math.max(channels, width) * rows));
  // Weights that do not stay in the cache are read again by each block of patches, so those should be few.
  if (target.hasOneThread && cells * channels * outputs > CACHED_WEIGHTS) {
    const width = widthUpTo(2 * MAX_BLOCK_COLUMNS);
    return { height: rows * evenPart(rowTiles, Math.max(tilesIn(L2_ELEMENTS, width), 3)), width };
  }
  const fitting = tilesIn(L2_ELEMENTS - CACHED_WEIGHTS, widthUpTo(MAX_BLOCK_COLUMNS));
  const tilesPerBlock = evenPart(rowTiles, Math.max(Math.floor(Math.min(fitting, rowTiles / MIN_TASKS)), 3));
  const isFew = (rowTiles / tilesPerBlock) * Math.ceil(outputs / MAX_BLOCK_COLUMNS) < MIN_TASKS / 2;
  return { height: rows * tilesPerBlock, width: widthUpTo(isFew ? MAX_BLOCK_COLUMNS / 2 : MAX_BLOCK_COLUMNS) };
}

/** `weights` are in panels. */
interface PreparedWinograd extends WinogradSpec {
  /** The transformed weights, which `emitWeights` writes. */
  readonly transformed: View;
  /** The flag that `emitIsTrained` writes for the weights. */
  readonly isTrained: View;
  readonly outputs: number;
}

function emitWinograd(k: KernelBuilder, plan: PreparedWinograd): LaunchSize {
  const { input, weights, transformed, output, padsBefore, epilogue, side } = plan;
  const { lanes } = k.target;
  const { rows: tileRows, columns: tileColumns } = tileShape(k.target);
  const transforms = transformsFor(side);
  const n = side + 2;
  const channels = estimate(weights.shape[3]);
  const outputs = plan.outputs;
  const results = [output, ...epilogue.inputs];
  const axisOf = (axis: number): LoopAxis => ({
    extent: output.shape[axis],
    strides: results.map(({ strides }) => strides[axis]),
  });
  const places = patchGrid(output.shape, side);
  const patches = D.product(places);
  const { height, width } = blockShape(k.target, estimate(patches), channels, outputs, n * n);
  const grid = [D.ceilDiv(outputs, width), D.ceilDiv(patches, height)];

  // The sums of each cell overwrite the spectra of the cells before it. An odd number of
  // cache lines in each patch spreads the rows of a tile over the sets of the cache.
  const cells = n * n;
  const lead = width + (cells - 1) * Math.max(width - channels, 0);
  const line = CACHE_LINE / 4;
  const patchSize = line * (Math.ceil((lead + cells * channels) / line) | 1);
  const zeros = new Pointer("float32", k.scratch, ROW_TABLE_BYTES + CACHE_LINE);
  const pixels = zeros.plus(channels);
  const sums = pixels.plus(cells * channels);
  const spectra = sums.plus(lead);
  const margins = sums.plus(height * patchSize);
  const noise = margins.plus(height * MARGINS);
  const energies = noise.plus(width);
  const depthTable = k.scratch.add(ROW_TABLE_BYTES);

  const [columnBlock, patchBlock] = unravel(k, k.task, grid);
  const [firstPatch, patchCount] = blockOf(k, patches, height, patchBlock);
  const [firstColumn, count] = blockOf(k, outputs, width, columnBlock);
  const vectors = k.let(count.add(lanes - 1).and(-lanes));
  const images = Pointer.to(k, "read", input);
  // An image whose size is not fixed may turn out to be one patch, which does not repay reading the transformed weights.
  const isWorthIt = lift(1).lt(k.size(D.product(places.slice(1))));
  const usesTransforms = k.let(Pointer.to(k, "read", plan.isTrained).load("i32").ne(0).and(isWorthIt));
  const origins = results.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const corners = advance(k, origins, axisOf(1), firstColumn);
  const combineInPlace = (matrix: number[][], runs: Runs, size: IrOperand) => combine(k, matrix, runs, runs, size);

  function readPatch([image, y, x]: IrValue[], matrix: number[][], to: Pointer): void {
    const [imageStride, , yStride, xStride] = input.strides.map((stride) => k.size(stride));
    const [, , ySize, xSize] = input.shape.map((extent) => k.size(extent));
    const [top, left] = [y, x].map((place, axis) => place.mul(side).sub(k.size(padsBefore[axis])));
    const pointers = {
      image: images.plus(image.mul(imageStride)).address,
      zeros: zeros.address,
      to: to.address,
      energies: energies.address,
    };
    combinePatchRows(k, { ...pointers, top, left, ySize, xSize, yStride, xStride, channels }, matrix);
  }

  /**
   * Computes the doubtful outputs of a patch again as plain sums, by rows and panels. If the transforms are not used,
   * all are doubtful.
   */
  function convolveDirectly(place: IrValue[], patch: MeasuredPatch, rows: IrValue): void {
    readPatch(place, identity(n), pixels);
    const window = [
      { extent: 3, strides: [n * channels] },
      { extent: 3 * channels, strides: [1] },
    ];
    const depth = tabulateDepth(k, window, depthTable);
    k.for(0, count, tileColumns, (column) => {
      const end = k.let(column.add(tileColumns).min(count));
      const b = Pointer.to(k, "read", weights).plus(firstColumn.add(column).mul(9 * channels));
      k.for(0, rows, 1, (y) => {
        const isWanted = k.variable(constant(1, "bool"));
        k.if(usesTransforms, () => k.set(isWanted, isDoubtful(k, patch, [y, y.add(1)], [column, end])));
        const rowOfA = (x: IrValue) => pixels.plus(y.mul(n).add(x).mul(channels));
        const to = patch.outputs.plus(y.mul(n * width).add(column));
        k.if(isWanted, () =>
          multiplyRows(k, { rows: side, rowOfA, depth, b, count: end.sub(column), sums: to, sumsStride: width }),
        );
      });
    });
  }

  function transformPatches(): void {
    k.for(0, patchCount, 1, (p) => {
      const patch = spectra.plus(p.mul(patchSize)).pin(k);
      readPatch(unravel(k, firstPatch.add(p), places), transforms.input, patch);
      windowMargins(k, { energies: energies.address, margins: margins.plus(p.mul(MARGINS)).address }, side);
      combineInPlace(transforms.input, [patch, n * channels], n * channels);
    });
  }

  function multiplyCells(): void {
    const depth = tabulateDepth(k, [{ extent: channels, strides: [1] }], depthTable);
    const cellSize = k.size(transformed.strides[1]);
    const panels = Pointer.to(k, "read", transformed).plus(firstColumn.mul(channels)).pin(k);
    const parts = k.let(patchCount.add(tileRows - 1).div(tileRows));
    const group = MAX_ROWS - (MAX_ROWS % tileRows);
    const isLastTask = k.task.add(1).eq(k.size(D.product(grid)));
    const afterwards = k.let(isLastTask.select(k.nextWeights(transformed.buffer), panels.address));
    k.for(0, cells, 1, (cell) => {
      const b = panels.plus(cell.mul(cellSize)).pin(k);
      const next = new Pointer("float32", k.let(cell.lt(cells - 1).select(b.plus(cellSize).address, afterwards)));
      k.for(0, patchCount, group, (p) =>
        multiplyRows(k, {
          rows: k.let(patchCount.sub(p).min(group)),
          rowOfA: (i) => spectra.plus(p.add(i).mul(patchSize).add(cell.mul(channels))),
          depth,
          b,
          count,
          pitch: estimate(transformed.shape[4]),
          sums: sums.plus(p.mul(patchSize).add(cell.mul(width))),
          sumsStride: patchSize,
          next: { b: next, part: p.div(tileRows), parts },
        }),
      );
    });
  }

  k.for(0, channels, lanes, (channel) => zeros.plus(channel).store(k, floats(0)));
  k.if(usesTransforms, () => {
    transformPatches();
    multiplyCells();
  });

  k.for(0, patchCount, 1, (p) => {
    const patch = sums.plus(p.mul(patchSize)).pin(k);
    const rowAt = (y: IrValue) => patch.plus(y.mul(n * width)).pin(k);
    const place = unravel(k, firstPatch.add(p), places);
    const inside = (axis: number) => k.let(lift(side).min(k.size(output.shape[axis]).sub(place[axis - 1].mul(side))));
    const rows = inside(2);
    const measured = {
      side,
      width,
      outputs: patch,
      pixels: inside(3),
      margins: margins.plus(p.mul(MARGINS)).pin(k),
      noise,
    };
    const needsPlainSums = k.variable(constant(1, "bool"));
    k.if(usesTransforms, () => {
      measureNoise(k, { sums: patch.address, stride: width, count: vectors, noise: noise.address }, n);
      k.for(0, n, 1, (x) => combineInPlace(transforms.output, [patch.plus(x.mul(width)), n * width], vectors));
      k.for(0, side, 1, (y) => combineInPlace(transforms.output, [rowAt(y), width], vectors));
      k.set(needsPlainSums, isDoubtful(k, measured, [0, rows], [0, vectors]));
    });
    k.if(needsPlainSums, () => convolveDirectly(place, measured, rows));

    const eachPixel = (axis: number, at: Pointer[], body: (i: IrValue, at: Pointer[]) => void) => {
      const first = k.let(place[axis - 1].mul(side));
      k.for(0, inside(axis), 1, (i) => body(i, advance(k, at, axisOf(axis), first.add(i))));
    };
    eachPixel(2, advance(k, corners, axisOf(0), place[0]), (y, row) =>
      eachPixel(3, row, (x, pixel) => {
        const streams = streamsAlong(k, pixel, axisOf(1));
        const own = rowAt(y).plus(x.mul(width)).pin(k);
        forEachVector(k, outputs, count, (part) =>
          emitFormula(k, epilogue.formula, streams, part, own.plus(part.start).load("vf32")),
        );
      }),
    );
  });
  return {
    tasks: D.product(grid),
    scratchBytes:
      ROW_TABLE_BYTES +
      CACHE_LINE +
      4 * (channels + height * (patchSize + MARGINS) + width + cells * (channels + lanes)),
    flops: D.mul(2 * n * n * channels * outputs, patches),
  };
}

export function winograd(s: Schedule, spec: WinogradSpec): void {
  const side = spec.side;
  const outputs = estimate(spec.weights.shape[0]);
  const weights = packPanels(s, D.permuteLayout(spec.weights, [2, 3, 1, 0]));
  const transformed = s.packed(weights, `winograd ${side}`, (constant) => {
    const [panels, , , channels, columns] = weights.shape;
    const pitch = panels === 1 ? leastPitch(s.target, outputs) : columns;
    const shape = [side + 2, side + 2, panels, channels, pitch];
    // A tile loads whole panels' widths, even from the last row.
    const to = { ...s.allocate("float32", [D.add(D.product(shape), columns)], { constant }), ...D.denseLayout(shape) };
    const from = constant ? s.atLoad(() => widened(s, weights)) : widened(s, weights);
    s.launch("winograd weights", emitWeights, { from, to, side });
    return to;
  });
  const isTrained = s.packed(weights, "is trained", (constant) => {
    const flag = s.allocate("int32", [], { constant });
    s.launch("winograd weights", emitIsTrained, { weights, flag });
    return flag;
  });
  const input = channelsLast(s, spec.input);
  s.launch("winograd", emitWinograd, { ...spec, input, weights, transformed, isTrained, outputs });
}
