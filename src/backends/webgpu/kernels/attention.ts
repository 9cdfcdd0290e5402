/** Two products with a softmax between them. The scores are stored only where there are few queries. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { powerOfTwo } from "../loops/axes.ts";
import { FEW_ROWS } from "../products/multiply.ts";
import { fourAlong } from "../products/quads.ts";
import { multiplyRows } from "../products/rows.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { float } from "../wgsl/types.ts";
import { matrixProduct } from "./matmul.ts";
import { softmax } from "./reduce.ts";

/** A few queries would give one pass too few workgroups, whereas each of these three kernels spreads over the keys. */
function attendInSteps(s: Schedule, spec: AttentionSpec, queryCount: D.Dim): void {
  const cut = (view: View) => ({ ...view, shape: view.shape.with(-2, queryCount) });
  const cutInputs = ({ formula, inputs }: Epilogue) => ({ formula, inputs: inputs.map(cut) });
  const output = cut(spec.output);
  const shape = output.shape.with(-1, spec.keys.shape[spec.keys.shape.length - 1]);
  const [scores, weights] = range(2).map(() => s.allocate("float32", shape));
  const first = matrixProduct({ a: cut(spec.queries), b: spec.keys, output: scores, epilogue: cutInputs(spec.scores) });
  multiplyRows(s, { ...first, name: "scores" }, 1);
  softmax(s, { input: scores, axis: shape.length - 1, log: false, output: weights }, cutInputs(spec.weights));
  const second = matrixProduct({ a: weights, b: spec.values, output, epilogue: cutInputs(spec.epilogue) });
  multiplyRows(s, { ...second, name: "attention" }, 1);
}

/** The invocations of a workgroup, and the keys in a block. */
const THREADS = 64;

/** The floats of the queries that a workgroup holds in its memory, and the most sums that it holds in registers. */
const ROOM = 2048;

const MINUS_INFINITY = float(Number.NEGATIVE_INFINITY);

/**
 * A workgroup takes some queries through the keys, a block at a time. First each invocation scores one key, and then it
 * adds the block's values to the channels that it owns. A vec4f holds four queries.
 *
 * The sums are kept relative to the greatest score so far, and are scaled down when that grows. A formula on the weights
 * needs them final, so with one the keys are gone through twice.
 */
function onePassCode(k: Shader, spec: AttentionSpec, vectors: number, grid: readonly D.Dim[]): string {
  const { queries, keys, values, scores, weights, output, epilogue } = spec;
  const [queryCount, features] = queries.shape.slice(-2) as [D.Dim, number];
  const [keyCount, channels] = values.shape.slice(-2) as [D.Dim, number];
  const paddedFeatures = 4 * Math.ceil(features / 4);
  const outer = k.unravel("group", grid);
  const batch = outer.slice(0, -1).map((_, axis) => `batch${axis}`);
  const owned = range(Math.ceil(channels / THREADS));
  const isOnePass = weights.formula.op === "input" && weights.formula.index === weights.inputs.length;
  const each = (write: (v: number) => string) => range(vectors).map(write).join("\n    ");
  const eachSum = (write: (sum: string, v: number, c: number) => string) =>
    each((v) => owned.map((c) => write(`sums${v}_${c}`, v, c)).join(" "));
  /** Applies a formula to each lane of a block's entries for this invocation's key. */
  const applyToBlock = (work: Epilogue, result: string) => /* wgsl */ `for (var v = 0; v < ${vectors}; v++) {
      var entries = block[v * ${THREADS} + thread];
      for (var lane = 0; lane < 4; lane++) {
        entries[lane] = ${k.apply(work, [...batch, "min(firstQuery + 4 * v + lane, lastQuery)", "key"], result)};
      }
      block[v * ${THREADS} + thread] = entries;
    }`;
  k.declare(`var<workgroup> held: array<vec4f, ${Math.max(vectors * paddedFeatures, 1)}>;`);
  k.declare(`var<workgroup> block: array<vec4f, ${vectors * THREADS}>;`);
  k.declare(`var<workgroup> greatest: array<f32, ${4 * vectors}>;`);
  const lanes = (write: (lane: string, place: number) => string) => `vec4f(${[..."xyzw"].map(write).join(", ")})`;
  // While every score is -Infinity, subtracting that would give NaN.
  const powers = k.function(
    "powers",
    `(x: vec4f, top: vec4f) -> vec4f { return ${lanes((i) => `exponential(x.${i} - select(top.${i}, 0, equal(top.${i}, ${MINUS_INFINITY})))`)}; }`,
  );
  const scoreBlock = /* wgsl */ `let count = min(${k.size(keyCount)} - start, ${THREADS});
    let key = start + min(thread, count - 1);
    ${each((v) => `var scores${v} = vec4f(0);`)}
    for (var feature = 0; feature < ${features}; feature += 4) {
      let four = select(vec4f(0), ${fourAlong(k, keys, batch.length, [...batch, "feature", "key"])}, feature + vec4i(0, 1, 2, 3) < vec4i(${features}));
      ${each((v) => `scores${v} += ${[..."xyzw"].map((lane, i) => `held[(feature + ${i}) * ${vectors} + ${v}] * four.${lane}`).join(" + ")};`)}
    }
    ${each((v) => `block[${v * THREADS} + thread] = scores${v};`)}
    ${applyToBlock(scores, "entries[lane]")}`;
  const toPowers = each((v) => `block[${v * THREADS} + thread] = ${powers}(block[${v * THREADS} + thread], top${v});`);
  const raiseTop = /* wgsl */ `workgroupBarrier();
    if (thread < ${4 * vectors}) {
      for (var i = 0; i < count; i++) { greatest[thread] = maximum(greatest[thread], block[thread / 4 * ${THREADS} + i][thread % 4]); }
    }
    workgroupBarrier();
    ${each((v) => `let raised${v} = ${lanes((_, i) => `greatest[${4 * v + i}]`)}; let shrink${v} = ${powers}(top${v}, raised${v}); top${v} = raised${v}; totals${v} *= shrink${v};`)}
    ${isOnePass ? eachSum((sum, v) => `${sum} *= shrink${v};`) : ""}`;
  const addTotals = each((v) => `totals${v} += weights${v};`);
  const addValues = /* wgsl */ `${owned.map((c) => `let value${c} = ${k.load(values, [...batch, "start + i", `min(thread + ${c * THREADS}, ${channels - 1})`])};`).join(" ")}
      ${eachSum((sum, v, c) => `${sum} += weights${v} * value${c};`)}`;
  const forEachBlock = (
    prepare: string,
    add: string,
  ) => /* wgsl */ `for (var start = 0; start < ${k.size(keyCount)}; start += ${THREADS}) {
    ${scoreBlock}
    ${prepare}
    workgroupBarrier();
    for (var i = 0; i < count; i++) {
      ${each((v) => `let weights${v} = block[${v * THREADS} + i];`)}
      ${add}
    }
    workgroupBarrier();
  }`;
  const gathered = (name: (v: number) => string) => `array(${range(vectors).map(name).join(", ")})`;
  const keepTotals = `var totals = ${gathered((v) => `totals${v}`)};`;
  const passes = isOnePass
    ? [forEachBlock(raiseTop + toPowers, addTotals + addValues), keepTotals]
    : [
        forEachBlock(raiseTop + toPowers, addTotals),
        keepTotals,
        forEachBlock(toPowers + applyToBlock(weights, "divide(entries[lane], totals[v][lane])"), addValues),
      ];
  const index = [...batch, "firstQuery + q", "channel"];
  const sum = "sums[c][q / 4][q % 4]";
  const result = isOnePass ? `select(divide(${sum}, totals[q / 4][q % 4]), 0, ${k.size(keyCount)} == 0)` : sum;
  const queryAt = (lane: number) =>
    k.load(queries, [...batch, `min(firstQuery + i % ${vectors} * 4 + ${lane}, lastQuery)`, `i / ${vectors}`]);
  return /* wgsl */ `${batch.map((name, axis) => `let ${name} = ${outer[axis]};`).join(" ")}
  let firstQuery = ${outer[batch.length]} * ${4 * vectors};
  let lastQuery = ${k.size(queryCount)} - 1;
  // Workgroup memory starts as zeros, which stay in place of the features past the last.
  for (var i = thread; i < ${vectors * features}; i += ${THREADS}) { held[i] = ${lanes((_, lane) => queryAt(lane))}; }
  if (thread < ${4 * vectors}) { greatest[thread] = ${MINUS_INFINITY}; }
  ${each((v) => `var top${v} = vec4f(${MINUS_INFINITY}); var totals${v} = vec4f(0);`)}
  ${eachSum((name) => `var ${name} = vec4f(0);`)}
  workgroupBarrier();
  ${passes.join("\n  ")}
  var sums = array(${owned.map((c) => gathered((v) => `sums${v}_${c}`)).join(", ")});
  for (var c = 0; thread + c * ${THREADS} < ${channels}; c++) {
    let channel = thread + c * ${THREADS};
    for (var q = 0; q < ${4 * vectors} && firstQuery + q <= lastQuery; q++) { ${k.store(output, index, k.apply(epilogue, index, result))} }
  }`;
}

/** Where only a run tells the number of queries, the kernels of both methods are added, and one's get no workgroups. */
export function attention(s: Schedule, spec: AttentionSpec): void {
  const { shape } = spec.output;
  const [queryCount, features] = spec.queries.shape.slice(-2) as [D.Dim, number];
  const [keyCount, channels] = spec.values.shape.slice(-2) as [D.Dim, number];
  const isFew = D.isLess(queryCount, FEW_ROWS + 1);
  if (isFew !== 0) attendInSteps(s, spec, D.mul(isFew, queryCount));
  if (isFew === 1 || channels === 0) return;
  const vectors = ROOM / 4 / powerOfTwo(Math.max(features, channels), ROOM / 16, ROOM / 4);
  const grid = [...shape.slice(0, -2), D.ceilDiv(queryCount, 4 * vectors)];
  const flops = D.mul(2 * (features + channels), keyCount, ...shape.slice(0, -1));
  const workgroups = D.mul(D.sub(1, isFew), ...grid);
  s.dispatch({ name: "attention", flops, workgroupSize: THREADS, workgroups }, (k) =>
    onePassCode(k, spec, vectors, grid),
  );
}
