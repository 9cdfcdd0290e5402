/** The tree ensembles: how each spells its trees, and what it makes of their scores. */
import { quote } from "../../errors.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { numbersOf, oncePerOp, optionalList, requiredList } from "../tables.ts";
import { AGGREGATES, type Aggregate, Forest, type Leaf, MODES, type TreeBranch, type Trees } from "./forest.ts";
import {
  labelsOf,
  type Predictor,
  predictor,
  type Readout,
  readOut,
  type ScoreTransform,
  TRANSFORMS,
  transformOf,
} from "./scores.ts";

/** The older spelling: branches and leaves in one list, known by their tree's id and their own. */
function treesById(op: OpContext, prefix: "class" | "target"): Trees {
  const modes = op.strings("nodes_modes");
  const column = (name: string, fallback?: number) => numbersOf(op, `nodes_${name}`, modes.length, fallback);
  const [treeIds, ids, features, thresholds] = ["treeids", "nodeids", "featureids", "values"].map((name) =>
    column(name),
  );
  const ifTrue = column("truenodeids");
  const ifFalse = column("falsenodeids");
  const missing = column("missing_value_tracks_true", 0);
  const trees = new Map<number, Map<number, number>>();
  const roots: number[] = [];
  const branchRows: number[] = [];
  const leaves: Leaf[number][][] = [];
  for (const [row, mode] of modes.entries()) {
    if (mode !== "LEAF" && !MODES.has(mode)) op.unsupported(`nodes_modes holds ${quote(mode)}`, "attribute");
    const link = mode === "LEAF" ? ~(leaves.push([]) - 1) : branchRows.push(row) - 1;
    const tree = trees.get(treeIds[row]) ?? new Map<number, number>();
    if (tree.has(ids[row])) op.fail(`tree ${treeIds[row]} has two nodes with the id ${ids[row]}`);
    if (tree.size === 0) roots.push(link);
    trees.set(treeIds[row], tree.set(ids[row], link));
  }
  const linkTo = (tree: number, id: number) => trees.get(tree)?.get(id) ?? op.fail(`tree ${tree} has no node ${id}`);
  const targets = op.ints(`${prefix}_ids`);
  const [owners, nodes, weights] = ["treeids", "nodeids", "weights"].map((name) =>
    numbersOf(op, `${prefix}_${name}`, targets.length),
  );
  for (const [row, target] of targets.entries()) {
    // Old converters also gave weights to branches, where no walk ends.
    const link = linkTo(owners[row], nodes[row]);
    if (link < 0) leaves[~link].push({ target, weight: weights[row] });
  }
  const branches = branchRows.map(
    (row): TreeBranch => ({
      mode: modes[row],
      feature: features[row],
      threshold: thresholds[row],
      missingIsTrue: missing[row] !== 0,
      links: [linkTo(treeIds[row], ifTrue[row]), linkTo(treeIds[row], ifFalse[row])],
    }),
  );
  return { roots, branches, leaves };
}

const decoded = <T>(op: OpContext, name: string, code: number, options: readonly T[]): T =>
  options[code] ?? op.fail(`${name} holds ${code}, which is not from 0 to ${options.length - 1}`);

/** The sets of the BRANCH_MEMBER nodes, in order. NaN ends a set. */
function memberSets(op: OpContext): Set<number>[] {
  const sets = [new Set<number>()];
  for (const value of optionalList(op, "membership_values")?.numbers() ?? []) {
    if (Number.isNaN(value)) sets.push(new Set());
    else sets[sets.length - 1].add(value);
  }
  return sets[sets.length - 1].size > 0 ? sets : sets.slice(0, -1);
}

/** TreeEnsemble's spelling: branches and leaves in lists of their own, known by position. */
function treesByPosition(op: OpContext): Trees {
  const codes = requiredList(op, "nodes_modes").numbers();
  const column = (name: string, fallback?: number) => numbersOf(op, `nodes_${name}`, codes.length, fallback);
  const position = (at: number) =>
    at >= 0 && at < 2 ** 31 ? at : op.fail(`${at} is not the position of a node or leaf`);
  const [ifTrue, ifFalse] = ["true", "false"].map((side) => {
    const isLeaf = column(`${side}leafs`);
    return column(`${side}nodeids`).map((at, row) => (isLeaf[row] ? ~position(at) : position(at)));
  });
  const features = column("featureids");
  const thresholds = column("splits");
  const missing = column("missing_value_tracks_true", 0);
  const modes = [...MODES.keys()];
  const sets = memberSets(op).values();
  const branches = Array.from(codes, (code, row): TreeBranch => {
    const mode = decoded(op, "nodes_modes", code, modes);
    return {
      mode,
      feature: features[row],
      threshold: thresholds[row],
      members: mode === "BRANCH_MEMBER" ? sets.next().value : undefined,
      missingIsTrue: missing[row] !== 0,
      links: [ifTrue[row], ifFalse[row]],
    };
  });
  const targets = op.ints("leaf_targetids");
  const weights = numbersOf(op, "leaf_weights", targets.length);
  const leaves = targets.map((target, row) => [{ target, weight: weights[row] }]);
  return { roots: op.ints("tree_roots").map(position), branches, leaves };
}

/** The raw scores are the aggregate of the trees' leaves, plus `base`. */
export interface Ensemble extends Readout {
  readonly forest: Forest;
  readonly base: Float64Array;
  /** Whether a class needs a score from some leaf in order to be the label. */
  readonly needsLeaf?: boolean;
}

function regressor(op: OpContext, trees: Trees, aggregate: Aggregate, transform: ScoreTransform): Ensemble {
  const width = op.int("n_targets");
  if (width < 1) op.fail(`n_targets must be 1 or more, not ${width}`);
  return { forest: new Forest(op, trees, width, aggregate), base: numbersOf(op, "base_values", width, 0), transform };
}

/**
 * Where the leaves score just one of two classes, that score speaks for the second label, whichever id it has. It is a
 * probability if no weight is negative and no transform follows, and else a margin.
 */
function classifier(op: OpContext): Ensemble {
  const labels = labelsOf(op);
  const transform = transformOf(op);
  const forest = new Forest(op, treesById(op, "class"), labels.size, "SUM");
  const column = forest.targets[0] ?? 0;
  const isBinary = labels.size === 2 && forest.targets.every((target) => target === column);
  const isProbability = transform === "NONE" && forest.weights.every((weight) => weight >= 0);
  const given = optionalList(op, "base_values", "base_values_as_tensor")?.size ?? 0;
  const base = new Float64Array(labels.size);
  base.set(numbersOf(op, "base_values", labels.size === 2 && given < 2 ? given : labels.size, 0));
  const ensemble = { forest, base, transform, labels };
  if (!isBinary) return { ...ensemble, needsLeaf: given === 0 };
  const kind = isProbability ? "probability" : "margin";
  return {
    ...ensemble,
    decision: { column, threshold: isProbability ? 0.5 : 0 },
    spread: column === 0 && given < 2 ? kind : undefined,
  };
}

const PARSERS: Record<string, (op: OpContext) => Ensemble> = {
  TreeEnsembleClassifier: classifier,
  TreeEnsembleRegressor: (op) =>
    regressor(op, treesById(op, "target"), op.choice("aggregate_function", AGGREGATES), transformOf(op)),
  TreeEnsemble(op) {
    const coded = <T>(name: string, options: readonly T[]) => decoded(op, name, op.int(name), options);
    return regressor(
      op,
      treesByPosition(op),
      coded("aggregate_function", AGGREGATES),
      coded("post_transform", TRANSFORMS),
    );
  },
};

export const ensembleOf = oncePerOp((op) => PARSERS[op.applied.op.type](op));

function predictorOf(op: OpContext): Predictor {
  const ensemble = ensembleOf(op);
  const { forest, base, labels, needsLeaf } = ensemble;
  return {
    features: forest.features,
    ignoresRest: true,
    width: base.length,
    flops: forest.roots.length,
    labels,
    predict(sample, scores) {
      forest.score(sample, scores);
      for (let i = 0; i < base.length; i++) scores[i] += base[i];
      return readOut(scores, ensemble, needsLeaf ? forest.scored : undefined);
    },
  };
}

export const treeEnsembles: Definition[] = Object.keys(PARSERS).map((type) => predictor(type, predictorOf));
