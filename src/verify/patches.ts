/**
 * Checks the optimiser's patches one by one, where no run of the whole model reached them: behind a detector's
 * threshold, for one. Values are made up at a patch's own inputs, so nothing before it can keep them away.
 */
import { type OptimizeOptions, optimize } from "../../passes/optimize.ts";
import { selectPasses } from "../../passes/select.ts";
import type * as D from "../dims/index.ts";
import { TgcError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { bodiesOf, type Op, opName } from "../graph/op.ts";
import { progress } from "../progress.ts";
import type { Rule } from "../rewrite/rule.ts";
import type { Comparison } from "./comparison.ts";
import { differencesOf } from "./differences.ts";
import type { Evidence } from "./evidence.ts";
import { Excerpt } from "./excerpt.ts";
import { GraphTree, Matching } from "./match.ts";
import type { Culprit, Verification } from "./result.ts";
import { chooseSizes, type SizeAssignment } from "./sizes.ts";
import { attempt, withSubjects } from "./subject.ts";
import { compareSubjects, type VerifyOptions } from "./verify.ts";

interface Recorded extends Culprit {
  readonly excerpt: Excerpt;
}

/** Optimises again, and keeps an excerpt of each patch. `sizes` suit the symbols in the excerpts' facts. */
function recordPatches(source: Model, options: OptimizeOptions) {
  const offered: Recorded[] = [];
  let sizes: SizeAssignment | undefined;
  const recording = (rule: Rule): Rule => ({
    ...rule,
    rewrite(node, rewriter) {
      const patch = rule.rewrite(node, rewriter);
      if (!patch || patch.isEmpty) return patch;
      const { root } = rewriter.sweep;
      sizes ??= chooseSizes(root, new Map(), (index) => 2 + (index % 6));
      offered.push({ rule: rule.name, node: node.label, op: opName(node.op), excerpt: new Excerpt(patch, root) });
      return patch;
    },
  });
  const passes = selectPasses(options).map((pass) => ({ ...pass, rules: pass.rules.map(recording) }));
  const { model, report } = optimize(source, { passes, maxPatches: options.maxPatches });
  // The driver refuses some of the patches that it is offered.
  const patches: Recorded[] = [];
  for (const patch of offered) {
    const next = report.patches[patches.length];
    if (next?.rule === patch.rule && next.node === patch.node) patches.push({ ...patch, number: next.number });
  }
  return { model, patches, sizes: sizes ?? new Map<string, number>() };
}

/** The patches that touch a node in doubt. A node is known by its op, which all copies of a model share. */
function suspects(patches: readonly Recorded[], saved: Matching, evidence: Evidence): Recorded[] {
  const { before, doubts } = evidence;
  const unreached = [...before.possible].filter((node) => !before.reached.has(node));
  const doubted = new Set([...unreached, ...doubts.flatMap((doubt) => doubt.before ?? [])].map(({ op }) => op));
  const results = new Set(doubts.flatMap(({ after }) => (after && saved.partnerOf(after)?.op) ?? []));
  const found = new Set<Recorded>();
  for (const patch of patches.toReversed()) {
    if (!patch.excerpt.addedOps.some((op) => results.has(op))) continue;
    found.add(patch);
    for (const op of patch.excerpt.oldOps) results.add(op);
  }
  // Copies do not share the op of a node with a body, nor those inside a function, so these are always in doubt.
  const isDoubted = (op: Op) => doubted.has(op) || bodiesOf(op).length > 0 || !op.deterministic;
  for (const patch of patches) {
    if (!patch.excerpt.oldOps.some(isDoubted)) continue;
    found.add(patch);
    for (const op of patch.excerpt.addedOps) doubted.add(op);
  }
  return patches.filter((patch) => found.has(patch) && !patch.excerpt.isEmpty);
}

/** A rule may rely on what comes before its patch, as on a Sigmoid being positive. So more of that is taken in, by steps. */
const DEPTHS = [undefined, 1, 2, 4, 8];

/** Sizes for the symbols that depend on data, such as the number of boxes: distinct, all alike, and all 1. */
const DATA_SIZES = [(index: number) => 3 + (index % 5), () => 3, () => 1];

async function compareAlone(models: readonly [Model, Model], options: VerifyOptions): Promise<Verification["status"]> {
  const status = await attempt(() =>
    withSubjects(models, async (before, after) => {
      const { failed, proofs, evidence } = await compareSubjects(before, after, options);
      if (failed) return "different";
      return proofs > 0 && evidence.doubts.every(({ settings }) => !settings) ? "same" : "unproved";
    }),
  );
  return status instanceof TgcError ? "unproved" : status;
}

async function checkAlone(
  { excerpt }: Recorded,
  sizes: SizeAssignment,
  options: VerifyOptions,
): Promise<Verification["status"]> {
  let verdict: Verification["status"] = "unproved";
  for (const depth of DEPTHS) {
    for (const dataSize of DATA_SIZES) {
      const chosen = new Map(sizes);
      const sizeOf = ({ key }: D.DimSymbol) => {
        if (!chosen.has(key)) chosen.set(key, dataSize(chosen.size));
        return chosen.get(key) as number;
      };
      const status = await compareAlone(excerpt.models(sizeOf, depth), options);
      if (status === "same") return status;
      if (status === "different") verdict = status;
      if (status === "different" || chosen.size === sizes.size) break;
    }
  }
  return verdict;
}

/** Settles what a comparison of `source` with its optimised form left unproved. */
export async function checkPatches(
  source: Model,
  comparison: Comparison,
  optimizing: OptimizeOptions,
  { atol, rtol, seed }: VerifyOptions,
): Promise<Verification> {
  const { verification } = comparison;
  const { model, patches, sizes } = recordPatches(source, optimizing);
  const saved = new Matching(new GraphTree(model), comparison.other.outline);
  const doubted = suspects(patches, saved, comparison.evidence);
  // The patches vouch for the model as it is in memory, and so for the file only if that holds the same.
  // A seed is one that the comparison has set.
  const isSavedWrongly = differencesOf(saved).some(
    ({ constants, attributes }) => constants.length > 0 || attributes.some(({ name }) => name !== "seed"),
  );
  if (doubted.length === 0 || isSavedWrongly) return verification;
  let isProved = true;
  for (const [index, patch] of doubted.entries()) {
    progress("checking patches on their own", index / doubted.length);
    const status = await checkAlone(patch, sizes, { atol, rtol, seed });
    const { excerpt, ...culprit } = patch;
    if (status === "different") return { ...verification, status, culprit };
    isProved &&= status === "same";
  }
  if (!isProved) return verification;
  return { ...verification, same: true, status: "same", unproved: [], checkedAlone: doubted.length };
}
