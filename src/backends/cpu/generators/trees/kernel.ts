/**
 * Tree ensembles. A task turns the features of some rows into keys. It then takes the trees a group at a time, finds
 * each row's leaves, and adds their weights to the row's totals, in float64 and in the order of the trees.
 *
 * Neither way of finding leaves jumps on a feature's value, which the CPU could not predict:
 * - A walk takes one row down all the trees of a group at once.
 * - A sweep applies every test of one tree to vectors of rows. It is faster for small trees and many rows.
 */
import * as D from "../../../../dims/index.ts";
import { present } from "../../../../errors.ts";
import type { View } from "../../../../plan/buffers.ts";
import type { TreesSpec } from "../../../../plan/kernel-calls.ts";
import { isFloat } from "../../../../tensor/dtype.ts";
import { range } from "../../../../tensor/shape.ts";
import { Tensor } from "../../../../tensor/tensor.ts";
import type { KernelBuilder } from "../../ir/builder.ts";
import { constant, type IrValue, lift, load } from "../../ir/value.ts";
import { blockOf } from "../../loops/axes.ts";
import { Pointer } from "../../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../../schedule.ts";
import { widened } from "../pointwise.ts";
import { emitKey, type KeyBits } from "./keys.ts";
import { columnBytes, ENTRY, GROUP, GROUP_SIZE, layOutForest, nodeLayout, ROWS, STEP, TREE } from "./tables.ts";

type TableName = "features" | "nodes" | "entries" | "steps" | "groups";

interface ForestViews
  extends Pick<TreesSpec, "input" | "aggregate" | "base" | "output" | "reached">,
    Record<TableName, View> {
  readonly treeCount: number;
  readonly hasLongLeaves: boolean;
  readonly walkSteps: number;
}

/** A task's rows, and the addresses of its scratch memory. */
interface Task {
  readonly firstRow: IrValue;
  readonly rowCount: IrValue;
  /** [tree of the group, row]: the entries of the leaf that the row has reached. */
  readonly leaves: IrValue;
  /** [column, row] */
  readonly keys: IrValue;
  /** [row, target] of float64, with one spare target. */
  readonly totals: IrValue;
}

const LEAVES_OF_TREE = 4 * ROWS;

/** Vectors of rows that a sweep moves at once. */
const SWEPT_VECTORS = 4;

/** A total that no leaf has changed. Weights are finite and never -0, so no other total has these bits. */
const UNTOUCHED = { sum: -0, mean: -0, min: Infinity, max: -Infinity } as const;

const bitsOf = (value: number) => constant(new BigInt64Array(Float64Array.of(value).buffer)[0], "i64");

/** Integers are compared as the nearest float64. */
const keyBitsOf = ({ dtype }: View): KeyBits => (dtype === "float32" ? 32 : 64);

const totalsPerRow = ({ output }: ForestViews) => Number(output.shape[1]) + 1;

const addressOf = (k: KernelBuilder, view: View) => Pointer.to(k, "read", view).address;

const indexAt = (address: IrValue, offset = 0) => load("i32", "i32", address, offset).convert("index");

function makeKeys(k: KernelBuilder, { input, features }: ForestViews, { firstRow, rowCount, keys }: Task): void {
  const bits = keyBitsOf(input);
  const type = `i${bits}` as const;
  const [rowStride, featureStride] = input.strides.map((stride) => k.size(stride));
  const corner = Pointer.to(k, "read", input).plus(firstRow.mul(rowStride)).pin(k);
  const table = addressOf(k, features);
  k.for(0, k.size(features.shape[0]), 1, (column) => {
    const values = corner.plus(indexAt(table.add(column.mul(4))).mul(featureStride)).pin(k);
    const first = k.let(keys.add(column.add(1).mul(columnBytes(bits))));
    k.for(0, rowCount, 1, (row) => {
      const value = values.plus(row.mul(rowStride));
      const key = k.let(first.add(row.mul(bits / 8)));
      if (!isFloat(input.dtype)) k.store("f64", key, 0, value.load("i64").convert("f64"));
      const floatBits = k.let(load(type, type, isFloat(input.dtype) ? value.address : key));
      k.store(type, key, 0, emitKey(k, floatBits, bits));
    });
  });
}

function walk(k: KernelBuilder, spec: ForestViews, { rowCount, keys, leaves }: Task, group: IrValue): void {
  const bits = keyBitsOf(spec.input);
  const layout = nodeLayout(bits);
  const keyAt = (address: IrValue, offset = 0) => load(`i${bits}`, `i${bits}`, address, offset);
  const nodes = addressOf(k, spec.nodes);
  k.for(0, rowCount, 1, (row) => {
    const keysOfRow = k.let(keys.add(row.mul(bits / 8)));
    const rootOf = (tree: number) => nodes.add(indexAt(group, GROUP.trees + tree * TREE.bytes + TREE.root));
    const places = range(GROUP_SIZE).map((tree) => k.variable(rootOf(tree)));
    const stepsLeft = k.variable(indexAt(group, GROUP.depth));
    // It stays 0 in a round that finds every walk at a leaf.
    const columnsRead = k.variable(lift(0));
    const round = () => {
      k.set(columnsRead, 0);
      for (const node of places) {
        const column = k.let(indexAt(node, layout.column));
        const fails = keyAt(node, layout.limit).lt(keyAt(keysOfRow.add(column)).add(keyAt(node, layout.bias)));
        k.set(columnsRead, columnsRead.or(column));
        k.set(node, nodes.add(indexAt(node, layout.children)).add(fails.convert("index").mul(layout.bytes)));
      }
      k.set(stepsLeft, stepsLeft.sub(1));
    };
    k.repeat(round, columnsRead.ne(0).and(stepsLeft.ne(0)));
    const found = k.let(leaves.add(row.mul(4)));
    for (const [tree, node] of places.entries()) {
      k.store("i32", found, tree * LEAVES_OF_TREE, load("i32", "i32", node, layout.bias));
    }
  });
}

/** Lanes past the last row hold junk keys, and reach some leaf that nothing reads. */
function sweep(k: KernelBuilder, spec: ForestViews, { rowCount, keys, leaves }: Task, group: IrValue): void {
  const { lanes } = k.target;
  const steps = addressOf(k, spec.steps);
  const spreadAt = (address: IrValue, offset: number) => load("i32", "i32", address, offset).splat();
  k.for(0, GROUP_SIZE, 1, (index) => {
    const tree = k.let(group.add(index.mul(TREE.bytes)).add(GROUP.trees));
    k.for(0, rowCount, SWEPT_VECTORS * lanes, (row) => {
      const keysOfRows = k.let(keys.add(row.mul(4)));
      const places = range(SWEPT_VECTORS).map(() => k.variable(spreadAt(tree, TREE.firstLeaf)));
      k.for(indexAt(tree, TREE.firstStep), indexAt(tree, TREE.endStep), STEP.bytes, (offset) => {
        const step = k.let(steps.add(offset));
        const column = new Pointer("int32", keysOfRows.add(indexAt(step, STEP.column))).pin(k);
        const [bias, limit, from, jump] = [STEP.bias, STEP.limit, STEP.from, STEP.jump].map((field) =>
          k.let(spreadAt(step, field)),
        );
        for (const [vector, place] of places.entries()) {
          const passes = column
            .plus(vector * lanes)
            .load("vi32")
            .add(bias)
            .le(limit);
          k.set(place, place.add(passes.and(place.eq(from)).select(jump, 0)));
        }
      });
      const found = new Pointer("int32", leaves.add(index.mul(LEAVES_OF_TREE))).plus(row).pin(k);
      for (const [vector, place] of places.entries()) found.plus(vector * lanes).store(k, place);
    });
  });
}

function addLeaves(k: KernelBuilder, spec: ForestViews, { rowCount, leaves, totals }: Task): void {
  const { aggregate, hasLongLeaves } = spec;
  const entries = addressOf(k, spec.entries);
  function combined(total: IrValue, weight: IrValue): IrValue {
    if (aggregate === "sum" || aggregate === "mean") return total.add(weight);
    return (aggregate === "min" ? weight.lt(total) : total.lt(weight)).select(weight, total);
  }
  k.for(0, rowCount, 1, (row) => {
    const totalsOfRow = k.let(totals.add(row.mul(8 * totalsPerRow(spec))));
    const found = k.let(leaves.add(row.mul(4)));
    for (const tree of range(GROUP_SIZE)) {
      const entry = k.variable(entries.add(indexAt(found, tree * LEAVES_OF_TREE)));
      const addEntry = () => {
        const total = k.let(totalsOfRow.add(indexAt(entry, ENTRY.target)));
        k.store("f64", total, 0, combined(load("f64", "f64", total), load("f64", "f64", entry, ENTRY.weight)));
      };
      const addAndAdvance = () => {
        addEntry();
        k.set(entry, entry.add(ENTRY.bytes));
      };
      if (hasLongLeaves) k.repeat(addAndAdvance, indexAt(entry.sub(ENTRY.bytes), ENTRY.isLast).eq(0));
      else addEntry();
    }
  });
}

function storeScores(k: KernelBuilder, spec: ForestViews, { firstRow, rowCount, totals }: Task): void {
  const { aggregate, output, reached, treeCount } = spec;
  const base = addressOf(k, spec.base);
  k.for(0, rowCount, 1, (row) =>
    k.for(0, k.size(output.shape[1]), 1, (target) => {
      const store = (view: View, value: IrValue) => {
        const [rowStride, targetStride] = view.strides.map((stride) => k.size(stride));
        const place = Pointer.to(k, "write", view).plus(firstRow.add(row).mul(rowStride).add(target.mul(targetStride)));
        const type = view.dtype === "float64" ? "f64" : "f32";
        k.store(type, place.address, 0, value.convert(type));
      };
      const at = k.let(totals.add(row.mul(totalsPerRow(spec)).add(target).mul(8)));
      const isReached = k.let(load("i64", "i64", at).ne(bitsOf(UNTOUCHED[aggregate])));
      const total = isReached.select(load("f64", "f64", at), 0);
      const aggregated = aggregate === "mean" ? total.div(treeCount) : total;
      const score = k.let(aggregated.add(load("f64", "f64", base.add(target.mul(8)))));
      store(output, score);
      if (reached) store(reached, isReached.select(score, Number.NaN));
    }),
  );
}

function emitTrees(k: KernelBuilder, spec: ForestViews): LaunchSize {
  const [rows] = spec.input.shape;
  const bits = keyBitsOf(spec.input);
  const keysStart = GROUP_SIZE * LEAVES_OF_TREE;
  const totalsStart = keysStart + (Number(spec.features.shape[0]) + 1) * columnBytes(bits);
  const [firstRow, rowCount] = blockOf(k, rows, ROWS, k.task);
  const [leaves, keys, totals] = [0, keysStart, totalsStart].map((start) => k.let(k.scratch.add(start)));
  const task = { firstRow, rowCount, leaves, keys, totals };

  makeKeys(k, spec, task);
  const untouched = bitsOf(UNTOUCHED[spec.aggregate]);
  k.for(0, rowCount.mul(totalsPerRow(spec)), 1, (i) => k.store("i64", totals.add(i.mul(8)), 0, untouched));
  const groups = addressOf(k, spec.groups);
  k.for(0, 4 * Number(spec.groups.shape[0]), GROUP.bytes, (offset) => {
    const group = k.let(groups.add(offset));
    const isSwept = spec.steps.shape[0] === 0 ? constant(0, "bool") : indexAt(group, GROUP.sweepFrom).le(rowCount);
    k.if(
      isSwept,
      () => sweep(k, spec, task, group),
      () => walk(k, spec, task, group),
    );
    addLeaves(k, spec, task);
  });
  storeScores(k, spec, task);
  return {
    tasks: D.ceilDiv(rows, ROWS),
    scratchBytes: totalsStart + 8 * ROWS * totalsPerRow(spec),
    flops: D.mul(rows, 8 * spec.walkSteps),
  };
}

export function trees(s: Schedule, spec: TreesSpec): void {
  const { input, aggregate, base, output, reached } = spec;
  const read = ({ buffer }: View) => present(s.weightIn(buffer)).tensor().numbers();
  const data = {
    roots: read(spec.roots),
    branches: read(spec.branches),
    ranges: read(spec.ranges),
    leafStarts: read(spec.leafStarts),
    targets: read(spec.targets),
    weights: read(spec.weights),
    width: Number(output.shape[1]),
  };
  const tables = layOutForest(data, keyBitsOf(input), s.target.lanes);
  const table = (name: TableName) => s.constant(Tensor.from(tables[name]));
  s.launch("trees", emitTrees, {
    input: widened(s, input),
    aggregate,
    base,
    output,
    reached,
    features: table("features"),
    nodes: table("nodes"),
    entries: table("entries"),
    steps: table("steps"),
    groups: table("groups"),
    treeCount: data.roots.length,
    hasLongLeaves: tables.hasLongLeaves,
    walkSteps: tables.walkSteps,
  });
}
