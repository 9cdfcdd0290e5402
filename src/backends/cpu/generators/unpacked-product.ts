/**
 * Products that read both operands where they lie, because packing B on every run would cost more than it saves. The
 * gradients of weights are such products:
 * - Aᵀ × B, whose sum runs over the rows of both, and whose result is small. Lanes follow the columns.
 * - A batch of tiny matrices, as for the channels of a depthwise convolution. Lanes follow an axis of the batch.
 */
import * as D from "../../../dims/index.ts";
import { isConstant, isKnownAtLoad, type View } from "../../../plan/buffers.ts";
import type { MatmulSpec } from "../../../plan/kernel-calls.ts";
import type { LoopAxis } from "../../../plan/loop-axes.ts";
import { forEachIndex, range, sizeOf } from "../../../tensor/shape.ts";
import { CACHE_LINE, type Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { advance, blockOf, estimate, unravel } from "../loops/axes.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { asVector, forEachVector, type Lanes, read, streamsAlong } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { prefetchInSteps, type Stretch, usesPrefetchLists } from "../loops/prefetch.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { pointwise } from "./pointwise.ts";
import { reduce } from "./reduce.ts";

/** The terms that one task sums. The rows that it reads then stay in the cache for the next task. */
const DEPTH_BLOCK = 256;

/** A deeper product leaves a partial result for each block, which is small beside the operands if one side is this narrow. */
const MAX_NARROW_SIDE = 256;

/** A result of so few elements would fill a small part of one tile. */
const MAX_TINY_RESULT = 8;

/** A register block that loads more vectors than this for each multiplication is slower than the packed product. */
const MAX_LOADS_PER_SUM = 0.75;

/** The same where both sides of the result are wide, so that packing costs least. Only AVX-512 has such blocks. */
const MAX_WIDE_LOADS_PER_SUM = 0.5;

/** Each task reads all of B, which stays in the L2 cache if it has no more elements than these. */
const CACHED_ELEMENTS = 192 * 1024;

/**
 * The CPU does not prefetch rows that lie this many elements apart, and few of them fit the L1 cache together. They are
 * prefetched `ROWS_AHEAD` steps before their use.
 */
const FAR_STEP = 128;
const ROWS_AHEAD = 6;

/** The sums that stay in registers: `counts[axis]` entries along each axis, and whole vectors along that of the lanes. */
interface RegisterBlock {
  readonly laneAxis: number;
  readonly counts: readonly number[];
}

interface UnpackedProduct extends Required<MatmulSpec>, RegisterBlock {
  /** If set, each block of the depth writes its own result, this many elements after that of the last. */
  readonly partStride?: D.Dim;
}

/** The strides of A and of B along each axis of the result. */
function operandStrides({ a, b }: MatmulSpec): [D.Dim[], D.Dim[]] {
  return [a.strides.with(-1, 0), b.strides.with(-2, 0)];
}

/** Whether the product is Aᵀ × B for some A and B whose rows are contiguous. */
const sumsOverRows = ({ a, b }: MatmulSpec) => a.strides.at(-2) === 1 && b.strides.at(-1) === 1;

/** The block that loads least for each sum, of those that divide the result evenly. Any height suits symbolic rows. */
function bestBlock({ lanes, accumulators }: Target, spec: MatmulSpec, laneAxis: number) {
  const { shape } = spec.output;
  const strides = operandStrides(spec);
  const sharesOperand = (axis: number) => strides.some((own) => own[axis] === 0);
  const sharing = range(shape.length).filter((axis) => axis !== laneAxis && shape[axis] !== 1 && sharesOperand(axis));
  const axes = [laneAxis, ...sharing.slice(-2)];
  const options = axes.map((axis) => {
    const extent = shape[axis];
    const entries = typeof extent !== "number" ? 1 : axis === laneAxis ? Math.ceil(extent / lanes) : extent;
    const most = axis === laneAxis ? accumulators / 4 : accumulators / 2;
    if (axis === shape.length - 2 && typeof extent !== "number") return range(most + 1).slice(1);
    return range(most + 1).filter((count) => entries % count === 0);
  });
  let best = { laneAxis, counts: shape.map(() => 1), loadsPerSum: 2 };
  forEachIndex(
    options.map(({ length }) => length),
    (choice) => {
      const counts = shape.map((_, axis) => options[axes.indexOf(axis)]?.[choice[axes.indexOf(axis)]] ?? 1);
      const [ofA, ofB] = strides.map((own) => sizeOf(counts.filter((_, axis) => own[axis] !== 0)));
      const loadsPerSum = (ofA + ofB) / sizeOf(counts);
      if (sizeOf(counts) <= accumulators && loadsPerSum < best.loadsPerSum) best = { laneAxis, counts, loadsPerSum };
    },
  );
  return best;
}

/** Undefined for a product that should pack its B. */
export function unpackedBlock(target: Target, spec: MatmulSpec): RegisterBlock | undefined {
  const { a, b, output } = spec;
  const { shape } = output;
  const [m, n] = shape.slice(-2);
  if (isConstant(b) || typeof n !== "number" || shape.includes(0)) return undefined;
  if (typeof m !== "number") {
    // If one block spans all columns, A is read only once. The last block may read a few elements past A's end.
    const block = sumsOverRows(spec) ? bestBlock(target, spec, shape.length - 1) : undefined;
    return block && n <= block.counts[block.laneAxis] * target.lanes ? block : undefined;
  }
  const batch = range(shape.length - 2).filter((axis) => shape[axis] !== 1 && b.strides[axis] !== 0);
  const contiguous = batch.find((axis) => b.strides[axis] === 1 && a.strides[axis] === 1);
  const fillsLanes = contiguous !== undefined && estimate(shape[contiguous]) >= target.lanes;
  const [longest] = batch.toSorted((p, q) => estimate(shape[q]) - estimate(shape[p]));
  if ((fillsLanes && m === 1) || (m * n <= MAX_TINY_RESULT && longest !== undefined)) {
    return bestBlock(target, spec, contiguous ?? longest);
  }
  const depth = a.shape[shape.length - 1];
  const isSmall = Math.min(m, n) <= MAX_NARROW_SIDE || D.knownAtMost(depth, DEPTH_BLOCK);
  if (!sumsOverRows(spec) || !isSmall) return undefined;
  const block = bestBlock(target, spec, shape.length - 1);
  return block.loadsPerSum <= MAX_LOADS_PER_SUM || n <= target.lanes ? block : undefined;
}

/** A task takes one register block's place on every axis but that of the lanes, for one block of the depth. */
function emitUnpacked(k: KernelBuilder, spec: UnpackedProduct): LaunchSize {
  const { a, b, output, epilogue, laneAxis, counts, partStride } = spec;
  const { lanes } = k.target;
  const results = [output, ...epilogue.inputs];
  const strides = [...operandStrides(spec), ...results.map((view) => view.strides)];
  const axes = output.shape.map((extent, axis): LoopAxis => ({ extent, strides: strides.map((own) => own[axis]) }));
  const depth = a.shape[axes.length - 1];
  const parts = partStride === undefined ? 1 : D.ceilDiv(depth, DEPTH_BLOCK);
  const grid = [parts, ...axes.map(({ extent }, axis) => (axis === laneAxis ? 1 : D.ceilDiv(extent, counts[axis])))];

  const [part, ...place] = unravel(k, k.task, grid);
  const [firstTerm, terms] = parts === 1 ? [k.size(0), k.size(depth)] : blockOf(k, depth, DEPTH_BLOCK, part);
  const origins = [a, b, ...results].map((view, i) => Pointer.to(k, i === 2 ? "write" : "read", view));
  origins[2] = origins[2].plus(part.mul(k.size(partStride ?? 0)));
  const corners = axes.reduce((at, axis, i) => advance(k, at, axis, place[i].mul(counts[i])), origins);
  const alongDepth: LoopAxis = { extent: depth, strides: [a.strides[axes.length - 1], b.strides[axes.length - 2]] };
  const along = axes[laneAxis];
  const width = counts[laneAxis] * lanes;
  const rows: number[][] = [];
  forEachIndex(counts.with(laneAxis, 1), (index) => rows.push([...index]));
  const offsetOf = (view: number, index: readonly number[]) =>
    D.sum(index.map((i, axis) => D.mul(i, strides[view][axis])));
  const sums = new Pointer("float32", k.scratch);
  const laneBlocks = D.ceilDiv(along.extent, width);
  const rowAxis = axes.length - 2;
  const [, height] = blockOf(k, axes[rowAxis].extent, counts[rowAxis], place[rowAxis]);

  /**
   * Where A and B lie for the next block of the depth, or else for the next entry of a batch. The `sharers` tasks that
   * work on the present block or entry each prefetch a part of that, and this task is number `sharer` among them.
   */
  function nextOperands(): { stretches: Stretch[]; sharers: D.Dim; sharer: IrValue } | undefined {
    // The innermost axis on which the sharers all have the same place. It is -1 if there is none.
    const moving =
      parts !== 1 ? rowAxis - 1 : range(Math.min(laneAxis, rowAxis)).findLast((axis) => grid[axis + 1] !== 1);
    if (moving === undefined || !usesPrefetchLists(k.target)) return undefined;
    const shared = axes
      .slice(0, moving + 1)
      .reduce((at, axis, i) => advance(k, at, axis, place[i].mul(counts[i])), origins);
    const stretches = alongDepth.strides.map((step, view): Stretch => {
      if (parts !== 1) {
        return {
          first: shared[view].plus(firstTerm.add(DEPTH_BLOCK).mul(k.size(step))),
          count: D.mul(step, DEPTH_BLOCK),
        };
      }
      // Entries may overlap, as windows do. What is new then starts after the last line that this one reads.
      const lastLine = offsetOf(view, rows[rows.length - 1]);
      const count = D.mul(strides[view][moving], counts[moving]);
      return { first: shared[view].plus(k.size(D.max(D.add(lastLine, D.mul(depth, step)), count))), count };
    });
    const sharers = D.product(grid.slice(moving + 2));
    return { stretches, sharers, sharer: unravel(k, k.task, [D.product(grid.slice(0, moving + 2)), sharers])[1] };
  }

  /** For A and B, the offsets of the cache lines to prefetch in each step. */
  const linesAhead = alongDepth.strides.map((step, view) => {
    if (!usesPrefetchLists(k.target) || laneAxis !== rowAxis + 1 || D.knownAtMost(step, FAR_STEP - 1)) return [];
    const perLine = CACHE_LINE / 4;
    const offsets =
      view === 0 ? [counts[rowAxis] - 1] : range(Math.ceil(width / perLine)).map((line) => line * perLine);
    return offsets.map((offset) => ({ rows: D.mul(step, ROWS_AHEAD), offset }));
  });

  const next = nextOperands();
  const storesSums =
    epilogue.formula.op === "input" &&
    epilogue.inputs.length === 0 &&
    output.strides[laneAxis] === 1 &&
    D.mod(along.extent, lanes) === 0;

  k.for(0, k.size(laneBlocks), 1, (block) => {
    const [start, count] = blockOf(k, along.extent, width, block);
    const first = advance(k, corners, along, start);
    const vectors = range(counts[laneAxis]).map((vector): Lanes => {
      // Only a strided operand needs to know where the axis ends: a contiguous one may be read past its end.
      const left = k.let(count.sub(vector * lanes));
      return { start: k.size(vector * lanes), count: D.mod(along.extent, lanes) === 0 ? undefined : left };
    });
    const placeOfRow = (index: readonly number[]) => first[2].plus(k.size(offsetOf(2, index))).pin(k);
    // The gradient of a weight goes to memory that is in no cache, and its lines can arrive during the sum.
    if (storesSums && parts === 1 && usesPrefetchLists(k.target)) {
      for (const place of rows.map(placeOfRow)) {
        for (let offset = 0; offset < width; offset += CACHE_LINE / 4) k.prefetch(place.plus(offset).address);
      }
    }
    const totals = rows.map(() => vectors.map(() => k.variable(floats(0))));
    const addresses = advance(k, first.slice(0, 2), alongDepth, firstTerm).map(({ address }) => k.variable(address));
    const pointers = addresses.map((address, view) => new Pointer(first[view].dtype, address));
    const prefetches = next?.stretches.map((stretch) =>
      prefetchInSteps(k, stretch, {
        part: next.sharer.mul(k.size(laneBlocks)).add(block),
        parts: D.mul(next.sharers, laneBlocks),
        steps: parts === 1 ? depth : DEPTH_BLOCK,
      }),
    );
    k.for(0, terms, 1, () => {
      for (const prefetch of prefetches ?? []) prefetch();
      for (const [view, lines] of linesAhead.entries()) {
        for (const { rows, offset } of lines) k.prefetch(pointers[view].plus(k.size(rows)).plus(offset).address, 1);
      }
      const operands = streamsAlong(k, pointers, along);
      const loaded = new Map<string, IrValue>();
      const factor = (view: number, index: readonly number[], vector: number) => {
        const offset = offsetOf(view, index);
        const key = [view, D.keyOf(offset), along.strides[view] === 0 ? 0 : vector].join();
        const stream = { ...operands[view], first: operands[view].first.plus(k.size(offset)) };
        const value = loaded.get(key) ?? asVector(read(k, stream, vectors[vector]));
        loaded.set(key, value);
        return value;
      };
      for (const [row, index] of rows.entries()) {
        for (const [vector, total] of totals[row].entries()) {
          k.set(total, factor(0, index, vector).fma(factor(1, index, vector), total));
        }
      }
      for (const [view, at] of pointers.entries()) {
        k.set(addresses[view], at.plus(k.size(alongDepth.strides[view])).address);
      }
    });
    if (storesSums) {
      for (const [row, index] of rows.entries()) {
        k.if(k.size(index[rowAxis]).lt(height), () => {
          const target = placeOfRow(index);
          for (const [vector, total] of totals[row].entries()) target.plus(vector * lanes).store(k, total);
        });
      }
      return;
    }
    for (const [i, total] of totals.flat().entries()) sums.plus(i * lanes).store(k, total);
    k.for(0, rows.length, 1, (row) => {
      const index = unravel(k, row, counts.with(laneAxis, 1));
      const streams = streamsAlong(
        k,
        axes.reduce((at, axis, i) => advance(k, at, axis, index[i]), first),
        along,
      );
      const own = sums.plus(row.mul(width)).pin(k);
      k.if(index[rowAxis].lt(height), () =>
        forEachVector(k, along.extent, count, (vector) =>
          emitFormula(k, epilogue.formula, streams.slice(2), vector, own.plus(vector.start).load("vf32")),
        ),
      );
    });
  });
  return {
    tasks: D.product(grid),
    scratchBytes: 4 * rows.length * width,
    flops: D.mul(2, D.product(output.shape), depth),
  };
}

/** The same product as Bᵀ × Aᵀ, whose result is seen transposed. */
function transposed({ a, b, output, epilogue = NO_EPILOGUE }: MatmulSpec): MatmulSpec {
  const rank = a.shape.length;
  const turned = (view: View) => D.permuteLayout(view, [...range(rank - 2), rank - 1, rank - 2]);
  return {
    a: turned(b),
    b: turned(a),
    output: turned(output),
    epilogue: { ...epilogue, inputs: epilogue.inputs.map(turned) },
  };
}

/** The instructions that one term of a whole matrix takes: its multiplications, and its loads. */
function costOfTerm(target: Target, spec: MatmulSpec): number {
  const { shape } = spec.output;
  const [m, n] = shape.slice(-2).map(estimate);
  return m * Math.ceil(n / target.lanes) * (1 + bestBlock(target, spec, shape.length - 1).loadsPerSum);
}

export function unpackedProduct(s: Schedule, spec: MatmulSpec, { laneAxis, counts }: RegisterBlock): void {
  const { a, b, output, epilogue = NO_EPILOGUE } = spec;
  const { shape } = output;
  const depth = a.shape[shape.length - 1];
  const product = { a, b, laneAxis, counts };
  // A symbolic number of rows is likely to make enough tasks.
  if (laneAxis !== shape.length - 1 || D.knownAtMost(depth, DEPTH_BLOCK) || typeof shape.at(-2) !== "number") {
    s.launch("matmul", emitUnpacked, { ...product, output, epilogue });
    return;
  }
  // The sum of the parts copies the result anyway, so lanes may follow either of its sides.
  const other = transposed(spec);
  if (costOfTerm(s.target, other) < costOfTerm(s.target, spec)) {
    unpackedProduct(s, other, bestBlock(s.target, other, laneAxis));
    return;
  }
  const parts = s.allocate("float32", [D.ceilDiv(depth, DEPTH_BLOCK), ...shape]);
  const withoutParts = (view: View): View => ({ ...view, shape, strides: view.strides.slice(1) });
  const partStride = parts.strides[0];
  s.launch("matmul", emitUnpacked, { ...product, output: withoutParts(parts), epilogue: NO_EPILOGUE, partStride });
  const total = s.allocate("float32", [1, ...shape]);
  reduce(s, { operation: "sum", input: parts, axes: [0], output: total });
  pointwise(s, { formula: epilogue.formula, inputs: [...epilogue.inputs, withoutParts(total)], output });
}

/**
 * For a wide Aᵀ × B whose depth is symbolic, adds a launch that runs it at the depths where packing would not pay. Returns
 * a dim that is 1 at those, and otherwise 0.
 */
export function unpackedIfShallow(s: Schedule, spec: MatmulSpec): D.Dim {
  const { a, b, output, epilogue = NO_EPILOGUE } = spec;
  const last = output.shape.length - 1;
  const [m, n] = output.shape.slice(-2);
  const depth = a.shape[last];
  const areRunTime = typeof depth !== "number" && !isKnownAtLoad(a) && !isKnownAtLoad(b);
  const isFixed = typeof m === "number" && typeof n === "number" && !output.shape.includes(0);
  if (!areRunTime || !isFixed || !sumsOverRows(spec) || !usesPrefetchLists(s.target)) return 0;
  const { loadsPerSum, ...block } = bestBlock(s.target, spec, last);
  if (loadsPerSum > MAX_WIDE_LOADS_PER_SUM) return 0;
  const isShallow = D.isLess(depth, Math.min(DEPTH_BLOCK, Math.floor(CACHED_ELEMENTS / n)) + 1);
  s.launch("matmul", emitUnpacked, { a, b, output, epilogue, ...block }, isShallow);
  return isShallow;
}
