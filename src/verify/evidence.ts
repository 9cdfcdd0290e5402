/** Keeps account of the differences between two models that no run has yet let decide an output. */
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { type Difference, differencesOf } from "./differences.ts";
import type { EvaluatedNode } from "./evaluator.ts";
import type { Matching } from "./match.ts";
import { Reach } from "./reach.ts";
import { type ChangedSettings, changedSettings, describeSettings, settingsMatter } from "./settings.ts";
import type { ComparedModel } from "./subject.ts";
import type { Watchers } from "./trial.ts";

/** A difference between the models that no run let decide an output, so that their agreement says nothing of it. */
export interface Unproved {
  readonly node: string;
  readonly op: string;
  /** How the second model differs there. */
  readonly change: string;
  /** What a sample has to do to settle it. */
  readonly sample: string;
}

export interface Doubt extends Difference {
  readonly settings?: ChangedSettings;
}

export class Evidence {
  readonly before: Reach;
  readonly after: Reach;
  /** The differences that are still open. */
  doubts: readonly Doubt[];
  /** With one difference nothing else can make up for it, so a run on which it decides has other outputs. */
  private readonly hasOneDifference: boolean;
  private readonly settings = new Map<Node, ChangedSettings>();
  /** The nodes whose settings have mattered: in the present run, and in any. */
  private readonly mattered = new Set<Node>();
  private readonly everMattered = new Set<ChangedSettings>();
  readonly watchers: Watchers;

  constructor(original: ComparedModel, other: ComparedModel, matching: Matching) {
    this.before = new Reach(matching.before, original.bench.sizeOnly);
    this.after = new Reach(matching.after, other.bench.sizeOnly);
    const differences = differencesOf(matching);
    this.hasOneDifference = differences.length === 1;
    this.doubts = differences
      // A new node that cannot be watched is left to the changed node that reads it.
      .filter(({ before }) => before || other.canBeWatched)
      .filter((difference) => this.nodesOf(difference).some(([node, { possible }]) => possible.has(node)))
      .map((difference) => {
        const node = difference.before;
        if (!node || original.bench.sizeOnly.has(node)) return difference;
        return { ...difference, settings: changedSettings(matching.before.graphOf(node), difference) };
      });
    this.indexSettings();
    const watcher = (reach: Reach, { model }: ComparedModel) => {
      const interpreter = new Interpreter(model.functions);
      return (step: EvaluatedNode) => {
        reach.watch(step);
        const change = this.settings.get(step.node);
        if (!change || this.mattered.has(step.node) || !settingsMatter(change, step, interpreter)) return;
        this.mattered.add(step.node);
        this.everMattered.add(change);
      };
    };
    this.watchers = [watcher(this.before, original), watcher(this.after, other)];
  }

  private indexSettings(): void {
    this.settings.clear();
    for (const { settings } of this.doubts) {
      if (settings) this.settings.set(settings.before, settings).set(settings.after, settings);
    }
  }

  private nodesOf({ before, after }: Difference): [Node, Reach][] {
    const nodes: [Node, Reach][] = before ? [[before, this.before]] : [];
    return after ? [...nodes, [after, this.after]] : nodes;
  }

  /** Ends a run. `compared` are the outputs whose values it compared, and `areEqual` says that none differed at all. */
  finishRun(compared: readonly number[], areEqual: boolean): void {
    if (this.doubts.length === 0) return;
    const live = new Map([this.before, this.after].map((reach) => [reach, reach.finishRun(compared)]));
    const isSettled = (doubt: Doubt) => {
      const deciding = this.nodesOf(doubt).filter(([node, reach]) => live.get(reach)?.has(node));
      if (!doubt.settings) return deciding.length > 0;
      const isHidden = this.hasOneDifference && areEqual;
      return !isHidden && deciding.some(([node]) => this.mattered.has(node));
    };
    this.doubts = this.doubts.filter((doubt) => !isSettled(doubt));
    this.mattered.clear();
    this.indexSettings();
  }

  /** Changed settings come first, as they are the likeliest to be real faults. */
  get unproved(): Unproved[] {
    const sorted = this.doubts.toSorted((a, b) => Number(!a.settings) - Number(!b.settings));
    return sorted.map((doubt) => {
      const [node, reach] = this.nodesOf(doubt).find(([own, { possible }]) => possible.has(own)) as [Node, Reach];
      const { settings } = doubt;
      const effect = settings && this.everMattered.has(settings) ? "an output" : "this node's result";
      const sample = reach.reached.has(node) ? `the change has an effect on ${effect}` : reach.obstacleTo(node);
      return { node: node.label, op: opName(node.op), change: describeChange(doubt), sample: `one on which ${sample}` };
    });
  }
}

function describeChange({ before, after, settings, isRewired }: Doubt): string {
  if (settings) return describeSettings(settings);
  if (!before || !after) return before ? "it is gone" : "it is new";
  return isRewired ? "it reads other tensors" : "it has other constants or attributes";
}
