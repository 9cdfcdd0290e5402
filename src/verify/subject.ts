import { analyse, applicationOf } from "../analysis/index.ts";
import * as D from "../dims/index.ts";
import { TgcError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, isStructural } from "../graph/op.ts";
import { ifDetermined, OpContext } from "../ops/context.ts";
import { definitionOf } from "../ops/registry.ts";
import { compile } from "../runtime/compile.ts";
import type { ENGINES } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";
import { requireSupport } from "../runtime/support.ts";
import type { Value } from "../tensor/value.ts";
import { type Feeds, sizesOfFeeds } from "./inputs.ts";

export type EngineName = (typeof ENGINES)[number];

/** Up to here a run stays on the reference, which shares no rewrite rule with the optimiser. */
const REFERENCE_WORK = 5e8;

/** An element costs the interpreter about as much as this many operations of a product. */
const ELEMENT_COST = 10;

/** Gives a fault of the model or its inputs in place of the result. A bug is still thrown. */
export async function attempt<T>(action: () => T | Promise<T>): Promise<T | TgcError> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof TgcError) return error;
    throw error;
  }
}

/** A model under comparison. It is compiled for an engine when it first runs there. */
export class Subject {
  /** An analysed copy. */
  readonly model: Model;
  private readonly sessions = new Map<EngineName, Session>();

  /** With an engine, it runs there whichever is asked for. */
  constructor(
    source: Model,
    readonly engine?: EngineName,
  ) {
    this.model = source.clone().compact();
    analyse(this.model);
    requireSupport(this.model);
  }

  /** The outputs in order, or why there are none. */
  run(asked: EngineName, feeds: Feeds): Promise<Value[] | TgcError> {
    const engine = this.engine ?? asked;
    return attempt(async () => {
      const session = this.sessions.get(engine) ?? (await compile(this.model, { engine }));
      this.sessions.set(engine, session);
      const results = await session.run(feeds);
      return session.outputNames.map((name) => results[name]);
    });
  }

  engineFor(feeds: Feeds): EngineName {
    return this.work(feeds) > REFERENCE_WORK ? "wasm" : "reference";
  }

  /** Roughly the operations that a run takes. */
  private work(feeds: Feeds): number {
    const sizes = sizesOfFeeds(this.model, feeds);
    let work = 0;
    for (const graph of graphsOf(this.model)) {
      for (const node of graph.nodes.filter(({ op }) => !isStructural(op))) {
        const facts = node.outputs.map(({ fact }) => fact);
        const applied = applicationOf(node, (outlet) => graph.fact(outlet));
        const flops =
          applied &&
          facts[0]?.shape &&
          ifDetermined(() => definitionOf(node.op)?.flops?.(new OpContext(applied), facts));
        const elements = (facts[0]?.shape ?? []).reduce<number>((count, dim) => count * D.evaluate(dim, sizes), 1);
        work += (D.evaluate(flops ?? 0, sizes) || 0) + (ELEMENT_COST * elements || 0);
      }
    }
    return work;
  }

  release(): void {
    for (const session of this.sessions.values()) session.release();
    this.sessions.clear();
  }
}
