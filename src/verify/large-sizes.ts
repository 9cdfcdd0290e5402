/**
 * Compares two models at sizes that are too large to run, such as minutes of audio, where float32 no longer holds every
 * whole number. With every size fixed, analysis computes each shape and each small tensor just as a run would.
 */
import { Analysis } from "../analysis/index.ts";
import * as D from "../dims/index.ts";
import { quote, TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { isFloat } from "../tensor/dtype.ts";
import { range } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { compareValues, type Tolerance } from "./compare.ts";
import { edgesOf } from "./edges.ts";
import { type FeedMap, sizesOfFeeds } from "./inputs.ts";
import { type SizeAssignment, sizesNear } from "./sizes.ts";
import { Steering } from "./steering.ts";
import { attempt, type ComparedModel } from "./subject.ts";
import type { RepeatableCheck, Verdict } from "./trial.ts";

/** Sizes go up to 2 to this power: 25 minutes of audio at 44.1 kHz. */
const MAX_BITS = 26;

/** Checks for each axis, and for each place where a size is rounded to a whole number. */
const CHECKS_PER_AXIS = 2;
const CHECKS_PER_STEP = 96;

/** The checks of a model analyse about this many nodes in all, though never fewer than `MIN_CHECKS` are made. */
const NODE_BUDGET = 20_000;
const MIN_CHECKS = 16;

/** By name: the facts of a model's outputs, and those of the float tensors inside. */
interface Sized {
  readonly outputs: ReadonlyMap<string, Fact>;
  readonly inner: ReadonlyMap<string, Fact>;
}

function factsAt({ model: source }: ComparedModel, inputs: ReadonlyMap<string, Fact>): Promise<Sized | TgcError> {
  return attempt(() => {
    const model = source.clone();
    for (const { name, outlet } of model.inputs) model.setFact(outlet, inputs.get(name) ?? model.fact(outlet));
    new Analysis(model.functions, { triesCases: false }).run(model);
    const floats = model.nodes
      .flatMap(({ outputs }) => outputs)
      .filter(({ fact }) => fact.dtype && isFloat(fact.dtype));
    return {
      outputs: new Map(model.outputs.map(({ name, outlet }) => [name, model.fact(outlet)])),
      inner: new Map(floats.flatMap(({ name, fact }) => (name === undefined ? [] : [[name, fact]]))),
    };
  });
}

/** The facts of the inputs at these sizes. A lone number keeps its value in `feeds`, as it may choose a branch. */
function inputsAt(model: Model, feeds: FeedMap, sizes: SizeAssignment): Map<string, Fact> {
  const fix = (dim: D.Dim) => (Number.isNaN(D.evaluate(dim, sizes)) ? dim : D.evaluate(dim, sizes));
  return new Map(
    model.inputs.map(({ name, outlet }) => {
      const fact = model.fact(outlet);
      const value = feeds.get(name);
      const isLone = value instanceof Tensor && !isFloat(value.dtype) && fact.shape?.every((dim) => dim === 1);
      return [name, isLone ? Fact.of(value) : Fact.mapDims(fact, fix)];
    }),
  );
}

export class SizeCheck implements RepeatableCheck {
  constructor(
    private readonly original: ComparedModel,
    readonly inputs: ReadonlyMap<string, Fact>,
    /** The inner tensors that both models have, and that so far have had one shape in both. */
    private readonly shared: ReadonlySet<string>,
    private readonly tolerance: Tolerance,
  ) {}

  /** A refusal by the other model proves nothing, as the original might refuse too, once it saw the data. */
  async judge(other: ComparedModel): Promise<Verdict> {
    const verdict = { engine: "reference", sizesOnly: true, outputs: [] } as const;
    const ours = await factsAt(this.original, this.inputs);
    const theirs = ours instanceof TgcError ? ours : await factsAt(other, this.inputs);
    if (ours instanceof TgcError || theirs instanceof TgcError) return { ...verdict, status: "skipped" };
    const reason = this.difference(ours, theirs);
    return { ...verdict, status: reason ? "different" : "same", reason };
  }

  private difference(ours: Sized, theirs: Sized): string | undefined {
    const pairs = [
      ...[...ours.outputs].map(
        ([name, fact]) => [`the output ${quote(name)}`, fact, theirs.outputs.get(name)] as const,
      ),
      ...[...this.shared].map(
        (name) => [`the tensor ${quote(name)}`, ours.inner.get(name), theirs.inner.get(name)] as const,
      ),
    ];
    for (const [index, [what, a, b]] of pairs.entries()) {
      if (!a || !b) continue;
      if (Fact.conflicts(a, b)) return `${what} is ${Fact.format(b)} in place of ${Fact.format(a)}`;
      if (index >= ours.outputs.size || !a.constant || !b.constant) continue;
      const gap = compareValues(a.constant.tensor(), b.constant.tensor(), this.tolerance);
      if (!gap.agrees) return `the values of ${what} differ by up to ${gap.maxError}`;
    }
    return undefined;
  }
}

/** Sizes at which a float that is computed from one lands on a whole number, so that any error in it shows. */
async function sizesAtSteps(
  original: ComparedModel,
  feeds: FeedMap,
  random: () => number,
): Promise<[string, number][]> {
  const isRounded = (node: Node) =>
    node.outputs.some(({ fact }) => fact.dtype && isFloat(fact.dtype) && !fact.constant);
  if (![...original.bench.sizeOnly].some(isRounded)) return [];
  const steering = new Steering(random);
  const axes = new Map<Tensor, readonly D.Dim[]>();
  await original.run(feeds, {
    mayUseKernels: true,
    watch(step) {
      const [result] = step.results;
      if (!isOp(step.node.op, "Shape", "Size")) {
        if (original.bench.sizeOnly.has(step.node)) steering.watch(step);
        return;
      }
      steering.addRoot(result);
      axes.set(result as Tensor, step.node.outputs[0].fact.values ?? []);
    },
  });
  const steps = edgesOf(steering, MAX_BITS).filter(({ kind, isFloat }) => kind === "step" && isFloat);
  const current = sizesOfFeeds(original.model, feeds);
  return range(CHECKS_PER_STEP).flatMap(() =>
    steps.flatMap((step) =>
      [...steering.rootsFor(step.wishes())].flatMap(([root, values]) =>
        (axes.get(root) ?? []).flatMap((dim, at): [string, number][] => {
          const [symbol, ...others] = D.symbolsOf(dim);
          if (!symbol || others.length > 0 || !Number.isFinite(values[at])) return [];
          // The axis may be a multiple or a part of the input's.
          const share = D.asSymbol(dim) ? 1 : D.evaluate(dim, new Map([[symbol.key, 2 ** 20]])) / 2 ** 20;
          return current.has(symbol.key) ? [[symbol.key, Math.round(values[at] / share)]] : [];
        }),
      ),
    ),
  );
}

/** The inner tensors that have one name and one shape in both models, at each of these sets of inputs. */
async function sharedTensors(
  subjects: readonly ComparedModel[],
  probes: readonly Map<string, Fact>[],
): Promise<Set<string>> {
  let names: string[] | undefined;
  for (const inputs of probes) {
    const [ours, theirs] = await Promise.all(subjects.map((subject) => factsAt(subject, inputs)));
    if (ours instanceof TgcError || theirs instanceof TgcError) return new Set();
    names = (names ?? [...ours.inner.keys()]).filter((name) => {
      const [a, b] = [ours, theirs].map(({ inner }) => inner.get(name)?.shape);
      return a && b && D.isStatic(a) && D.sameDims(a, b);
    });
  }
  return new Set(names);
}

/** Checks in which one axis of `feeds` at a time is large. Axes that are `known` stay as they are. */
export async function* sizeChecks(
  [original, other]: readonly [ComparedModel, ComparedModel],
  feeds: FeedMap,
  known: SizeAssignment,
  tolerance: Tolerance,
  random: () => number,
): AsyncGenerator<SizeCheck> {
  const { model } = original;
  const small = sizesOfFeeds(model, feeds);
  const free = [...small.keys()].filter((key) => !known.has(key));
  if (free.length === 0) return;
  const anywhere = range(CHECKS_PER_AXIS).flatMap((turn) =>
    free.map((key): [string, number] => [key, Math.floor(2 ** (MAX_BITS - 14 * turn - random()))]),
  );
  const atSteps = (await sizesAtSteps(original, feeds, random)).filter(
    ([key, size]) => !known.has(key) && size > 0 && size < 2 ** (MAX_BITS + 2),
  );
  const most = Math.max(MIN_CHECKS, Math.floor(NODE_BUDGET / model.nodes.length));
  const wanted = [...anywhere.slice(0, most / 2), ...atSteps].slice(0, most);
  const doubled = new Map([...small].map(([key, size]) => [key, known.has(key) ? size : 2 * size + 1]));
  const probes = [small, sizesNear(model, known, doubled)].map((sizes) => inputsAt(model, feeds, sizes));
  const shared = await sharedTensors([original, other], probes);
  for (const [key, size] of wanted) {
    const sizes = sizesNear(model, known, new Map(small).set(key, size), key);
    if ((sizes.get(key) ?? 0) >= size) yield new SizeCheck(original, inputsAt(model, feeds, sizes), shared, tolerance);
  }
}
