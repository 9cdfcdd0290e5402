/** Answers the page's questions about a model. The same code runs in Node and in the worker for dropped files. */
import { InputError, PluginError, quote, TgcError } from "../../errors.ts";
import type { BytesOrWeight } from "../../formats/bytes.ts";
import { DataFileWriter } from "../../formats/data-files.ts";
import { encodeModel } from "../../formats/onnx/encode.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import { check, findingsOf, type RuleResult } from "../../lint/check.ts";
import { configFor, type FileConfig } from "../../lint/configs.ts";
import { LINT_RULES } from "../../lint/rules/index.ts";
import { examine } from "../../lint/subject.ts";
import type { Answer, Arguments, FindingData, Question, Reply, Side } from "../protocol.ts";
import { diffData } from "./diff.ts";
import { weightOf } from "./graph.ts";
import { Kernels } from "./kernels.ts";
import { optimizeViewed } from "./optimized.ts";
import type { ViewedModel } from "./viewed-model.ts";
import { weightData } from "./weight.ts";

export interface InspectorOptions {
  /** If false, no answer holds the value of a weight. */
  readonly showsWeights?: boolean;
  /** By default, each lint rule has its own severity. */
  readonly lintConfig?: () => Promise<FileConfig>;
}

/** A file whose weights are read as it is written. */
export interface LazyFile {
  readonly name: string;
  readonly parts: readonly BytesOrWeight[];
}

type Answerers = { readonly [Q in Question]: (args: Arguments<Q>) => Answer<Q> | Promise<Answer<Q>> };

/** A quoted name, which is captured to be kept, or a clause that advises a flag of the command. */
const FLAG_ADVICE = /("(?:[^"\\]|\\.)*")|(?:[:;] |\n\s*)[^:;"\n]* --[a-z][^"\n]*/g;

/** Where a finding gives an element of a weight. */
const QUOTED_VALUE = /(?<=" holds )-?\d[\d.e+-]*/g;

/** Why something failed, in words that suit a page. */
export function messageOf(error: unknown): string {
  if (error instanceof TgcError || error instanceof PluginError) return error.message.replace(FLAG_ADVICE, "$1");
  if (error instanceof RangeError && /alloc|memory|invalid .*length/i.test(error.message)) {
    return "this needs more memory than tgc can get";
  }
  return `this is a bug in tgc; please report it with the model (${error})`;
}

export async function replyTo<T>(work: () => T | Promise<T>): Promise<Reply<T>> {
  try {
    return { answer: await work() };
  } catch (error) {
    return { error: messageOf(error) };
  }
}

/** Gives the event loop a turn, in which the quick questions that have come meanwhile are answered. */
const pause = () => new Promise((resolve) => setTimeout(resolve, 1));

function once<T>(make: () => T): () => T {
  let made: T | undefined;
  return () => (made ??= make());
}

export class Inspector {
  private readonly showsWeights: boolean;
  private readonly optimization = once(() => optimizeViewed(this.first));
  private readonly kernels = once(() => new Kernels(this.first));
  /** The last of the slow answers that are under way. */
  private queue: Promise<unknown> = Promise.resolve();

  private readonly answerers: Answerers = {
    graph: once(() => ({ model: this.first.data(this.showsWeights), secondFile: this.second?.file })),
    weight: ({ side, node }) => {
      const found = this.modelOf(side).tree.get(node).node;
      const weight = weightOf(found);
      if (!weight) throw new InputError(`${found} has no weight`);
      return weightData(weight);
    },
    findings: once(() => this.inTurn(() => this.findings())),
    kernels: () => this.inTurn(() => this.kernels().list),
    optimized: () =>
      this.inTurn(() => ({
        model: this.optimization().viewed.data(this.showsWeights),
        ...this.optimization().changes,
      })),
    timing: ({ sizes }) => this.inTurn(() => this.kernels().time(sizes ?? {})),
    diff: once(() => this.inTurn(() => diffData(this.first, this.modelOf("second"), this.showsWeights))),
  };

  constructor(
    readonly first: ViewedModel,
    readonly second?: ViewedModel,
    private readonly options: InspectorOptions = {},
  ) {
    this.showsWeights = options.showsWeights ?? true;
  }

  /** It never rejects, whatever it is given. */
  ask<Q extends Question>(question: Q, args: Arguments<Q>): Promise<Reply<Answer<Q>>> {
    return replyTo(() => {
      if (!Object.hasOwn(this.answerers, question))
        throw new InputError(`there is no question ${quote(String(question))}`);
      if (typeof args !== "object" || args === null) throw new InputError("the arguments must be an object");
      return this.answerers[question](args);
    });
  }

  /** The optimised model, followed by its data file if it has one. */
  readonly optimizedFiles = once(() =>
    this.inTurn((): LazyFile[] => {
      const { file, model } = this.optimization().viewed;
      const data = new DataFileWriter(`${file}.data`);
      const own = { name: file, parts: encodeModel(model, data) };
      return data.parts.length > 0 ? [own, { name: data.location, parts: data.parts }] : [own];
    }),
  );

  /** Slow work is done one piece at a time, so that none disturbs a timing. */
  private inTurn<T>(work: () => T | Promise<T>): Promise<T> {
    const result = this.queue.then(pause).then(work);
    this.queue = result.catch(() => {});
    return result;
  }

  private modelOf(side: Side): ViewedModel {
    if (side === "first") return this.first;
    if (side === "optimized") return this.optimization().viewed;
    if (side === "second" && this.second) return this.second;
    throw new InputError("there is no second model");
  }

  private async findings(): Promise<FindingData[]> {
    const { model, readErrors } = this.first;
    const { origin }: FileProperties = model.properties;
    const config = (await this.options.lintConfig?.()) ?? configFor({}, "");
    const examined = await examine(model, { readErrors });
    const subject = { ...examined, bytes: origin?.bytes ?? examined.bytes };
    const results: RuleResult[] = [];
    for (const rule of LINT_RULES) {
      await pause();
      results.push(...check(subject, config, undefined, [rule]));
    }
    const locate = this.first.locator();
    return findingsOf("", results).map(({ rule, severity, message, fix, node, tensor }) => ({
      rule,
      severity,
      message: this.showsWeights ? message : message.replace(QUOTED_VALUE, "a value"),
      fix,
      node: locate(node, tensor),
    }));
  }
}
