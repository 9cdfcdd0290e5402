/**
 * Attention that stores no scores. A workgroup takes some queries through the keys, a block at a time. First each
 * invocation scores one key, and then it adds the block's values to the channels that it owns.
 *
 * The sums are kept relative to the greatest score so far, and are scaled down when that grows. A formula on the weights
 * needs them final, so with one the keys are gone through twice.
 */
import * as D from "../../../dims/index.ts";
import type { AttentionSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { powerOfTwo } from "../loops/axes.ts";
import { fourAlong } from "../products/quads.ts";
import type { Schedule } from "../schedule.ts";
import type { Index, Shader } from "../wgsl/shader.ts";
import { float } from "../wgsl/types.ts";

/** The invocations of a workgroup, and the keys in a block. */
const THREADS = 64;

/** The floats of the queries that a workgroup holds in its memory, and the most sums that it holds in registers. */
const ROOM = 2048;

const MINUS_INFINITY = float(Number.NEGATIVE_INFINITY);

const LANES = [..."xyzw"];

const byLanes = (write: (lane: string, place: number) => string) => `vec4f(${LANES.map(write).join(", ")})`;

/** e^(x - top). While every score is -Infinity, subtracting that would give NaN. */
const POWERS = `(x: vec4f, top: vec4f) -> vec4f { return ${byLanes((i) => `exponential(x.${i} - select(top.${i}, 0, equal(top.${i}, ${MINUS_INFINITY})))`)}; }`;

function sizesOf({ queries, values }: AttentionSpec) {
  const [queryCount, features] = queries.shape.slice(-2) as [D.Dim, number];
  const [keyCount, channels] = values.shape.slice(-2) as [D.Dim, number];
  // The head sizes go up to ROOM / 4, at which a workgroup takes one vector.
  const vectors = ROOM / 4 / powerOfTwo(Math.max(features, channels), ROOM / 16, ROOM / 4);
  return { queryCount, features, keyCount, channels, vectors };
}

/**
 * The steps of the kernel, each as statements. A vec4f has a lane for each of four queries, and `v` numbers such vectors.
 *
 * Workgroup memory has `held`, the queries by feature; `block`, the scores or weights of the block's keys; and `greatest`,
 * each query's greatest score so far. For each vector, an invocation has a copy of that in `top`, the sum of the weights in
 * `totals`, and `sums` for each of its channels.
 */
class Steps {
  private readonly sizes: ReturnType<typeof sizesOf>;
  private readonly batch: Index;
  /** Invocation `thread` owns channel `thread + c * THREADS` for each `c` of these. */
  private readonly owned: readonly number[];

  constructor(
    private readonly k: Shader,
    private readonly spec: AttentionSpec,
  ) {
    this.sizes = sizesOf(spec);
    this.batch = range(spec.output.shape.length - 2).map((axis) => `batch${axis}`);
    this.owned = range(Math.ceil(this.sizes.channels / THREADS));
  }

  /** `place` has the index of the batch, and then the number of the workgroup within that. */
  begin(place: Index): string {
    const { k, batch } = this;
    const { queryCount, features, vectors } = this.sizes;
    // Workgroup memory starts as zeros, which stay in place of the features past the last.
    k.declare(`var<workgroup> held: array<vec4f, ${vectors * 4 * Math.ceil(features / 4)}>;`);
    k.declare(`var<workgroup> block: array<vec4f, ${vectors * THREADS}>;`);
    k.declare(`var<workgroup> greatest: array<atomic<i32>, ${4 * vectors}>;`);
    const query = (lane: number) => `min(firstQuery + i % ${vectors} * 4 + ${lane}, lastQuery)`;
    const feature = byLanes((_, lane) => k.load(this.spec.queries, [...batch, query(lane), `i / ${vectors}`]));
    return /* wgsl */ `${batch.map((name, axis) => `let ${name} = ${place[axis]};`).join(" ")}
  let firstQuery = ${place[batch.length]} * ${4 * vectors};
  let lastQuery = ${k.size(queryCount)} - 1;
  for (var i = thread; i < ${vectors * features}; i += ${THREADS}) { held[i] = ${feature}; }
  if (thread < ${4 * vectors}) { atomicStore(&greatest[thread], order_of(${MINUS_INFINITY})); }
  ${this.eachVector((v) => `var top${v} = vec4f(${MINUS_INFINITY}); var totals${v} = vec4f(0);`)}
  ${this.eachSum((sum) => `var ${sum} = vec4f(0);`)}
  workgroupBarrier();`;
  }

  /** `weigh` turns an invocation's own entries of `block` from scores into weights, and `add` then reads all of them. */
  forEachBlock(weigh: readonly string[], add: string): string {
    const keyCount = this.k.size(this.sizes.keyCount);
    return /* wgsl */ `for (var start = 0; start < ${keyCount}; start += ${THREADS}) {
    let count = min(${keyCount} - start, ${THREADS});
    let key = start + min(thread, count - 1);
    ${[this.score(), ...weigh].join("\n    ")}
    workgroupBarrier();
    ${add}
    workgroupBarrier();
  }`;
  }

  /** All invocations share the search. A NaN that it misses still reaches the totals. */
  raiseTop(): string {
    const queries = 4 * this.sizes.vectors;
    const raise = (v: number) =>
      `let raised${v} = ${byLanes((_, lane) => `of_order(atomicLoad(&greatest[${4 * v + lane}]))`)};
    let shrink${v} = ${this.powers(`top${v}`, `raised${v}`)}; top${v} = raised${v}; totals${v} *= shrink${v};`;
    return /* wgsl */ `workgroupBarrier();
    var best = order_of(${MINUS_INFINITY});
    for (var i = thread / ${queries}; i < count; i += ${THREADS / queries}) { best = max(best, order_of(block[thread % ${queries} / 4 * ${THREADS} + i][thread % 4])); }
    atomicMax(&greatest[thread % ${queries}], best);
    workgroupBarrier();
    ${this.eachVector(raise)}`;
  }

  /** It follows `raiseTop`. */
  shrinkSums(): string {
    return this.eachSum((sum, v) => `${sum} *= shrink${v};`);
  }

  exponentiate(): string {
    return this.eachVector((v) => `${entryOf(v, "thread")} = ${this.powers(entryOf(v, "thread"), `top${v}`)};`);
  }

  /** Applies a formula to this invocation's entries of `block`. `result` is in terms of `entries[lane]` and `v`. */
  apply(formula: Epilogue, result: string): string {
    const index = [...this.batch, "min(firstQuery + 4 * v + lane, lastQuery)", "key"];
    return /* wgsl */ `for (var v = 0; v < ${this.sizes.vectors}; v++) {
      var entries = block[v * ${THREADS} + thread];
      for (var lane = 0; lane < 4; lane++) { entries[lane] = ${this.k.apply(formula, index, result)}; }
      block[v * ${THREADS} + thread] = entries;
    }`;
  }

  addWeights(): string {
    return `for (var i = 0; i < count; i++) { ${this.eachVector((v) => `totals${v} += ${entryOf(v, "i")};`)} }`;
  }

  /** It reads the values of four keys at once, so that it waits for memory less often. */
  addValues({ withWeights }: { withWeights: boolean }): string {
    const { k, batch, owned } = this;
    const four = (c: number) => {
      const index = [...batch, "start + i", `min(thread + ${c * THREADS}, ${this.sizes.channels - 1})`];
      return `let values${c} = ${fourAlong(k, this.spec.values, batch.length, index)};`;
    };
    const addKey = (lane: string, place: number) => /* wgsl */ `if (i + ${place} < count) {
        ${this.eachVector((v) => `let weights${v} = ${entryOf(v, `i + ${place}`)};${withWeights ? ` totals${v} += weights${v};` : ""}`)}
        ${this.eachSum((sum, v, c) => `${sum} += weights${v} * values${c}.${lane};`)}
      }`;
    return /* wgsl */ `for (var i = 0; i < count; i += 4) {
      ${[...owned.map(four), ...LANES.map(addKey)].join("\n      ")}
    }`;
  }

  /** Defines `totals`, an array by vector. */
  keepTotals(): string {
    return `var totals = ${this.byVectors((v) => `totals${v}`)};`;
  }

  /** Stores the results. `resultOf` makes one from its sum and from the total of its weights. */
  end(resultOf: (sum: string, total: string) => string): string {
    const { k } = this;
    const { output, epilogue } = this.spec;
    const index = [...this.batch, "firstQuery + q", "channel"];
    const result = resultOf("sums[c][q / 4][q % 4]", "totals[q / 4][q % 4]");
    return /* wgsl */ `var sums = array(${this.owned.map((c) => this.byVectors((v) => `sums${v}_${c}`)).join(", ")});
  for (var c = 0; thread + c * ${THREADS} < ${this.sizes.channels}; c++) {
    let channel = thread + c * ${THREADS};
    for (var q = 0; q < ${4 * this.sizes.vectors} && firstQuery + q <= lastQuery; q++) { ${k.store(output, index, k.apply(epilogue, index, result))} }
  }`;
  }

  private score(): string {
    const { k, batch } = this;
    const { features, vectors } = this.sizes;
    const four = fourAlong(k, this.spec.keys, batch.length, [...batch, "feature", "key"]);
    const terms = (v: number) => LANES.map((lane, i) => `held[(feature + ${i}) * ${vectors} + ${v}] * four.${lane}`);
    return /* wgsl */ `${this.eachVector((v) => `var scores${v} = vec4f(0);`)}
    for (var feature = 0; feature < ${features}; feature += 4) {
      let four = select(vec4f(0), ${four}, feature + vec4i(0, 1, 2, 3) < vec4i(${features}));
      ${this.eachVector((v) => `scores${v} += ${terms(v).join(" + ")};`)}
    }
    ${this.eachVector((v) => `${entryOf(v, "thread")} = scores${v};`)}
    ${this.apply(this.spec.scores, "entries[lane]")}`;
  }

  private powers(x: string, top: string): string {
    return `${this.k.function("powers", POWERS)}(${x}, ${top})`;
  }

  private eachVector(write: (v: number) => string): string {
    return range(this.sizes.vectors).map(write).join("\n    ");
  }

  private eachSum(write: (sum: string, v: number, c: number) => string): string {
    return this.eachVector((v) => this.owned.map((c) => write(`sums${v}_${c}`, v, c)).join(" "));
  }

  private byVectors(write: (v: number) => string): string {
    return `array(${range(this.sizes.vectors).map(write).join(", ")})`;
  }
}

const entryOf = (vector: number, key: string) => `block[${vector * THREADS} + ${key}]`;

const isIdentity = ({ formula, inputs }: Epilogue) => formula.op === "input" && formula.index === inputs.length;

/** It does nothing in a run in which `isOn` is 0. */
export function attendInOnePass(s: Schedule, spec: AttentionSpec, isOn: D.Dim): void {
  const { shape } = spec.output;
  const { queryCount, features, keyCount, channels, vectors } = sizesOf(spec);
  const grid = [...shape.slice(0, -2), D.ceilDiv(queryCount, 4 * vectors)];
  const flops = D.mul(2 * (features + channels), keyCount, ...shape.slice(0, -1));
  s.dispatch({ name: "attention", flops, workgroupSize: THREADS, workgroups: D.mul(isOn, ...grid) }, (k) => {
    const steps = new Steps(k, spec);
    const once = () => [
      steps.forEachBlock(
        [steps.raiseTop(), steps.shrinkSums(), steps.exponentiate()],
        steps.addValues({ withWeights: true }),
      ),
      steps.keepTotals(),
      steps.end((sum, total) => `select(divide(${sum}, ${total}), 0, ${k.size(keyCount)} == 0)`),
    ];
    const twice = () => [
      steps.forEachBlock([steps.raiseTop(), steps.exponentiate()], steps.addWeights()),
      steps.keepTotals(),
      steps.forEachBlock(
        [steps.exponentiate(), steps.apply(spec.weights, "divide(entries[lane], totals[v][lane])")],
        steps.addValues({ withWeights: false }),
      ),
      steps.end((sum) => sum),
    ];
    return [steps.begin(k.unravel("group", grid)), ...(isIdentity(spec.weights) ? once() : twice())].join("\n  ");
  });
}
