/** Finds, by bisection, the patch or the node at which outputs begin to differ. */

import { OPTIMIZE_OPTIONS, type OptimizeOptions, type OptimizeReport, optimize } from "../../passes/optimize.ts";
import { freezeInitializers, tieAxes } from "../analysis/index.ts";
import { TgcError, UnsupportedError } from "../errors.ts";
import { joinBytes, lengthOf } from "../formats/bytes.ts";
import { DataFileWriter } from "../formats/data-files.ts";
import { load } from "../formats/load.ts";
import { encodeModel } from "../formats/onnx/encode.ts";
import type { OutletId } from "../graph/ids.ts";
import { type Model, requireModel } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isStructural, opName } from "../graph/op.ts";
import { checkOptions, pickOptions } from "../options.ts";
import type { Tolerance } from "./compare.ts";
import { requireEngine } from "./engine.ts";
import type { FeedMap } from "./inputs.ts";
import { figuresOf, giving, placeOf } from "./parting.ts";
import { checkPatches } from "./patches.ts";
import type { Culprit } from "./result.ts";
import { attempt, ComparedModel, canGive, type EngineName, withSubjects } from "./subject.ts";
import { type RepeatableCheck, Trial } from "./trial.ts";
import { compareSubjects, refuseInterface, VERIFY_OPTIONS, type Verification, type VerifyOptions } from "./verify.ts";

/** The longest array that Node 20 allows. */
const MAX_BYTES = 2 ** 32;

/** A number up to `last` at which `isWrong` holds, and not one before. It is taken to hold at `last`. */
async function firstWrong(last: number, isWrong: (count: number) => Promise<boolean>): Promise<number> {
  let [right, wrong] = [-1, last];
  while (wrong - right > 1) {
    const middle = (right + wrong) >> 1;
    if (await isWrong(middle)) wrong = middle;
    else right = middle;
  }
  return wrong;
}

/** The model that a reader of its file would get. */
function asSaved(model: Model): Promise<Model> {
  const data = new DataFileWriter("data");
  const bytes = joinBytes(encodeModel(model, data));
  if (lengthOf(data.parts) > MAX_BYTES) {
    throw new UnsupportedError(
      "the model is too large to verify in memory: save it, then run tgc verify on both files",
    );
  }
  return load(bytes, { externalData: new Map([[data.location, joinBytes(data.parts)]]) });
}

/** `optimize`, with the result compared with the source as it would be saved. A difference names the guilty patch. */
export async function optimizeAndVerify(
  given: Model,
  options: OptimizeOptions & VerifyOptions = {},
): Promise<{ model: Model; report: OptimizeReport; verification: Verification }> {
  checkOptions("optimizeAndVerify", options, { ...OPTIMIZE_OPTIONS, ...VERIFY_OPTIONS });
  const optimizing = pickOptions<OptimizeOptions>(options, OPTIMIZE_OPTIONS);
  const source = given.clone();
  if (options.freezeInitializers) freezeInitializers(source);
  if (options.tieAxes) tieAxes(source);
  const { model, report } = optimize(source, optimizing);
  const saved = await asSaved(model);

  async function isWrongAfter(maxPatches: number, check: RepeatableCheck): Promise<boolean> {
    const partial = await attempt(
      async () => new ComparedModel(await asSaved(optimize(source, { ...optimizing, maxPatches }).model)),
    );
    if (partial instanceof TgcError) return true;
    const { status } = await check.judge(partial).finally(() => partial.release());
    return status === "different";
  }

  const verification =
    refuseInterface(source, saved) ??
    (await withSubjects([source, saved], async (original, other) => {
      const comparison = await compareSubjects(original, other, options, false);
      const { verification, failed } = comparison;
      if (verification.status === "unproved") return checkPatches(source, comparison, optimizing, options);
      if (!failed) return verification;
      other.release();
      const number = await firstWrong(report.patches.length, (count) => isWrongAfter(count, failed));
      return { ...verification, culprit: report.patches.find((patch) => patch.number === number) };
    }));
  return { model, report, verification };
}

/** The tensors that have been computed after a node of a graph's order, and are still needed there. */
function liveAfter(model: Model, order: readonly Node[], last: number): OutletId[] {
  const computed = order.slice(0, last + 1);
  const done = new Set(computed.map(({ id }) => id));
  return computed
    .flatMap(({ outputs }) => outputs)
    .filter(({ id, successors }) => model.isOutput(id) || successors.some(({ node }) => !done.has(node)))
    .map(({ id }) => id);
}

/**
 * The node with which the start of a model first goes wrong on an engine. Making every tensor an output would keep the
 * engine from fusing nodes, and so hide the faults of its fusions.
 */
async function firstWrongNode(
  model: Model,
  engine: EngineName,
  feeds: FeedMap,
  tolerance: Tolerance,
): Promise<Culprit | undefined> {
  const order = model.order().filter(({ op }) => !isStructural(op));
  let culprit: Culprit | undefined;
  // Each wrong part is shorter than those before it, so the culprit that is set last is the answer.
  await firstWrong(order.length, async (last) => {
    const node = order[last];
    const live = liveAfter(model, order, last).filter((outlet) => canGive(engine, model.fact(outlet)));
    if (live.length === 0) return false;
    const part = giving(model, live);
    const judge = (a: ComparedModel, b: ComparedModel) => new Trial(a, feeds, tolerance).judge(b);
    const { status, outputs } = await withSubjects([part, part], judge, engine);
    if (status !== "different") return false;
    const slot = outputs.findIndex((output, slot) => output.status === "different" && live[slot].node === node.id);
    if (slot >= 0) culprit = { ...placeOf(model, live[slot]), ...figuresOf(outputs[slot].gap) };
    // An engine that fails on the very first node may refuse the model as a whole, as for its IR version.
    else culprit = last > 0 ? { node: node.label, op: opName(node.op) } : undefined;
    return true;
  });
  return culprit;
}

/** Whether an engine computes what the reference does. A difference names the first node that shows it. */
export async function verifyEngine(
  source: Model,
  engine: EngineName,
  options: VerifyOptions = {},
): Promise<Verification> {
  checkOptions("verifyEngine", options, VERIFY_OPTIONS);
  requireModel(source);
  await requireEngine({ engine });
  return withSubjects(
    [source, source],
    async (original, other) => {
      const { verification, failed } = await compareSubjects(original, other, options);
      if (!(failed instanceof Trial)) return verification;
      other.release();
      return { ...verification, culprit: await firstWrongNode(original.model, engine, failed.feeds, options) };
    },
    engine,
  );
}
