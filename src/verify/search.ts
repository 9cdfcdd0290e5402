/** Looks for inputs on which two models differ: ordinary ones, those at the edges, and those that reach each difference. */
import { isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Comparison } from "./comparison.ts";
import { domainOf } from "./domains.ts";
import { type Draw, draws } from "./draws.ts";
import { type Aim, type Edge, edgesOf, steeredFeeds, together } from "./edges.ts";
import { type FeedMap, generator, sizesOfFeeds } from "./inputs.ts";
import { sizeChecks } from "./large-sizes.ts";
import { aimAtSettings } from "./settings.ts";
import { Steering } from "./steering.ts";
import type { ComparedModel } from "./subject.ts";

/** Spare draws are used until this many runs have compared values of each output. */
const ENOUGH_RUNS = 2;

/** The search starts from one run for each setting of the switches, or for each sample, up to this many. */
const MAX_BASES = 4;

/** Each part of the search may spend this much work on the original, a fraction of a second, or else `MIN_RUNS` runs. */
const WORK = 1e8;
const MIN_RUNS = 2;

/** An edge is tried on about this many elements, in at most `MAX_ROUNDS` runs. Few steps in a hundred may be wrong. */
const ELEMENTS: Record<Edge["kind"], number> = { centre: 4, pole: 1, threshold: 8, step: 256 };
const MAX_ROUNDS = 64;

/** A run that both models agreed on, from which others are made by changing some values. */
interface Base {
  readonly feeds: FeedMap;
  /** What the user gave of them. */
  readonly given: FeedMap;
}

class Budget {
  private readonly limit: number;
  private runs = 0;

  constructor(private readonly subject: ComparedModel) {
    this.limit = subject.work + WORK;
  }

  /** Whether there is room for one more run, which is then counted. */
  take(): boolean {
    return this.runs++ < MIN_RUNS || this.subject.work < this.limit;
  }
}

export class InputSearch {
  private readonly random: () => number;
  private readonly bases: Base[] = [];

  constructor(
    private readonly comparison: Comparison,
    private readonly seed: number,
  ) {
    this.random = generator(seed);
  }

  /** Without `steersToDoubts`, the caller has its own way to settle the differences that no run reaches. */
  async run(samples: readonly FeedMap[], steersToDoubts: boolean): Promise<void> {
    for (const given of samples) await this.drawFrom(given);
    for (const base of this.bases) await this.tryEdges(base);
    for (const base of steersToDoubts ? this.bases : []) await this.reachDoubts(base);
    for (const base of this.bases) await this.tryLargeSizes(base);
  }

  private async drawFrom(given: FeedMap): Promise<void> {
    const { comparison, bases } = this;
    let probes: Budget | undefined;
    let needsBase = true;
    for await (const draw of draws(comparison.original, given, this.seed)) {
      const { feeds, purpose } = draw;
      if (purpose === "spare" && comparison.proofs >= ENOUGH_RUNS) break;
      if (purpose === "first") {
        needsBase = true;
        probes = undefined;
      }
      if (purpose === "probe" && !draw.unequalAxes) {
        probes ??= new Budget(comparison.original);
        if (!probes.take()) continue;
      }
      const status = await comparison.run(draw);
      if (status === "different") break;
      if (status === "skipped" || purpose === "probe" || !needsBase || bases.length === MAX_BASES) continue;
      bases.push({ feeds, given });
      needsBase = false;
    }
  }

  private async steeringOf(subject: ComparedModel, feeds: FeedMap, roots: Iterable<unknown>): Promise<Steering> {
    const steering = new Steering(this.random);
    for (const root of roots) if (root instanceof Tensor) steering.addRoot(root);
    await subject.run(feeds, { mayUseKernels: true, watch: steering.watch });
    return steering;
  }

  private async tryAim(steering: Steering, base: Base, aim: Aim, purpose: Draw["purpose"]): Promise<void> {
    const feeds = steeredFeeds(steering, base.feeds, aim);
    if (feeds) await this.comparison.run({ feeds, purpose });
  }

  /** Only made-up inputs are changed, and of those no index, mask or count. */
  private async tryEdges(base: Base): Promise<void> {
    const { comparison } = this;
    const { original } = comparison;
    const roots = original.model.inputs.flatMap((port) => {
      const value = base.feeds.get(port.name);
      if (!(value instanceof Tensor) || base.given.has(port.name)) return [];
      const { role, limits } = domainOf(original.model, port);
      return isFloat(value.dtype) || (!role && limits.length === 0) ? [value] : [];
    });
    if (comparison.failed || roots.length === 0) return;
    const steering = await this.steeringOf(original, base.feeds, roots);
    const edges = edgesOf(steering).filter(({ isExact, kind }) => isExact || kind === "pole");
    const kinds = [...new Set(edges.map(({ kind }) => kind))].map((kind) => edges.filter((edge) => edge.kind === kind));
    const joint = kinds.filter(({ length }) => length > 1).map((group) => ({ ...group[0], ...together(group) }));
    const lone = kinds.filter(({ length }) => length === 1).flat();
    const aims = [...new Set([...joint, ...lone, ...edges])];
    const budget = new Budget(original);
    for (let round = 0; round < MAX_ROUNDS; round++) {
      for (const aim of aims.filter(({ kind, size }) => round * size < ELEMENTS[kind])) {
        if (comparison.failed || !budget.take()) return;
        await this.tryAim(steering, base, aim, "probe");
      }
    }
  }

  /** Drives the changed settings and the comparisons of both models, for as long as a difference is out of reach. */
  private async reachDoubts(base: Base): Promise<void> {
    const { comparison } = this;
    const { original, other, evidence } = comparison;
    const isDone = () => comparison.failed !== undefined || evidence.doubts.length === 0;
    if (isDone()) return;
    const atSettings: [Steering, Aim][] = [];
    const atThresholds: [Steering, Aim][] = [];
    const changes = new Map(
      evidence.doubts.flatMap(({ settings }) =>
        settings ? [settings.before, settings.after].map((node) => [node, settings] as const) : [],
      ),
    );
    for (const subject of [original, other]) {
      const steering = await this.steeringOf(subject, base.feeds, base.feeds.values());
      for (const step of steering.steps) {
        const change = changes.get(step.node);
        if (change) atSettings.push([steering, aimAtSettings(change, step, steering)]);
      }
      // The latest come first, as they guard what lies nearest to the outputs.
      const thresholds = edgesOf(steering).filter(({ kind }) => kind === "threshold");
      for (const edge of thresholds.reverse()) atThresholds.push([steering, edge]);
    }
    const budget = new Budget(original);
    const lists = [atSettings, atThresholds].filter(({ length }) => length > 0);
    for (let round = 0; round < MAX_ROUNDS; round++) {
      for (const list of lists) {
        if (isDone() || !budget.take()) return;
        const [steering, aim] = list[round % list.length];
        await this.tryAim(steering, base, aim, "aimed");
      }
    }
  }

  private async tryLargeSizes({ feeds, given }: Base): Promise<void> {
    const { comparison } = this;
    const { original, other, tolerance } = comparison;
    if (comparison.failed || other.engine) return;
    const known = sizesOfFeeds(original.model, given);
    for await (const check of sizeChecks([original, other], feeds, known, tolerance, this.random)) {
      await comparison.checkSizes(check);
      if (comparison.failed) return;
    }
  }
}
